"""The active node: its subscriptions, its threads, and what it publishes."""

from __future__ import annotations

import time
import traceback
from functools import partial

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from tf2_msgs.msg import TFMessage

from v3reg_ros.mapping.tracker import Update
from v3reg_ros.registrar import Registrar
from v3reg_ros.ros.messages.conversions import frame_of, matrix_of
from v3reg_ros.ros.messages.intake import Bundle
from v3reg_ros.ros.node.broadcaster import Broadcaster
from v3reg_ros.ros.node.diagnostics import pipeline_values, pipeline_warnings, status_of
from v3reg_ros.ros.node.grid_output import GridOutput
from v3reg_ros.ros.node.inputs import Input
from v3reg_ros.ros.node.outputs import Outputs
from v3reg_ros.ros.node.worker import Worker
from v3reg_ros.ros.pipeline import Pipeline
from v3reg_ros.ros.settings import NodeConfig

_TF_PERIOD = 0.05
_SLOW_PERIOD = 0.5
_ERROR_SHOWN_FOR = 10.0
_LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Runner:
    """Callbacks only pass messages on. Poses, the map's upkeep, the grid and what RViz shows each have a thread."""

    def __init__(self, node: Node, config: NodeConfig, registrar: Registrar) -> None:
        self._node, self._config = node, config
        self.pipeline = Pipeline(config, registrar, lambda bundle: self._workers["pose"].submit(bundle))
        self._outputs, self._grid = Outputs(node, config), GridOutput(node, config)
        self._tf = node.create_publisher(TFMessage, "/tf", 100)
        self.broadcaster = Broadcaster(self._tf, node.get_clock(), config)
        self._workers: dict[str, Worker] = {}
        self._inputs: dict[str, Input] = {}
        self._subscriptions: list = []
        self._timers: list = []
        self._last: Update | None = None
        self._stamp, self._latency, self._idle_since = 0, 0.0, 0.0
        self._error: tuple[float, str] | None = None
        self._clock_time = 0

    def start(self) -> None:
        node = self._node
        jobs = {
            "pose": self._pose,
            "map": lambda _: self.pipeline.maintain(),
            "frame view": lambda shown: self._outputs.show_frame(*shown),
            "map view": lambda _: self._outputs.show_map(self.pipeline.tracker, self._stamp),
            "grid": lambda _: self._grid.show(self.pipeline.tracker),
        }
        self._workers = {name: Worker(name, job, self._survive, name == "pose") for name, job in jobs.items()}
        for role, topic in self._config.subscriptions.items():
            self._inputs[role] = Input(node, role, topic, self._config.qos, partial(self.pipeline.receiver.hear, role))
        self._subscriptions = [
            node.create_subscription(TFMessage, "/tf", partial(self._hear_tf, "tf"), 100),
            node.create_subscription(TFMessage, "/tf_static", partial(self._hear_tf, "tf_static"), _LATCHED),
            node.create_subscription(PoseWithCovarianceStamped, "initialpose", self._hear_hint, 1),
        ]
        # A simulated clock may stand still, and these must go on.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._timers = [
            node.create_timer(_TF_PERIOD, self.broadcaster.repeat, clock=steady),
            node.create_timer(_SLOW_PERIOD, self._look_around, clock=steady),
        ]
        self._idle_since = time.monotonic()
        self._look_around()

    def stop(self) -> None:
        while self._timers:
            self._node.destroy_timer(self._timers.pop())
        while self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.pop())
        while self._inputs:
            self._inputs.popitem()[1].close()
        for worker in self._workers.values():
            worker.stop()
        self._workers = {}

    def close(self) -> None:
        self.stop()
        self._grid.close()
        for publisher in (self._tf, *self._outputs.publishers.values()):
            self._node.destroy_publisher(publisher)

    def status(self) -> DiagnosticStatus:
        if not self._workers:
            return status_of([], [], "inactive", {})
        # Read first, so that the figures of an idle node are final.
        busy = self._workers["pose"].busy or self._workers["map"].busy
        pipeline, update = self.pipeline, self._last
        errors = [self.broadcaster.conflict, *(each.problem for each in self._inputs.values())]
        if busy:
            # A player that keeps in step with the node is silent for as long as the node is busy.
            self._idle_since = time.monotonic()
        errors += pipeline.receiver.intake.silences(self._idle_since) + pipeline.receiver.intake.mismatches()
        if self._error and time.monotonic() - self._error[0] < _ERROR_SHOWN_FOR:
            errors.append(self._error[1])
        warnings = [*pipeline_warnings(pipeline, update), self.broadcaster.warning, self._grid.warning]
        values = pipeline_values(pipeline, update)
        values |= {"dropped frames": self._workers["pose"].dropped, "latency (ms)": self._latency * 1e3, "busy": busy}
        state = pipeline.tracker.state.value
        return status_of(list(filter(None, errors)), list(filter(None, warnings)), state, values)

    def _pose(self, bundle: Bundle) -> None:
        tracker = self.pipeline.tracker
        update = self.pipeline.process(bundle, bundle.arrival + self._config.tf_timeout)
        # A pose in a map that was replaced meanwhile would be wrong in the new one.
        if update is None or tracker is not self.pipeline.tracker:
            return
        if update.estimate:
            self.broadcaster.send(update.estimate, bundle.stamp)
            self._outputs.publish_pose(update.estimate, bundle.stamp)
            self._outputs.publish_odometry(update.estimate, bundle.stamp)
        self._last, self._stamp, self._latency = update, bundle.stamp, time.monotonic() - bundle.arrival
        while tracker.news:
            self._node.get_logger().info(f"initialpose: {tracker.news.popleft()}")
        if tracker.has_work:
            self._workers["map"].submit()
        self._workers["frame view"].submit((update, bundle.stamp))

    def _look_around(self) -> None:
        before, self._clock_time = self._clock_time, self._node.get_clock().now().nanoseconds
        if 0 < before == self._clock_time:
            self.pipeline.receiver.intake.excuse_silence()
        for role, each in self._inputs.items():
            each.refresh()
            if role in self.pipeline.receiver.intake.streams:
                self.pipeline.receiver.intake.streams[role].topic = each.topic
        self._workers["map view"].submit()
        self._workers["grid"].submit()

    def _hear_tf(self, role: str, message: TFMessage) -> None:
        if not self.broadcaster.is_echo(message):
            self.broadcaster.check(message)
            self.pipeline.receiver.hear(role, message)

    def _hear_hint(self, message: PoseWithCovarianceStamped) -> None:
        try:
            if frame_of(message.header) not in (self._config.map_frame, ""):
                raise ValueError(f"it is in frame '{message.header.frame_id}', not '{self._config.map_frame}'")
            self.pipeline.tracker.suggest(pose := matrix_of(message.pose.pose))
            self._node.get_logger().info(
                f"initialpose: trying x {pose[0, 3]:.2f}, y {pose[1, 3]:.2f} on the next frame"
            )
        except ValueError as error:
            self._node.get_logger().warning(f"initialpose is ignored: {error}")

    def _survive(self, error: Exception) -> None:
        self._error = time.monotonic(), f"internal error, logged with its traceback: {error!r}"
        self._node.get_logger().error("".join(traceback.format_exception(error)), throttle_duration_sec=5.0)
