"""The node's transforms, by REP 105, and the rule that no frame has two parents."""

from __future__ import annotations

import threading
from collections import deque

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.clock import Clock
from rclpy.publisher import Publisher
from tf2_msgs.msg import TFMessage

from v3reg_ros.mapping.tracker import Estimate
from v3reg_ros.ros.messages.conversions import frame_of, nanoseconds_of, transform_of
from v3reg_ros.ros.settings import NodeConfig

# Sensor stamps further than this many nanoseconds from the node's clock come from another clock.
_SAME_CLOCK = 5 * 10**9
# A transform that was sent fewer nanoseconds ago than this needs no repeat.
_FRESH = 35 * 10**6
_REMEMBERED = 1000


class Broadcaster:
    """conflict: why nothing is sent any more. warning: a doubt about the clocks."""

    def __init__(self, publisher: Publisher, clock: Clock, config: NodeConfig) -> None:
        self._publisher, self._clock, self._config = publisher, clock, config
        self._children = config.published_frames
        self._lock = threading.Lock()
        self._sent: deque[tuple] = deque(maxlen=_REMEMBERED)
        self._T_map_odom: np.ndarray | None = None
        self._posed_at = self._sent_at = self._last_stamp = self._clock_offset = 0
        self.conflict: str | None = None
        self.warning: str | None = None

    def send(self, estimate: Estimate, stamp: int) -> None:
        config = self._config
        with self._lock:
            self._T_map_odom, self._posed_at = estimate.T_map_odom, self._clock.now().nanoseconds
            offset = stamp - self._posed_at
            self._clock_offset = offset if abs(offset) > _SAME_CLOCK else 0
            self.warning = None
            if self._clock_offset:
                self.warning = "the sensors' stamps are far from the node's clock: check use_sim_time, or the clocks"
            own = [transform_of(estimate.T_odom_base, config.odom_frame, config.base_frame, stamp)]
            self._publish(self._correction(self._posed_at) + (own if config.tf_mode == "full" else []))

    def repeat(self) -> None:
        """Send `map -> odom` again, so that look-ups at the present time succeed between frames."""
        with self._lock:
            now = self._clock.now().nanoseconds
            if abs(now - self._sent_at) >= _FRESH and abs(now - self._posed_at) <= self._config.hold_time * 1e9:
                self._publish(self._correction(now))

    def forget(self) -> None:
        """Stop repeating a correction that belongs to another map."""
        with self._lock:
            self._T_map_odom = None

    def is_echo(self, message: TFMessage) -> bool:
        """Whether this node sent the message itself."""
        if not message.transforms or message.transforms[0].child_frame_id not in self._children:
            return False
        with self._lock:
            return _signature(message.transforms[0]) in reversed(self._sent)

    def check(self, message: TFMessage) -> None:
        """Stop for good if another node's message gives a parent to a frame that this one does."""
        config = self._config
        for transform in message.transforms:
            child = transform.child_frame_id.lstrip("/")
            if child not in self._children or self.conflict:
                continue
            mend = "set tf_mode to map_to_odom" if child == config.base_frame else "stop it, or set tf_mode to none"
            self.conflict = (
                f"another node publishes '{frame_of(transform.header)}' -> '{child}', so this one has stopped "
                f"publishing TF: {mend}"
            )

    def _correction(self, now: int) -> list[TransformStamped]:
        if self._T_map_odom is None:
            return []
        stamp = now + self._clock_offset + round(self._config.transform_tolerance * 1e9)
        # tf2 ignores a second transform with the same stamp, which a simulated clock between its ticks would give.
        self._last_stamp = self._last_stamp + 1 if 0 <= self._last_stamp - stamp < 10**6 else stamp
        self._sent_at = now
        return [transform_of(self._T_map_odom, self._config.map_frame, self._config.odom_frame, self._last_stamp)]

    def _publish(self, transforms: list[TransformStamped]) -> None:
        if transforms and self._children and not self.conflict:
            self._sent.extend(map(_signature, transforms))
            self._publisher.publish(TFMessage(transforms=transforms))


def _signature(transform: TransformStamped) -> tuple:
    header = transform.header
    return header.frame_id, transform.child_frame_id, nanoseconds_of(header.stamp), transform.transform.translation.x
