"""Registering one frame with keyframes, encoding each of them only when it must."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from v3reg_ros.encoding import Encoding
from v3reg_ros.frame import Frame, colors_of
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.geometry.voxels import downsample
from v3reg_ros.mapping.alignment import Belief
from v3reg_ros.mapping.cache import EncodingCache
from v3reg_ros.mapping.foreground import background_of
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.retrieval import describe
from v3reg_ros.mapping.surfels import Surfels
from v3reg_ros.registration import Reason, Registration

# Two poses of one frame agree when they put its points within this share of their range of each other.
_AGREEMENT = 0.07
# Within this shift they are one place, and the difference is drift.
SAME_PLACE = 0.25
# Likewise, how far noise may set the background's pose from the whole frame's.
_NOISE = 0.03
# Confidences: of a background's pose that is worth a closer look, and of one that overrules the whole frame's.
_LIKELY, _SURE = 0.5, 0.995
# The overlap of backgrounds that fit as well as the whole frames do, as a share of theirs.
_AS_WELL = 0.95


@dataclass(frozen=True, eq=False)
class Fix:
    """A frame's registration with a keyframe.

    is_settled: the keyframe alone did not accept it, but the local map and the prior did. free: directions that are the
    prior's alone.
    """

    keyframe: Keyframe
    registration: Registration
    is_settled: bool = False
    free: int = 0

    @property
    def pose(self) -> np.ndarray:
        """The frame's pose in the keyframe's segment."""
        return self.keyframe.pose @ self.registration.T_target_source

    def shift_from(self, pose: np.ndarray) -> float:
        """About how far the frame's points lie from where another pose puts them, as a share of their range."""
        return self.keyframe.shift_between(pose, self.pose)

    def moved_to(self, pose: np.ndarray) -> Fix:
        return replace(self, registration=replace(self.registration, T_target_source=invert(self.keyframe.pose) @ pose))

    def settled(self, belief: Belief) -> Fix:
        registration = replace(self.moved_to(belief.pose).registration, covariance=belief.covariance)
        return Fix(self.keyframe, replace(registration, reason=Reason.ACCEPTED), True, belief.free.shape[1])

    def holds(self, confidence: float = 0.0) -> bool:
        return self.registration.accepted and self.registration.confidence >= confidence


class Query:
    """One frame's attempts. A `guess` is its pose in the keyframe's segment, which is checked and never trusted.

    level: rules out poses that tilt against it.
    best: the most confident attempt so far, accepted or not.
    timings: seconds in each stage, summed over the attempts.
    """

    def __init__(self, observation: Observation, cache: EncodingCache, level: Level | None = None) -> None:
        self.frame, self.T_base_sensor = observation.frame, observation.T_base_sensor
        self.cache, self.level, self.bend = cache, level, cache.bend
        self._surfels: dict[bool, Surfels] = {}
        self._unguided: dict[Keyframe, Fix] = {}
        self.best: Fix | None = None
        self.timings: dict[str, float] = defaultdict(float)

    @cached_property
    def encoding(self) -> Encoding:
        return self._encode(self.frame)

    @cached_property
    def descriptor(self) -> np.ndarray:
        return describe(self.frame, self.encoding)

    def surfels(self, like: Keyframe | None = None) -> Surfels:
        """Of its encoding. Where that is not made yet, its points are thinned like a keyframe's instead."""
        encoded = like is None or self.used_network
        if encoded not in self._surfels:
            if like is None or encoded:
                points, colors = self.encoding.points, self.encoding.colors
            else:
                points = downsample(self.frame.points, self.cache.surfels(like).spacing)[0]
                colors = colors_of(points, self.frame.views)
            self._surfels[encoded] = Surfels.of(points, colors, self.frame.origin, self.bend)
        return self._surfels[encoded]

    def allows(self, fix: Fix) -> bool:
        return self.level is None or self.level.allows(fix.pose, fix.keyframe.median_range)

    @property
    def used_network(self) -> bool:
        return "encode" in self.timings

    def track(self, keyframe: Keyframe, guess: np.ndarray) -> Fix:
        """Refine the guess, without the network."""
        if keyframe in self.cache.disturbed:
            return self._by_background(keyframe, guess, network=False)
        prior = invert(keyframe.pose) @ guess
        fix = self._note(keyframe, self.cache.registrar.track(self.frame, self.cache.get(keyframe), prior))
        return self._held_to_background(fix, guess, network=False)

    def register(self, keyframe: Keyframe, guess: np.ndarray | None = None) -> Fix:
        if guess is not None:
            return self._register(keyframe, guess)
        # Tracking, a search and loop closure all ask the keyframes that look most alike.
        if keyframe not in self._unguided:
            self._unguided[keyframe] = self._register(keyframe, None)
        return self._unguided[keyframe]

    def follows(self, other: Query) -> bool:
        """Whether the frame registers with another that is no keyframe."""
        return self.cache.registrar.register(self.encoding, other.encoding, np.eye(4)).accepted

    def agree(self, first: Fix, second: Fix) -> bool:
        """Whether two fixes in one segment are the same pose."""
        apart = transform_points(first.pose - second.pose, self.encoding.points)
        return bool(np.sqrt(np.square(apart).sum(axis=1).mean()) < _AGREEMENT * first.keyframe.median_range)

    def with_itself(self) -> Reason:
        """An empty view or a blank wall does not register with itself, so nothing would with it."""
        return self.cache.registrar.register(self.encoding, self.encoding, np.eye(4)).reason

    @cached_property
    def _background(self) -> Frame | None:
        return background_of(self.frame)

    @cached_property
    def _background_encoding(self) -> Encoding:
        return self.encoding if self._background is None else self._encode(self._background)

    def _encode(self, frame: Frame) -> Encoding:
        start = time.perf_counter()
        encoding = self.cache.registrar.encode(frame)
        self.timings["encode"] += time.perf_counter() - start
        return encoding

    def _register(self, keyframe: Keyframe, guess: np.ndarray | None) -> Fix:
        if keyframe in self.cache.disturbed:
            return self._by_background(keyframe, guess, network=True)
        prior = None if guess is None else invert(keyframe.pose) @ guess
        fix = self._note(keyframe, self.cache.registrar.register(self.encoding, self.cache.get(keyframe), prior))
        return self._held_to_background(fix, guess, network=True)

    def _by_background(self, keyframe: Keyframe, guess: np.ndarray | None, network: bool) -> Fix:
        """Register the two without their near layers."""
        registrar, target = self.cache.registrar, self.cache.get(keyframe, background=True)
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
        target, prior = self.cache.get(keyframe), invert(keyframe.pose) @ start
        room = self._note(keyframe, self.cache.registrar.track(self._background, target, prior))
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
        self.cache.disturbed.add(keyframe)
        return room

    def _note(self, keyframe: Keyframe, registration: Registration) -> Fix:
        fix = Fix(keyframe, registration)
        if not self.allows(fix) and registration.reason is not Reason.TOO_FEW_POINTS:
            fix = Fix(keyframe, registration := replace(registration, confidence=0.0, reason=Reason.CONTRADICTED))
        if self.best is None or registration.confidence > self.best.registration.confidence:
            self.best = fix
        for stage, seconds in registration.timings.items():
            if stage != "total":
                self.timings[stage] += seconds
        return fix
