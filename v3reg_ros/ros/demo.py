"""The demo: the real launch file, a bag through DDS, and a listener that knows only what it hears."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from sensor_msgs_py.point_cloud2 import read_points
from tf2_msgs.msg import TFMessage

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.evaluation.trajectory import Trajectory
from v3reg_ros.ros.bags.player import Player, own_node
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.loopback import stay_on_loopback
from v3reg_ros.ros.messages.conversions import nanoseconds_of, seconds_of
from v3reg_ros.ros.messages.transforms import NotYet, Transforms
from v3reg_ros.ros.settings import NodeConfig, parameter_file

_MOST_POINTS = 3_000_000
_EXIT_PATIENCE = 15.0


class Listener:
    """The poses that tf2 gives at the frames' stamps, and a bounded sample of the aligned clouds."""

    def __init__(self, node: Node, config: NodeConfig) -> None:
        self._config = config
        self._poses: dict[float, np.ndarray] = {}
        self._clouds: dict[float, Cloud] = {}
        self._heard, self._every = 0, 1
        self._transforms = Transforms()
        node.create_subscription(TFMessage, "/tf", self._hear_tf, 1000)
        node.create_subscription(PointCloud2, "v3reg/aligned_cloud", self._hear_cloud, 10)

    @property
    def trajectory(self) -> Trajectory:
        return Trajectory.of(self._poses)

    @property
    def clouds(self) -> list[Cloud]:
        posed = ((cloud, self._poses[stamp]) for stamp, cloud in self._clouds.items() if stamp in self._poses)
        return [Cloud(cloud.points, cloud.colors, pose[:3, 3]) for cloud, pose in posed]

    def _hear_tf(self, message: TFMessage) -> None:
        config, stamps = self._config, {each.child_frame_id: each.header.stamp for each in message.transforms}
        if config.odom_frame not in stamps:
            return
        stamp = stamps.get(config.base_frame)
        if stamp and seconds_of(stamp) < next(reversed(self._poses), 0):
            self._transforms.clear()
        self._transforms.hear(message, static=False)
        if stamp:
            with suppress(NotYet):
                pose = self._transforms.lookup(config.map_frame, config.base_frame, nanoseconds_of(stamp))
                self._poses[seconds_of(stamp)] = pose

    def _hear_cloud(self, message: PointCloud2) -> None:
        self._heard += 1
        if self._heard % self._every or not message.width:
            return
        records = read_points(message).view(np.float32).reshape(-1, 4)
        self._clouds[seconds_of(message.header.stamp)] = Cloud(records[:, :3], records.view(np.uint8)[:, 14:11:-1])
        if sum(len(cloud.points) for cloud in self._clouds.values()) > _MOST_POINTS:
            self._clouds, self._every = dict(list(self._clouds.items())[::2]), 2 * self._every


@contextmanager
def launched(*arguments: str) -> Iterator[subprocess.Popen]:
    """register.launch.py, ended as Ctrl-C in a terminal would end it. It leaves nothing in the user's ROS home."""
    command = ["ros2", "launch", "v3reg_ros", "register.launch.py", *arguments]
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "ROS_HOME": home}
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True)
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
            try:
                process.wait(_EXIT_PATIENCE)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def replay(
    bag: Bag, parameters: Mapping[str, Any], config: NodeConfig, rate: float, progress: Callable[[], None]
) -> tuple[Listener, dict[str, str]]:
    """What was heard while the node ran on the bag, and its last diagnostics."""
    stay_on_loopback()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "parameters.yaml")
        path.write_text(parameter_file({**parameters, "diagnostics_period": 0.5 if rate else 0.02}))
        with launched(f"params_file:={path}", "use_sim_time:=true") as process, own_node("v3reg_demo") as node:

            def alive() -> None:
                if process.poll() is not None:
                    raise OSError("the node has stopped: its last lines above say why")

            listener, player = Listener(node, config), Player(node, bag, alive)
            player.connect()
            player.play(rate, progress)
            player.catch_up()
            player.spin_until(lambda: False, 0.5)
    return listener, player.status
