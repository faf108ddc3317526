"""The pose that continues from the last one, by the cheapest means that succeeds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from v3reg_ros.mapping.alignment import NEAR, ROUGH, Belief, spread
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.local_map import MOST_CONFLICT, UNMODELLED, LocalMap, belief_in
from v3reg_ros.mapping.odometry import Prediction
from v3reg_ros.mapping.query import Fix, Query
from v3reg_ros.mapping.relocalization import is_outdone
from v3reg_ros.registration import Reason

# Another keyframe takes over as the reference when it is this much nearer, so that two do not take turns.
_HANDOVER = 0.7
# A prior that is too far off leaves the refiner on a pose that fits in part, so the overlap drops at a stroke.
_STEADY_OVERLAP = 0.85
# A pose this near the predicted one, as a share of the range, cannot be another pose that fits in part.
_FORESEEN = 0.015
# Further off than this, the refiner may have stopped short, and the local map finishes its work.
_ROUGHLY_FORESEEN = 0.04
# A pose this far from the predicted one, likewise, is checked against the rest of the map.
_LEAP = 0.1
_SLIVER = 0.1
# The motion so far settles a pose no further off than this. Symmetric aliases lie a quarter of a turn away or more.
_MOST_SETTLED = 0.45
# What the local map must say of a pose that no single keyframe accepts.
_LEAST_MATCHED, _LEAST_CONFLICT = 0.4, 0.08
# A second pose whose support is within this of the best leaves the choice open.
_AS_GOOD = 0.15
# A rejected pose that is at least this likely says which keyframe to ask next.
_PROMISING = 0.05
# Beside a degenerate registration's weakest direction, any with this share of its variance is free too.
_AS_WEAK = 0.1
_NEARBY = 20


class Follower:
    def __init__(self, keyframes: KeyframeMap) -> None:
        self._map, self._config = keyframes, keyframes.config
        self._around: tuple[tuple, list[Keyframe]] = (), []

    def follow(
        self,
        query: Query,
        reference: Keyframe,
        guess: np.ndarray,
        prediction: Prediction,
        last_overlap: float,
        keep_last_view: Callable[[], Keyframe | None],
    ) -> Fix | None:
        """guess: the prediction in the reference's segment. keep_last_view: makes a keyframe of the frame before."""
        nearby, tracked = self._nearest(reference, guess), None
        if self._config.track and prediction.gap:
            tracked = query.track(nearby[0], guess)
            shift, steady = tracked.shift_from(guess), tracked.registration.overlap > _STEADY_OVERLAP * last_overlap
            if shift < _FORESEEN and tracked.holds() or steady and tracked.holds(self._config.track_confidence):
                return self._checked(query, tracked, guess) if shift > _ROUGHLY_FORESEEN else tracked
            # Along a corridor, the network has no more to say of this frame than it had of the last.
            coasting = prediction.coasted > prediction.gap and tracked.registration.reason is Reason.DEGENERATE
            if coasting and (fix := self._settle(query, [tracked], guess, prediction)):
                return fix
        rejected = []
        for keyframe in nearby:
            if self._stands(fix := query.register(keyframe, guess), guess):
                return self._checked(query, fix, guess)
            # The network knows nothing of the frames before, so a symmetric scene leaves it unsure of a right pose.
            if tracked and tracked.holds() and query.agree(tracked, fix):
                return self._checked(query, tracked, guess)
            rejected.append(fix)
        if fix := self._settle(query, [*rejected, *filter(None, [tracked])], guess, prediction):
            return fix
        if kept := keep_last_view():
            if self._stands(fix := query.register(kept, guess), guess):
                return self._checked(query, fix, guess)
            if settled := self._settle(query, [fix], guess, prediction):
                return settled
            rejected.append(fix)
        return self._ask_another(query, rejected, guess)

    def resume(self, query: Query, reference: Keyframe, guess: np.ndarray, prediction: Prediction) -> Fix | None:
        """After a loss, near the last pose."""
        fix = query.register(reference, guess)
        # Where the robot's odometry has bridged the gap, this is no search.
        foreseen = prediction.way is not None and fix.shift_from(guess) < _LEAP
        if fix.holds(0.0 if foreseen else self._config.search_confidence):
            return self._checked(query, fix, guess, doubted=True)
        bridged = prediction.way is not None or prediction.elapsed <= self._config.patience
        return self._settle(query, [fix], guess, prediction) if bridged else None

    def _nearest(self, reference: Keyframe, guess: np.ndarray) -> list[Keyframe]:
        if self._around[0] != (key := (reference, self._map.changes)):
            # While mapping, a keyframe that merely lies near may be a whole loop's drift away.
            around = self._map.neighbours(reference)
            if self._config.localize_only:
                around += self._map.nearest(reference.pose, self._map.segment(reference.segment))[:_NEARBY]
            self._around = key, list(dict.fromkeys([reference, *around]))
        nearby = self._around[1]
        separations = self._map.separations(guess, nearby)
        separations[0] *= _HANDOVER
        return [nearby[index] for index in np.argsort(separations, kind="stable")[:2]]

    def _stands(self, fix: Fix, guess: np.ndarray) -> bool:
        """A leap on a sliver of overlap has neither the prediction nor the local map to bear it out, like a search."""
        alone = fix.registration.overlap < _SLIVER and fix.shift_from(guess) > _LEAP
        return fix.holds(self._config.search_confidence if alone else 0.0)

    def _checked(self, query: Query, fix: Fix, guess: np.ndarray, doubted: bool = False) -> Fix | None:
        """An accepted fix, refined on the local map. One that leaps or conflicts must stand against the whole map."""
        leaps = fix.shift_from(guess) > _LEAP
        local = LocalMap(query, self._map, fix.keyframe, fix.pose)
        fix = local.polish(fix)
        found = local.support(fix.pose)
        if (leaps or doubted) and found.conflict > MOST_CONFLICT:
            return None
        # Conflict at a foreseen pose is a passer-by, or else a look-alike that the sensor was carried to.
        suspect = leaps or found.conflict > _LEAST_CONFLICT
        return None if suspect and is_outdone(fix, found, query, self._map) else fix

    def _ask_another(self, query: Query, rejected: Sequence[Fix], guess: np.ndarray) -> Fix | None:
        """The keyframe that the likeliest rejected pose has most of in view."""
        best = max(rejected, key=lambda fix: fix.registration.confidence)
        if best.registration.confidence < _PROMISING:
            return None
        asked = {fix.keyframe for fix in rejected}
        in_view = LocalMap(query, self._map, best.keyframe, best.pose).keyframes
        other = next((keyframe for keyframe in in_view if keyframe not in asked), None)
        if other and self._stands(fix := query.register(other, best.pose), guess):
            return self._checked(query, fix, guess)
        return None

    def _settle(self, query: Query, rejected: Sequence[Fix], guess: np.ndarray, prediction: Prediction) -> Fix | None:
        """A pose that no keyframe vouches for alone, but the local map and the motion so far do together."""
        first = rejected[0]
        if not np.isfinite(prediction.elapsed) or first.registration.reason is Reason.TOO_FEW_POINTS:
            return None
        median_range = first.keyframe.median_range
        allowed = np.clip(3 * prediction.deviation(median_range, prediction.elapsed), _LEAP, _MOST_SETTLED)
        prior = Belief(guess, spread(prediction.deviation(median_range, prediction.coasted), median_range))
        local = LocalMap(query, self._map, first.keyframe, guess)
        free = _free_directions(first) if first.registration.reason is Reason.DEGENERATE else None
        near = [fix for fix in rejected if fix.shift_from(guess) < allowed]
        # An ambiguous registration has measured its pose. It could only not tell it from an alias, as the prior can.
        starts = [(fix.pose, belief_in(fix), NEAR) for fix in near if fix.registration.reason is Reason.AMBIGUOUS]
        starts += [(fix.pose, prior, NEAR) for fix in near if fix.registration.reason is not Reason.AMBIGUOUS]
        reached: list[np.ndarray] = []
        held: list[tuple[float, Belief, bool]] = []
        for start, belief, steps in [*starts, (guess, prior, ROUGH)]:
            found = local.align(start, belief, steps, free)
            # Where no outline bears it out, a free direction is the prediction's after all.
            if belief is not prior and local.slide(found, allowed, measured=True).free.size:
                found, belief = local.align(start, prior, steps, free), prior
            # Several starts mostly end at one pose.
            if any(first.keyframe.shift_between(found.pose, pose) < _FORESEEN for pose in reached):
                continue
            reached.append(found.pose)
            fit = local.support((found := local.slide(found, allowed, belief is not prior)).pose)
            reachable = first.keyframe.shift_between(found.pose, guess) < allowed
            if reachable and fit.matched >= _LEAST_MATCHED and fit.conflict < _LEAST_CONFLICT:
                held.append((fit.conflict - fit.matched, found, belief is not prior))
        if not held:
            return None
        # Of poses that fit about as well, one that was measured goes first, and one with a free direction last.
        misfit, best, _ = min(held, key=lambda each: each[0] + _AS_GOOD * (bool(each[1].free.size) - each[2]))
        rivals = [each for other, each, _ in held if other < misfit + _AS_GOOD]
        may_coast = prediction.way is not None or prediction.moving and prediction.coasted <= self._config.coast_time
        if (
            best.free.size
            and not may_coast
            or any(first.keyframe.shift_between(best.pose, each.pose) > _LEAP for each in rivals)
        ):
            return None
        fix = first.settled(replace(best, covariance=best.covariance + spread(UNMODELLED, median_range)))
        if not query.allows(fix):
            return None
        leaps = fix.shift_from(guess) > _LEAP
        return None if leaps and is_outdone(fix, local.support(fix.pose), query, self._map) else fix


def _free_directions(fix: Fix) -> np.ndarray:
    """(6, k) the twists that a degenerate registration leaves open.

    It tests them by sliding the surfaces, which a LiDAR's rings and a depth image's steps do not deceive.
    """
    units = np.repeat([fix.keyframe.median_range, 1.0], 3)
    variances, axes = np.linalg.eigh(fix.registration.covariance / np.outer(units, units))
    return axes[:, variances >= _AS_WEAK * variances[-1]] * units[:, None]
