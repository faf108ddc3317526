"""The keyframes that see what one frame sees, taken together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from v3reg_ros.geometry.se3 import apply, invert, motion_of
from v3reg_ros.mapping.alignment import NEAR, Belief, Steps, Support, Target, align, spread, support
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.query import Fix, Query
from v3reg_ros.mapping.surfels import Surfels, in_view

# A registration's covariance knows noise, but not a calibration that is a little off. A share of the range.
UNMODELLED = 0.005
# Keyframes within so many edges of each other have had no time to drift apart.
LOCAL_HOPS = 2
_MOST_LOCAL, _MOST_ALIGNED = 60, 5
# A point counts as in view within this share of the range, and a keyframe from this share of its points.
_IN_VIEW, _LEAST_IN_VIEW = 0.15, 0.04
# Sensors further apart than this many median ranges share too little.
_FURTHEST = 2.5
# A registration's covariance is widened by this as a prior, so that it decides only what the surfaces leave open.
_LOOSENED = 16.0
# Alignment that moves a registration by this share of the range has slid off it.
_MOST_SHIFT = 0.15
# A free direction is tried at so many offsets. Of the violating share: a rise that stops it, and one that is noise.
_SLIDES, _STOPPED, _VALLEY = 21, 0.03, 0.004
# Right poses stay below this much conflict, even with a passer-by.
MOST_CONFLICT = 0.2


def overlapping(surfels: Surfels, pose: np.ndarray, keyframes: Sequence[Keyframe]) -> list[Keyframe]:
    """Those of the keyframes that have points in view of a frame at a pose, the one with the most first."""
    places = np.array([keyframe.pose[:3, 3] for keyframe in keyframes]).reshape(-1, 3)
    limits = _FURTHEST * np.array([keyframe.median_range for keyframe in keyframes])
    distances = np.linalg.norm(places - pose[:3, 3], axis=1)
    near = [keyframes[index] for index in np.argsort(distances, kind="stable") if distances[index] < limits[index]]
    # Without the sensor's position, nothing tells what is in view.
    if not near or np.isinf(surfels.free_space.ranges).all():
        return near
    points = apply(invert(pose) @ np.array([each.pose for each in near]), np.array([each.sketch for each in near]))
    shares = in_view(points.reshape(-1, 3).astype(np.float32), surfels, _IN_VIEW).reshape(len(near), -1).mean(axis=1)
    return [near[index] for index in np.argsort(-shares, kind="stable") if shares[index] >= _LEAST_IN_VIEW]


class LocalMap:
    """The keyframes around one, as a frame at about a pose sees them.

    keyframes: those in view, the best first. They and `anchor` are what the frame is aligned with and checked against.
    """

    def __init__(self, query: Query, keyframes: KeyframeMap, anchor: Keyframe, pose: np.ndarray) -> None:
        self._surfels, self._cache, cache = query.surfels(anchor), query.cache, query.cache
        # While mapping, a keyframe that merely lies near may be a whole loop's drift away.
        around = keyframes.segment(anchor.segment) if keyframes.config.localize_only else local_to(keyframes, anchor)
        self.keyframes = [each for each in overlapping(self._surfels, pose, around) if each not in cache.disturbed]
        self._used = {each: each.pose for each in [anchor, *self.keyframes][:_MOST_ALIGNED]}
        self._disturbed, self._units = anchor in cache.disturbed, np.repeat([anchor.median_range, 1.0], 3)

    @cached_property
    def _targets(self) -> list[Target]:
        return [Target(self._cache.surfels(keyframe), pose) for keyframe, pose in self._used.items()]

    def align(self, start: np.ndarray, prior: Belief, steps: Steps = NEAR, free: np.ndarray | None = None) -> Belief:
        return align(self._surfels, self._targets, start, prior, steps, free)

    def support(self, pose: np.ndarray) -> Support:
        found = support(self._surfels, self._targets, pose)
        # Where the near layer is known to have moved, conflict is no news.
        return replace(found, violating=0.0, discoloured=0.0) if self._disturbed else found

    def slide(self, found: Belief, reach: float, measured: bool) -> Belief:
        """Fix the free directions in which an outline stops the frame both ways, within a share of the range.

        The face of a box slides along itself without any residual, but then sticks out into free space.
        measured: the pose is a registration's along those directions, so one outline is enough to bear it out.
        """
        pose, covariance, still_free = found.pose, found.covariance, []
        for twist in found.free.T:
            twist = twist / np.linalg.norm(twist / self._units)
            offsets = np.linspace(-reach, reach, _SLIDES)

            def violating(offset: float, start: np.ndarray = pose, along: np.ndarray = twist) -> float:
                return self.support(start @ motion_of(offset * along)).violating

            ends, further = sorted((violating(-reach), violating(reach)))
            shares = np.array([violating(offset) for offset in offsets]) if ends > _STOPPED else np.zeros(1)
            if ends - shares.min() <= _STOPPED:
                still_free += [] if measured and further - violating(0.0) > _STOPPED else [twist]
                continue
            weights = np.exp((shares.min() - shares) / _VALLEY)
            middle = np.average(offsets, weights=weights)
            variance = np.average((offsets - middle) ** 2, weights=weights) + (reach / _SLIDES) ** 2
            pose, pull = pose @ motion_of(middle * twist), covariance @ (twist / self._units**2)
            covariance = covariance - np.outer(pull, pull) / (pull @ (twist / self._units**2) + variance)
        return Belief(pose, covariance, np.reshape(still_free, (-1, 6)).T)

    def polish(self, fix: Fix) -> Fix:
        """A registration with one keyframe, refined on all of them."""
        if self._disturbed:
            return fix
        found = self.align(fix.pose, belief_in(fix))
        return fix.moved_to(found.pose) if fix.shift_from(found.pose) < _MOST_SHIFT else fix


def belief_in(fix: Fix) -> Belief:
    """A registration as a prior for alignment."""
    return Belief(fix.pose, _LOOSENED * fix.registration.covariance + spread(2 * UNMODELLED, fix.keyframe.median_range))


def local_to(keyframes: KeyframeMap, anchor: Keyframe) -> list[Keyframe]:
    names = keyframes.around([anchor.id], LOCAL_HOPS, _MOST_LOCAL) if anchor in keyframes else []
    return [keyframes.keyframes[name] for name in names]


def checked(query: Query, keyframes: KeyframeMap, fix: Fix) -> tuple[Fix, Support]:
    """A fix refined on its local map, and what that says of it."""
    local = LocalMap(query, keyframes, fix.keyframe, fix.pose)
    fix = local.polish(fix)
    return fix, local.support(fix.pose)
