"""The installed node as a process, under the real launch file."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ament_index_python import get_package_prefix
from nav_msgs.msg import OccupancyGrid
from ros_bench import LATCHED, Robot, wait_for
from std_srvs.srv import Trigger
from walks import assert_near, true_base

from v3reg_ros.cli import main
from v3reg_ros.datasets.trajectories import read_tum_trajectory
from v3reg_ros.mapping.map_file import load_map
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.ros.demo import launched
from v3reg_ros.ros.messages.conversions import seconds_of

NODE = Path(get_package_prefix("v3reg_ros"), "lib", "v3reg_ros", "v3reg_node")


@pytest.fixture
def robot(ros):
    robot = Robot()
    yield robot
    robot.close()


def test_a_bag_replayed_through_the_launch_file_gives_the_offline_trajectory(robot, room_bag, tmp_path, capfd):
    with launched(f"bag:={room_bag}", "rate:=0", "device:=cpu", f"namespace:={robot.name}") as process:
        wait_for(lambda: len(robot.transforms("base_link")) == 6 or process.poll() is not None, 180)
        robot.node.create_subscription(OccupancyGrid, "map", (grids := []).append, LATCHED)
        assert set(wait_for(lambda: grids)[0].data) == {-1, 0, 100}
    assert process.returncode == 0 and "process has died" not in capfd.readouterr().out
    posed = [base.header.stamp for base in robot.transforms("base_link")]
    heard = np.array([robot.look_up(stamp, ("map", "base_link")) for stamp in posed])
    assert_near(heard[-1], true_base(10))

    assert main(["evaluate", "bag", str(room_bag), "--device", "cpu", "-o", str(tmp_path)]) == 0
    stamps, offline = read_tum_trajectory(tmp_path / "published.txt")
    np.testing.assert_allclose(stamps, list(map(seconds_of, posed)))
    np.testing.assert_allclose(heard, offline, atol=1e-3)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["errors"]["corrected"]["ate"] < 0.02 and results["posed"]["published"]["value"] == 1
    assert "ATE" in (tmp_path / "report.html").read_text() and (tmp_path / "map.ply").stat().st_size

    extend = ["--set", f"map_path={tmp_path / 'map.v3map'}", "-o", str(tmp_path / "more")]
    assert main(["evaluate", "bag", str(room_bag), "--device", "cpu", *extend]) == 0
    extended = load_map(tmp_path / "more" / "map.v3map", MappingConfig())
    np.testing.assert_allclose(extended.trajectory()[0], np.tile(stamps, 2))
    assert len(read_tum_trajectory(tmp_path / "more" / "corrected.txt")[0]) == 6


def test_ctrl_c_saves_the_map_however_long_that_takes(robot, tmp_path):
    path, parameters = tmp_path / "map.v3map", {"device": "cpu", "diagnostics_period": 0.05, **robot.frames}
    arguments = ["--ros-args", "-r", f"__ns:=/{robot.name}", "-p", f"map_path:={path}"]
    arguments += [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
    with subprocess.Popen([NODE, *arguments]) as process:
        # Another node is saving in this folder, for longer than a registration in progress would be waited for.
        fcntl.flock(folder := os.open(tmp_path, os.O_RDONLY), fcntl.LOCK_EX)
        try:
            robot.pose(0)
            robot.node.create_client(Trigger, "v3reg/save_map").call_async(Trigger.Request())
            robot.pose(2)
            process.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(3.5)
        finally:
            process.send_signal(signal.SIGTERM)
            os.close(folder)
        assert process.wait(60) == 0
    assert_near(load_map(path, MappingConfig()).trajectory()[1][-1], true_base(2))


@pytest.mark.slow
def test_a_node_that_cannot_start_says_why_and_ends_the_launch(ros, tmp_path, capfd):
    (tmp_path / "map.pgm").write_bytes(b"P5 1 1 255 0")
    with launched("rig:=realsense", f"map_path:={tmp_path / 'map.pgm'}") as process:
        process.wait(120)
    printed = capfd.readouterr().out
    assert "map.pgm is not a v3reg_ros map" in printed and "Traceback" not in printed


@pytest.mark.slow
def test_the_demo_hears_a_bag_and_draws_it(ros, room_bag, tmp_path):
    command = [sys.executable, "-c", "import sys, v3reg_ros.cli as cli; sys.exit(cli.main())", "demo", room_bag]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=True).stdout
    assert "6 of 6 frames posed" in printed and (tmp_path / "v3reg-demo.jpg").stat().st_size > 20_000
