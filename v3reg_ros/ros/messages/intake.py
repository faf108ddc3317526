"""Pairing images with depth or scans by their stamps, and noticing when that goes wrong."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from message_filters import ApproximateTimeSynchronizer, SimpleFilter
from rclpy.duration import Duration

from v3reg_ros.ros.messages.conversions import nanoseconds_of, stamp_of
from v3reg_ros.ros.settings import NodeConfig

# A stamp this many nanoseconds back, or this many late stamps in a row, is a clock that has jumped.
_JUMP = 10**9
_LATE_IN_A_ROW = 5
# Until the rates are known, in seconds: under half the period of a 60 Hz camera.
_FIRST_SLOP = 0.008
_SILENCE = 3.0
_RECENT = 15


@dataclass(frozen=True)
class Bundle:
    """A depth image or scan, and the colour image taken with it, or None for a LiDAR alone.

    stamp: nanoseconds; the depth's, or for a scan its image's. arrival: when it was complete, by `time.monotonic`.
    """

    ranging: Any
    color: Any
    stamp: int
    arrival: float = field(default_factory=time.monotonic)


class Stream:
    """One input's recent history."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.filter = SimpleFilter()
        self.stamps: deque[int] = deque(maxlen=_RECENT)
        self.heard = time.monotonic()
        self.messages = self.late = self.unpaired = self.behind = self.refused_in_a_row = 0

    @property
    def period(self) -> float | None:
        stamps = list(self.stamps)
        return median(b - a for a, b in zip(stamps, stamps[1:], strict=False)) / 1e9 if len(stamps) > 1 else None


class Intake:
    """Takes each role's messages, and calls `emit` with the bundles, in the order of their stamps."""

    def __init__(self, config: NodeConfig, emit: Callable[[Bundle], None], on_jump: Callable[[], None]) -> None:
        self._config, self._emit, self._on_jump = config, emit, on_jump
        self.streams = {role: Stream(topic) for role, topic in config.inputs.items() if not role.endswith("_info")}
        filters = [stream.filter for stream in self.streams.values()]
        self._synchronizer = ApproximateTimeSynchronizer(filters, config.queue_size, _FIRST_SLOP)
        self._pairs: list[tuple] = []
        # An exception in this callback would leave the synchroniser locked, so it only takes note.
        self._synchronizer.registerCallback(lambda *messages: self._pairs.append(messages))
        self._last_emitted = -1
        self.bundles = self.jumps = 0

    def add(self, role: str, message: Any) -> None:
        stream = self.streams[role]
        stream.messages += 1
        stream.heard = time.monotonic()
        stamp = nanoseconds_of(message.header.stamp) + round(self._config.time_offset * 1e9) * (role != "color")
        if not (0 <= stamp < 2**31 * 10**9 and self._is_timely(stream, stamp)):
            stream.late += 1
            stream.refused_in_a_row += 1
            return
        message.header.stamp = stamp_of(stamp)
        stream.stamps.append(stamp)
        stream.unpaired += 1
        stream.behind = stream.refused_in_a_row = 0
        self._synchronizer.slop = Duration(seconds=self.slop)
        stream.filter.signalMessage(message)
        while self._pairs:
            self._pass_on(*self._pairs.pop())

    @property
    def slop(self) -> float:
        """The synchroniser pairs greedily, so with over half a period one lost message would shift all later pairs."""
        periods = [stream.period for stream in self.streams.values()]
        return min(self._config.max_skew, *(period / 2 if period else _FIRST_SLOP for period in periods))

    @property
    def skew(self) -> float | None:
        """Seconds from the image to the depth or scan, for the closest two of their recent stamps."""
        stamps = [list(stream.stamps) for stream in self.streams.values()]
        if len(stamps) < 2 or not all(stamps):
            return None
        closest = min((ranging - color for ranging in stamps[0] for color in stamps[1]), key=abs)
        overlapping = stamps[0][0] <= stamps[1][-1] and stamps[1][0] <= stamps[0][-1]
        return (closest if overlapping else stamps[0][-1] - stamps[1][-1]) / 1e9

    def excuse_silence(self) -> None:
        """For a replay that has paused or ended: the inputs that were heard before are not failing."""
        for stream in self.streams.values():
            if stream.messages:
                stream.heard = time.monotonic()

    def silences(self, since: float) -> list[str]:
        """The inputs that have long been silent, counting from a `time.monotonic` at the earliest."""
        waits = {stream: time.monotonic() - max(stream.heard, since) for stream in self.streams.values()}
        return [
            f"no message on {stream.topic}" + (" any more" if stream.messages else "")
            for stream, wait in waits.items()
            if wait > max(_SILENCE, 3 * (stream.period or 0))
        ]

    def mismatches(self) -> list[str]:
        """Why messages that do arrive make no bundles."""
        streams = list(self.streams.values())
        found = [
            f"the stamps on {stream.topic} do not advance: stamp each message with the time of its capture"
            for stream in streams
            if stream.refused_in_a_row >= _LATE_IN_A_ROW
        ]
        if (skew := self.skew) is not None and all(stream.unpaired >= _LATE_IN_A_ROW for stream in streams):
            found.append(
                f"{streams[0].topic} is stamped {skew:+.3f} s from {streams[1].topic}, and the limit is "
                f"{self.slop:.3f} s: synchronise the sensors' clocks, or set time_offset"
            )
        return found

    def _is_timely(self, stream: Stream, stamp: int) -> bool:
        if not stream.stamps or stamp > stream.stamps[-1]:
            return True
        stream.behind += stamp < stream.stamps[-1]
        if stamp >= stream.stamps[-1] - _JUMP and stream.behind < _LATE_IN_A_ROW:
            return False
        self.jumps += 1
        self._last_emitted = -1
        for other, queue in zip(self.streams.values(), self._synchronizer.queues, strict=True):
            other.stamps.clear()
            queue.clear()
        self._on_jump()
        return True

    def _pass_on(self, ranging: Any, color: Any = None) -> None:
        stamp = nanoseconds_of(
            (color if color is not None and self._config.sensor == "lidar" else ranging).header.stamp
        )
        for stream in self.streams.values():
            stream.unpaired = 0
        if stamp > self._last_emitted:
            self._last_emitted = stamp
            self.bundles += 1
            self._emit(Bundle(ranging, color, stamp))
