"""A subscription that adapts to its publisher, and can say why it hears nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.exceptions import InvalidTopicNameException, NameValidationException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Imu, PointCloud2

from v3reg_ros.ros.messages.topics import COMPRESSED, forms_of, kind_of

_QUEUE, _QUEUES = 5, {"odometry": 50, "imu": 400}
_TYPES = {"points": PointCloud2, "odometry": Odometry, "imu": Imu}


class Input:
    """problem: why the publisher and this subscription cannot talk, if they cannot."""

    def __init__(self, node: Node, role: str, topic: str, qos: str, callback: Callable[[Any], None]) -> None:
        self._node, self._role, self._qos, self._callback = node, kind_of(role), qos, callback
        self._parameter = role if role == self._role else f"more_{self._role}s"
        try:
            self._topic = node.resolve_topic_name(topic)
        except (InvalidTopicNameException, NameValidationException, RuntimeError, ValueError) as error:
            raise ValueError(
                f"parameter topics.{self._parameter} is '{topic}', which is not a valid topic name"
            ) from error
        self._subscription: Any = None
        self._choice: tuple[str, bool, bool] = (self._topic, qos != "best_effort", False)
        self.problem: str | None = None
        self.refresh()

    @property
    def topic(self) -> str:
        return self._choice[0]

    def refresh(self) -> None:
        """Reliable delivery loses fewer large messages, but hears nothing from a best-effort publisher."""
        choice, self.problem = self._choice, None
        # Where only a compressed form is on offer, as in many bags, that one serves.
        for topic in forms_of(self._role, self._topic):
            if publishers := self._node.get_publishers_info_by_topic(topic):
                choice = self._choose(topic, publishers)
                break
        if choice != self._choice or self._subscription is None:
            self.close()
            topic, reliable, latched = self._choice = choice
            profile = QoSProfile(
                depth=_QUEUES.get(self._role, _QUEUE),
                reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            self._subscription = self._node.create_subscription(self._type(topic), topic, self._callback, profile)

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)

    def _type(self, topic: str) -> type:
        if self._role in COMPRESSED:
            return CompressedImage if topic.endswith(COMPRESSED["depth"]) else Image
        return _TYPES.get(self._role, CameraInfo)

    def _choose(self, topic: str, publishers: list) -> tuple[str, bool, bool]:
        reliable = all(each.qos_profile.reliability != ReliabilityPolicy.BEST_EFFORT for each in publishers)
        latched = all(each.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for each in publishers)
        kind = self._type(topic)
        wanted, offered = f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}", publishers[0].topic_type
        if offered != wanted:
            self.problem = f"{topic} carries {offered}, not {wanted}: set topics.{self._parameter} to another topic"
        elif self._qos == "reliable" and not reliable:
            self.problem = f"{topic} has an incompatible QoS: it is published best-effort, so set qos to auto"
        if self._role.endswith("_info") and latched and reliable:
            return topic, True, True
        return topic, reliable if self._qos == "auto" else self._qos == "reliable", False
