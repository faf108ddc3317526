"""Looking transforms up in TF, and finding a camera's optical frame there."""

import re

import numpy as np
from rclpy.time import Time
from tf2_msgs.msg import TFMessage
from tf2_ros import Buffer, ExtrapolationException, TransformException

from v3reg_ros.geometry.se3 import invert, rotation_angle
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.ros.messages.conversions import matrix_of, nanoseconds_of

LATEST = 0
# TF that runs further ahead of the sensors than this many nanoseconds is left over from before a clock jump.
_FURTHEST_AHEAD = 5 * 10**9
_CAMERA_SIZE = 0.15


class NotYet(ValueError):
    """Something that a frame needs has not arrived, and may still."""


class Transforms:
    def __init__(self) -> None:
        self._buffer = Buffer()

    def hear(self, message: TFMessage, static: bool) -> None:
        store = self._buffer.set_transform_static if static else self._buffer.set_transform
        for transform in message.transforms:
            store(transform, "v3reg")

    def clear(self) -> None:
        """Forget all but the static transforms, which are sent only once."""
        self._buffer.clear()

    def lookup(self, target: str, source: str, nanoseconds: int) -> np.ndarray:
        """T_target_source at a stamp. It is never assumed."""
        if not source:
            raise ValueError("a sensor's header has no frame_id: set it in the driver")
        if target == source:
            return np.eye(4)
        try:
            found = self._buffer.lookup_transform_core(target, source, Time(nanoseconds=nanoseconds))
        except ExtrapolationException as error:
            ahead = self._latest(target, source) - nanoseconds
            if ahead > _FURTHEST_AHEAD:
                self.clear()
            raise NotYet(
                f"no transform from '{source}' to '{target}' at the frame's stamp; the latest is {ahead / 1e9:+.1f} s "
                "from it: check the clocks, or raise tf_timeout"
            ) from error
        except TransformException as error:
            raise NotYet(f"no transform from '{source}' to '{target}': publish it on /tf_static or /tf") from error
        return matrix_of(found.transform)

    def connects(self, target: str, source: str) -> bool:
        return target == source or bool(self._buffer.can_transform_core(target, source, Time())[0])

    def parents(self) -> dict[str, str]:
        """Each known frame's parent."""
        # tf2 does not quote the names, so its text is not always valid YAML.
        return dict(re.findall(r"^(.+): *\n +parent: '(.*)'$", self._buffer.all_frames_as_yaml(), re.MULTILINE))

    def optical_frame(self, frame: str, hints: tuple[str, ...]) -> str | None:
        """The optical frame of the camera whose body `frame` is, preferring a name that holds one of the hints."""
        found = []
        for name in sorted(self.parents()):
            if "optical" in name and self.connects(frame, name):
                T = invert(T_BODY_OPTICAL) @ self.lookup(frame, name, LATEST)
                if rotation_angle(T) < 0.1 and np.linalg.norm(T[:3, 3]) < _CAMERA_SIZE:
                    found.append(name)
        return min(found, key=lambda name: not any(hint in name for hint in hints), default=None)

    def _latest(self, target: str, source: str) -> int:
        try:
            return nanoseconds_of(self._buffer.lookup_transform_core(target, source, Time()).header.stamp)
        except TransformException:
            return 0
