"""Registering one frame with keyframes, encoding each of them only when it must."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from v3reg_ros.encoding import Encoding
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert, rotation_angle, transform_points
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.registrar import Registrar
from v3reg_ros.registration import Registration

# Two poses of one frame agree when they put its points within this share of their range of each other.
_AGREEMENT = 0.07


class EncodingCache:
    """The encodings of the keyframes that were used last, within a number of bytes."""

    def __init__(self, registrar: Registrar, budget: float) -> None:
        self.registrar = registrar
        self._budget = budget
        self._held: OrderedDict[Keyframe, Encoding] = OrderedDict()
        self._lock = threading.Lock()
        self.nbytes = 0

    def get(self, keyframe: Keyframe) -> Encoding:
        with self._lock:
            if keyframe in self._held:
                self._held.move_to_end(keyframe)
                return self._held[keyframe]
        encoding = self.registrar.encode(keyframe.frame.unpack())
        self.put(keyframe, encoding)
        return encoding

    def put(self, keyframe: Keyframe, encoding: Encoding) -> None:
        self.drop(keyframe)
        with self._lock:
            self._held[keyframe] = encoding
            self.nbytes = sum(held.nbytes for held in self._held.values())
            while self.nbytes > self._budget and len(self._held) > 1:
                self.nbytes -= self._held.popitem(last=False)[1].nbytes

    def drop(self, keyframe: Keyframe) -> None:
        with self._lock:
            if keyframe in self._held:
                self.nbytes = max(0, self.nbytes - self._held.pop(keyframe).nbytes)

    def shrink(self) -> None:
        """Free everything, and from now on hold half as much as was held."""
        with self._lock:
            self._budget, self.nbytes = min(self._budget, self.nbytes / 2), 0
            self._held.clear()


@dataclass(frozen=True, eq=False)
class Fix:
    """A frame's registration with a keyframe."""

    keyframe: Keyframe
    registration: Registration

    @property
    def pose(self) -> np.ndarray:
        """The frame's pose in the keyframe's segment."""
        return self.keyframe.pose @ self.registration.T_target_source

    def shift_from(self, pose: np.ndarray) -> float:
        """About how far the frame's points lie from where another pose puts them, as a share of their range."""
        motion = invert(pose) @ self.pose
        return float(np.linalg.norm(motion[:3, 3]) / self.keyframe.median_range + rotation_angle(motion))

    def holds(self, confidence: float = 0.0) -> bool:
        return self.registration.accepted and self.registration.confidence >= confidence


class Query:
    """One frame's attempts. A `guess` is its pose in the keyframe's segment, which is checked and never trusted.

    best: the most confident attempt so far, accepted or not.
    timings: seconds in each stage, summed over the attempts.
    """

    def __init__(self, frame: Frame, cache: EncodingCache) -> None:
        self.frame = frame
        self._cache = cache
        self.best: Fix | None = None
        self.timings: dict[str, float] = defaultdict(float)

    @cached_property
    def encoding(self) -> Encoding:
        start = time.perf_counter()
        encoding = self._cache.registrar.encode(self.frame)
        self.timings["encode"] += time.perf_counter() - start
        return encoding

    @property
    def used_network(self) -> bool:
        return "encode" in self.timings

    def track(self, keyframe: Keyframe, guess: np.ndarray) -> Fix:
        """Refine the guess, without the network."""
        prior = invert(keyframe.pose) @ guess
        return self._note(keyframe, self._cache.registrar.track(self.frame, self._cache.get(keyframe), prior))

    def register(self, keyframe: Keyframe, guess: np.ndarray | None = None) -> Fix:
        prior = None if guess is None else invert(keyframe.pose) @ guess
        return self._note(keyframe, self._cache.registrar.register(self.encoding, self._cache.get(keyframe), prior))

    def agree(self, first: Fix, second: Fix) -> bool:
        """Whether two fixes in one segment are the same pose."""
        apart = transform_points(first.pose - second.pose, self.encoding.points)
        return bool(np.sqrt(np.square(apart).sum(axis=1).mean()) < _AGREEMENT * first.keyframe.median_range)

    def is_distinctive(self) -> bool:
        """Whether the frame registers with itself. An empty view or a blank wall does not, so nothing would with it."""
        return self._cache.registrar.register(self.encoding, self.encoding, np.eye(4)).accepted

    def _note(self, keyframe: Keyframe, registration: Registration) -> Fix:
        fix = Fix(keyframe, registration)
        if self.best is None or registration.confidence > self.best.registration.confidence:
            self.best = fix
        for stage, seconds in registration.timings.items():
            if stage != "total":
                self.timings[stage] += seconds
        return fix
