"""Registrations between segments, and what all the keyframes on both sides say of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.alignment import Target, support
from v3reg_ros.mapping.cache import EncodingCache
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.loops import edge_of
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.query import SAME_PLACE, Fix
from v3reg_ros.registration import Reason

# So many keyframes on each side, the nearest to the other, judge where one segment lies in another.
_MOST_JUDGES, _MOST_TARGETS = 16, 24
# Sensors further apart than this many median ranges say little of each other.
_FURTHEST = 4.0
# A keyframe that lies on none of the others still has this much of a say.
_LEAST_SAY = 0.02
# Views from other sides and times differ in light, so colour counts for less than free space.
_COLOUR = 0.3
_SUREST, _SUREST_REJECTED = 0.9999, 0.85


@dataclass(frozen=True, eq=False)
class Claim:
    """A registration of one keyframe with another. together: the target's neighbours were part of it."""

    source: Keyframe
    target: Keyframe
    edge: Edge
    confidence: float
    reason: Reason
    overlap: float
    together: bool = False

    @classmethod
    def of(cls, source: Keyframe, fix: Fix, together: bool = False) -> Claim:
        found = fix.registration
        return cls(source, fix.keyframe, edge_of(source, fix), found.confidence, found.reason, found.overlap, together)

    @property
    def accepted(self) -> bool:
        return self.reason is Reason.ACCEPTED

    @property
    def segments(self) -> frozenset[int]:
        return frozenset((self.source.segment, self.target.segment))

    def motion(self, segment: int) -> np.ndarray:
        """(4, 4) from one of its two segments to the other."""
        T = self.target.pose @ self.edge.T_target_source @ invert(self.source.pose)
        return T if self.source.segment == segment else invert(T)

    def agrees(self, motion: np.ndarray, segment: int) -> bool:
        """Whether a motion of one of its segments puts its keyframe there in the same place, but for drift."""
        own = self.source if self.source.segment == segment else self.target
        return own.shift_between(motion @ own.pose, self.motion(segment) @ own.pose) < SAME_PLACE


def conflict_of(
    cache: EncodingCache, moved: Sequence[Keyframe], motion: np.ndarray, others: Sequence[Keyframe]
) -> float:
    """The share of some keyframes' surface that others rule out, once a motion (4, 4) has put it among them."""
    poses = {each: motion @ each.pose for each in moved}
    places, found = np.array([each.pose[:3, 3] for each in others]), []
    distances = {each: np.linalg.norm(places - pose[:3, 3], axis=1) for each, pose in poses.items()}
    ranked = sorted(moved, key=lambda each: distances[each].min() / each.median_range)
    for keyframe in ranked[:_MOST_JUDGES]:
        near = np.argsort(distances[keyframe])
        near = near[distances[keyframe][near] < _FURTHEST * keyframe.median_range]
        near = near[:: len(near) // _MOST_TARGETS + 1]
        targets = [Target(cache.surfels(others[index]), others[index].pose) for index in near]
        found.append(support(cache.surfels(keyframe), targets, poses[keyframe]))
    say = [(each.matched + _LEAST_SAY) / (1 - each.violating) for each in found]
    return float(np.average([each.violating + _COLOUR * each.discoloured for each in found], weights=say))


@dataclass(frozen=True, eq=False)
class Proposal:
    """Claims that agree on where one segment lies in another, the surest first."""

    claims: list[Claim]

    @property
    def evidence(self) -> float:
        """Minus the log of the chance that all are wrong. Neighbours share mistakes, so later claims count for half."""
        alone = [_evidence(each) for each in self.claims if not each.together]
        return max(_evidence(self.claims[0]), (sum(alone) + max(alone, default=0)) / 2)


def proposals_of(claims: Sequence[Claim]) -> list[Proposal]:
    """Of claims between two segments, the best first."""
    found: list[Proposal] = []
    segment = claims[0].source.segment
    for claim in sorted(claims, key=lambda each: -each.confidence):
        if own := next((each for each in found if claim.agrees(each.claims[0].motion(segment), segment)), None):
            own.claims.append(claim)
        else:
            found.append(Proposal([claim]))
    return sorted(found, key=lambda each: -each.evidence)


def _evidence(claim: Claim) -> float:
    """A pose that leaves a direction free is no evidence of any one place."""
    doubtful = claim.reason in (Reason.DEGENERATE, Reason.TOO_FEW_POINTS)
    return 0.0 if doubtful else -math.log(1 - min(claim.confidence, _SUREST if claim.accepted else _SUREST_REJECTED))
