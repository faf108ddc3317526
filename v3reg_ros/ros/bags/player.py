"""Replaying a bag to a running node, in real time or in step with it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rosgraph_msgs.msg import Clock
from rosidl_runtime_py.utilities import get_message
from tf2_msgs.msg import TFMessage

from v3reg_ros.mapping.state import State
from v3reg_ros.ros.bags.reader import TF, Bag
from v3reg_ros.ros.bags.salvage import Record
from v3reg_ros.ros.bags.survey import tf_roles
from v3reg_ros.ros.messages.conversions import stamp_of
from v3reg_ros.ros.settings import node_config

# Seconds for the node to see the new publishers and adapt its subscriptions to them.
_SETTLING = 1.2
# An idle node that has not counted a message after this many seconds never will.
_LOST_AFTER = 5.0
_CLOCK_PERIOD = 0.02
_TF_PARAMETERS = ["tf_mode", "map_frame", "odom_frame", "base_frame"]
_STREAMS = ("color", "depth", "points")


@contextmanager
def own_node(name: str, namespace: str = "") -> Iterator[Node]:
    """A node for a command, where Ctrl-C is an ordinary KeyboardInterrupt."""
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield Node(name, namespace=namespace)
    finally:
        rclpy.shutdown()


class Player:
    """Publishes in its node's namespace, to the `v3reg` node there. `alive` raises if there is no use in waiting."""

    def __init__(self, node: Node, bag: Bag, alive: Callable[[], None] = lambda: None) -> None:
        self._node, self._bag, self._alive = node, bag, alive
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._target = f"{node.get_namespace().rstrip('/')}/v3reg"
        self.status: dict[str, str] = {}
        node.create_subscription(DiagnosticArray, "/diagnostics", self._hear, 10)
        self._clock = node.create_publisher(Clock, "/clock", 1)
        self._tf_roles = tf_roles(bag)
        self._publishers = {}
        for topic, kind in bag.types.items():
            if topic in self._tf_roles or kind != TF and "/v3reg/" not in topic:
                name = f"/{self._tf_roles[topic]}" if kind == TF else topic.lstrip("/")
                latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
                qos = latched if name == "/tf_static" else 100 if kind == TF else 10
                self._publishers[topic] = node.create_publisher(get_message(kind), name, qos)
        self._theirs: set[str] = set()
        self._sent = 0
        self._time: int | None = None

    def connect(self) -> None:
        """Wait until the node is active, and learn which transforms are its own to publish."""
        self.spin_until(lambda: self.status.get("state") in {state.value for state in State})
        client = self._node.create_client(GetParameters, f"{self._target}/get_parameters")
        self.spin_until(client.service_is_ready)
        answer = None
        # DDS can lose the first answer of a service that it has only just found.
        while answer is None:
            future = client.call_async(GetParameters.Request(names=_TF_PARAMETERS))
            self.spin_until(future.done, 2.0)
            answer = future.result()
        values = {name: value.string_value for name, value in zip(_TF_PARAMETERS, answer.values, strict=True)}
        self._theirs = node_config(values).published_frames
        self.spin_until(lambda: False, _SETTLING)
        self._sent = self._received()

    def play(self, rate: float, progress: Callable[[], None] = lambda: None) -> None:
        """Play once. At rate 0, each frame waits until the node is done with the one before."""
        roles = {self.status.get(f"{role} topic"): role for role in _STREAMS}
        start: tuple[float, int] | None = None
        for record in self._bag.records(self._publishers):
            publisher = self._publishers[record.topic]
            role = roles.get(publisher.topic_name)
            start = start or (time.monotonic(), record.time)
            if rate:
                while (ahead := (record.time - start[1]) / 1e9 - (time.monotonic() - start[0]) * rate) > 0:
                    self._tick(record.time - round(ahead * 1e9), _CLOCK_PERIOD)
                    self.spin_until(lambda: False, min(ahead / rate, _CLOCK_PERIOD))
            elif role:
                self.catch_up(idle=role != "color")
            self._tick(record.time)
            publisher.publish(self._without_theirs(record) if record.type == TF else record.data)
            self._sent += role is not None
            if role in ("depth", "points"):
                progress()

    def catch_up(self, idle: bool = True) -> None:
        """Wait until the node has all that was sent and, if asked, has finished with it."""

        def busy() -> bool:
            return self.status.get("busy") == "True"

        while not self.spin_until(lambda: self._received() >= self._sent and not (idle and busy()), _LOST_AFTER):
            if not busy():
                self._sent = self._received()

    def spin_until(self, done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._alive()
            self._executor.spin_once(timeout_sec=min(left, 0.1))
        return True

    def _tick(self, nanoseconds: int, period: float = 0.0) -> None:
        """Publish the time, if it has moved by over `period` seconds: each message takes the node from its poses."""
        if self._time is None or abs(nanoseconds - self._time) > period * 1e9:
            self._clock.publish(Clock(clock=stamp_of(nanoseconds)))
            self._time = nanoseconds

    def _received(self) -> int:
        return sum(int(self.status.get(f"{role} messages", 0)) for role in _STREAMS)

    def _hear(self, report: DiagnosticArray) -> None:
        for status in report.status:
            if status.name == self._target:
                self.status = {pair.key: pair.value for pair in status.values} | {"message": status.message}

    def _without_theirs(self, record: Record) -> TFMessage:
        """A recorded parent of the base, such as the truth or an earlier run, would give that frame two."""
        transforms = (self._bag.decode(record) or TFMessage()).transforms
        return TFMessage(
            transforms=[each for each in transforms if each.child_frame_id.lstrip("/") not in self._theirs]
        )
