"""The images of a LiDAR's further cameras. A scan takes those that are there, so one that fails stops nothing."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from v3reg_ros.ros.messages.conversions import nanoseconds_of
from v3reg_ros.ros.messages.transforms import NotYet
from v3reg_ros.ros.settings import NodeConfig

# A camera that was heard within this many seconds is worth waiting for.
_ALIVE = 1.0


class MoreCameras:
    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        self._images: dict[str, deque] = {role: deque(maxlen=config.queue_size) for role in config.more_cameras}
        self._heard = dict.fromkeys(self._images, -_ALIVE)

    def hear(self, role: str, image: Any) -> None:
        self._images[role].append(image)
        self._heard[role] = time.monotonic()

    def nearest(self, role: str, stamp: int, patient: bool) -> Any:
        """The image for a stamp in nanoseconds. patient: raise NotYet if it may still come."""
        images, limit = self._images[role].copy(), self._config.max_skew
        if not images:
            raise ValueError("it has sent no message")
        image = min(images, key=lambda each: abs(nanoseconds_of(each.header.stamp) - stamp))
        skew = (nanoseconds_of(image.header.stamp) - stamp) / 1e9
        if skew < -limit and patient and time.monotonic() - self._heard[role] < _ALIVE:
            raise NotYet(role)
        if abs(skew) > limit:
            raise ValueError(f"its nearest image is stamped {skew:+.3f} s from the frame, and max_skew is {limit:g} s")
        return image
