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
from v3reg_ros.mapping.foreground import background_of
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.registrar import Registrar
from v3reg_ros.registration import Registration

# Two poses of one frame agree when they put its points within this share of their range of each other.
_AGREEMENT = 0.07
# Likewise, how far noise may set the background's pose from the whole frame's.
_NOISE = 0.03
# Confidences: of a background's pose that is worth a closer look, and of one that overrules the whole frame's.
_LIKELY, _SURE = 0.5, 0.995
# The overlap of backgrounds that fit as well as the whole frames do, as a share of theirs.
_AS_WELL = 0.95


class EncodingCache:
    """The encodings of the keyframes that were used last, within a number of bytes.

    disturbed: the keyframes whose near layer was seen to move.
    """

    def __init__(self, registrar: Registrar, budget: float) -> None:
        self.registrar = registrar
        self._budget = budget
        self._held: OrderedDict[tuple[Keyframe, bool], Encoding] = OrderedDict()
        self._lock = threading.Lock()
        self.nbytes = 0
        self.disturbed: set[Keyframe] = set()

    def get(self, keyframe: Keyframe, background: bool = False) -> Encoding:
        """background: without its near layer, if it has one."""
        with self._lock:
            if (keyframe, background) in self._held:
                self._held.move_to_end((keyframe, background))
                return self._held[keyframe, background]
        frame = keyframe.frame.unpack()
        shown = background_of(frame) if background else frame
        encoding = self.get(keyframe) if shown is None else self.registrar.encode(shown)
        self.put(keyframe, encoding, background)
        return encoding

    def put(self, keyframe: Keyframe, encoding: Encoding, background: bool = False) -> None:
        with self._lock:
            self._held.pop((keyframe, background), None)
            self._held[keyframe, background] = encoding
            self.nbytes = sum(held.nbytes for held in self._held.values())
            while self.nbytes > self._budget and len(self._held) > 1:
                self.nbytes -= self._held.popitem(last=False)[1].nbytes

    def drop(self, keyframe: Keyframe) -> None:
        with self._lock:
            self.disturbed.discard(keyframe)
            for key in self._held.keys() & {(keyframe, False), (keyframe, True)}:
                self.nbytes = max(0, self.nbytes - self._held.pop(key).nbytes)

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
        return self._encode(self.frame)

    @property
    def used_network(self) -> bool:
        return "encode" in self.timings

    def track(self, keyframe: Keyframe, guess: np.ndarray) -> Fix:
        """Refine the guess, without the network."""
        if keyframe in self._cache.disturbed:
            return self._by_background(keyframe, guess, network=False)
        prior = invert(keyframe.pose) @ guess
        fix = self._note(keyframe, self._cache.registrar.track(self.frame, self._cache.get(keyframe), prior))
        return self._held_to_background(fix, guess, network=False)

    def register(self, keyframe: Keyframe, guess: np.ndarray | None = None) -> Fix:
        if keyframe in self._cache.disturbed:
            return self._by_background(keyframe, guess, network=True)
        prior = None if guess is None else invert(keyframe.pose) @ guess
        fix = self._note(keyframe, self._cache.registrar.register(self.encoding, self._cache.get(keyframe), prior))
        return self._held_to_background(fix, guess, network=True)

    def follows(self, other: Query) -> bool:
        """Whether the frame registers with another that is no keyframe."""
        return self._cache.registrar.register(self.encoding, other.encoding, np.eye(4)).accepted

    def agree(self, first: Fix, second: Fix) -> bool:
        """Whether two fixes in one segment are the same pose."""
        apart = transform_points(first.pose - second.pose, self.encoding.points)
        return bool(np.sqrt(np.square(apart).sum(axis=1).mean()) < _AGREEMENT * first.keyframe.median_range)

    def is_distinctive(self) -> bool:
        """Whether the frame registers with itself. An empty view or a blank wall does not, so nothing would with it."""
        return self.follows(self)

    @cached_property
    def _background(self) -> Frame | None:
        return background_of(self.frame)

    @cached_property
    def _background_encoding(self) -> Encoding:
        return self.encoding if self._background is None else self._encode(self._background)

    def _encode(self, frame: Frame) -> Encoding:
        start = time.perf_counter()
        encoding = self._cache.registrar.encode(frame)
        self.timings["encode"] += time.perf_counter() - start
        return encoding

    def _by_background(self, keyframe: Keyframe, guess: np.ndarray | None, network: bool) -> Fix:
        """Register the two without their near layers."""
        registrar, target = self._cache.registrar, self._cache.get(keyframe, background=True)
        prior = None if guess is None else invert(keyframe.pose) @ guess
        if network or prior is None:
            return self._note(keyframe, registrar.register(self._background_encoding, target, prior))
        return self._note(keyframe, registrar.track(self._background or self.frame, target, prior))

    def _held_to_background(self, fix: Fix, guess: np.ndarray | None, network: bool) -> Fix:
        """Where a near layer and the room behind it give two poses, it is the near layer that has moved."""
        if guess is None and not fix.holds() or self._background is None:
            return fix
        keyframe, start = fix.keyframe, fix.pose if guess is None else guess
        # A first look, which encodes nothing, clears most frames.
        target, prior = self._cache.get(keyframe), invert(keyframe.pose) @ start
        room = self._note(keyframe, self._cache.registrar.track(self._background, target, prior))
        if room.registration.confidence > _LIKELY:
            if fix.holds() and room.shift_from(fix.pose) < _NOISE:
                return fix
        elif not (network and fix.holds() and (guess is None or fix.shift_from(guess) > _AGREEMENT)):
            return fix
        room = self._by_background(keyframe, start, network)
        if not fix.holds():
            return room if room.holds(_SURE) and room.shift_from(start) < _AGREEMENT else fix
        if not network and not room.holds(_SURE):
            room = self._by_background(keyframe, start, network=True)
        fits = room.registration.overlap > _AS_WELL * fix.registration.overlap
        if not (room.holds(_SURE) and fits and room.shift_from(fix.pose) > _NOISE):
            return fix
        self._cache.disturbed.add(keyframe)
        return room

    def _note(self, keyframe: Keyframe, registration: Registration) -> Fix:
        fix = Fix(keyframe, registration)
        if self.best is None or registration.confidence > self.best.registration.confidence:
            self.best = fix
        for stage, seconds in registration.timings.items():
            if stage != "total":
                self.timings[stage] += seconds
        return fix
