"""The node's transforms, by REP 105, and the rule that no frame has two parents."""

from __future__ import annotations

import threading
from collections import deque

from geometry_msgs.msg import Transform, TransformStamped
from rclpy.clock import Clock
from rclpy.publisher import Publisher
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from v3reg_ros.mapping.tracker import Estimate
from v3reg_ros.ros.messages.conversions import frame_of, nanoseconds_of, stamp_of, transform_of
from v3reg_ros.ros.settings import NodeConfig

# Sensor stamps further than this many nanoseconds from the node's clock come from another clock.
_SAME_CLOCK = 5 * 10**9
# A transform that was sent fewer nanoseconds ago than this needs no repeat.
_FRESH = 35 * 10**6
# Added to post-dated stamps, in nanoseconds. On a simulated clock they would else fall on later frames' stamps.
_OFF_BEAT = 1_000_003
_REMEMBERED = 1000


class Broadcaster:
    """conflict: why nothing is sent any more. warning: a doubt about the clocks."""

    def __init__(self, publisher: Publisher, clock: Clock, config: NodeConfig) -> None:
        self._publisher, self._clock, self._config = publisher, clock, config
        self._children = config.published_frames
        self._lock = threading.Lock()
        self._sent: deque[tuple] = deque(maxlen=_REMEMBERED)
        self._correction: Transform | None = None
        self._posed_at = self._sent_at = self._last_stamp = self._clock_offset = 0
        self.conflict: str | None = None
        self.warning: str | None = None

    def send(self, estimate: Estimate, stamp: int) -> None:
        config = self._config
        with self._lock:
            self._correction, self._posed_at = None, self._clock.now().nanoseconds
            offset = stamp - self._posed_at
            self._clock_offset = offset if abs(offset) > _SAME_CLOCK else 0
            self.warning = None
            if self._clock_offset:
                self.warning = "the sensors' stamps are far from the node's clock: check use_sim_time, or the clocks"
            transforms = []
            if estimate.T_map_odom is not None:
                # The post-dated transforms around the frame's stamp were sent before its correction was known.
                transforms.append(transform_of(estimate.T_map_odom, config.map_frame, config.odom_frame, stamp))
                self._correction = transforms[0].transform
                transforms.append(self._post_dated(self._posed_at))
            if config.tf_mode == "full":
                transforms.append(transform_of(estimate.T_odom_base, config.odom_frame, config.base_frame, stamp))
            self._publish(transforms)

    def repeat(self) -> None:
        """Send `map -> odom` again, so that look-ups at the present time succeed between frames."""
        with self._lock:
            now = self._clock.now().nanoseconds
            held = self._correction is not None and abs(now - self._posed_at) <= self._config.hold_time * 1e9
            if held and abs(now - self._sent_at) >= _FRESH:
                self._publish([self._post_dated(now)])

    def forget(self) -> None:
        """Stop repeating a correction that belongs to another map."""
        with self._lock:
            self._correction = None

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

    def _post_dated(self, now: int) -> TransformStamped:
        stamp = now + self._clock_offset + round(self._config.transform_tolerance * 1e9) + _OFF_BEAT
        # tf2 ignores a second transform with the same stamp, which a simulated clock between its ticks would give.
        self._last_stamp = self._last_stamp + 1 if 0 <= self._last_stamp - stamp < 10**6 else stamp
        self._sent_at = now
        header = Header(stamp=stamp_of(self._last_stamp), frame_id=self._config.map_frame)
        return TransformStamped(header=header, child_frame_id=self._config.odom_frame, transform=self._correction)

    def _publish(self, transforms: list[TransformStamped]) -> None:
        if transforms and self._children and not self.conflict:
            self._sent.append(_signature(transforms[0]))
            self._publisher.publish(TFMessage(transforms=transforms))


def _signature(transform: TransformStamped) -> tuple:
    header = transform.header
    return header.frame_id, transform.child_frame_id, nanoseconds_of(header.stamp), transform.transform.translation.x
