"""From matches to a few refined, verified poses: propose many, then spend more on ever fewer.

The poses are on the host, which chooses among them. Each look at them is one stage on the device.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from v3reg_ros.config import PoseConfig
from v3reg_ros.geometry.consensus import squared_errors
from v3reg_ros.graphs import graphed_to_host, is_padded, together
from v3reg_ros.pose.covariance import Uncertainty
from v3reg_ros.pose.cues import Cues, evidence_cues, inspection_cues, twin_plausibility, uncertainty_cues
from v3reg_ros.pose.directions import quarter_turns
from v3reg_ros.pose.hypotheses import PATCH_POSES, best_distinct, consensus_poses
from v3reg_ros.pose.marks import compare_marks
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.refinement import information, near_overlap, refine
from v3reg_ros.pose.scene import Surfels
from v3reg_ros.pose.symmetry import twins
from v3reg_ros.pose.verification import INLIER_RADIUS, Evidence, low_odds, verify
from v3reg_ros.pose.voting import vote
from v3reg_ros.trees import map_tensors

# Scores the poses (H, 4, 4) of a step, named as in `calibration.Coefficients`, by their cues.
Ranking = Callable[[str, Tensor, Cues], Tensor]
Result = TypeVar("Result")
# Poses, their shared surfels, their evidence, their `information` with its centre, and their cues so far.
_Findings = tuple[Tensor, Tensor, Evidence, tuple[Tensor, Tensor], Cues]

_SAME_POSE = 2.0  # voxels
# A pose this far behind the best, in log odds, does not catch up by being refined.
_HOPELESS = 12.0
# Once a pose has this share of the best matches, any rival has few, and votes would add nothing.
_DECISIVE = 0.8
_FEWEST_SHORTLISTED = 4
_REMATCHED_ROTATIONS = 3
_TRACKING_STEPS = 4
# A coarse step of fewer voxels than this leaves nothing that the dense ones will not do.
_SETTLED = 0.15
# For all poses together.
_DENSE_POINTS = 2400


@dataclass(frozen=True)
class Candidates:
    """Refined poses T (H, 4, 4), source surfels (H, 15, n) in their overlaps, and all that is known of each."""

    T: Tensor
    shared: Tensor
    evidence: Evidence
    uncertainty: Uncertainty
    cues: Cues


def propose(pair: Pair, config: PoseConfig) -> Tensor:
    """Poses (H, 4, 4) from groups of consistent matches, and from votes under the rotations that align planes."""
    T, inliers, rotations = _from_consensus(pair, config)
    if inliers > _DECISIVE * config.matches:
        return T
    return torch.cat([T, _voted(pair, rotations, 3.5, config.voted_poses)])


def rematch(pair: Pair, T: Tensor, config: PoseConfig) -> Tensor:
    """New poses from matching again under the best poses (H, 4, 4).

    A near miss has the rotation right and has slid. Only matches whose normals agree with it vote.
    """
    rotations = _at_least(T[:_REMATCHED_ROTATIONS, :3, :3], _REMATCHED_ROTATIONS)
    return _voted(pair, rotations, 2.5, config.voted_poses // 3 + 1)


def shortlist(T: Tensor, pair: Pair, rank: Ranking, config: PoseConfig, prior: Tensor | None = None) -> Tensor:
    """The finalists among proposed poses (H, 4, 4), coarsely refined. A prior competes with them as an equal."""
    cues = _for_each(_first_look, pair, T, config.consensus_poses + PATCH_POSES + config.voted_poses)
    T = _best(T, rank("proposed", T, cues), pair, _FEWEST_SHORTLISTED, config.shortlist)
    T = T if prior is None else torch.cat([T, prior[None]])
    T, cues = _for_each(_second_look, pair, T, config.shortlist + 1, config.coarse_steps)
    return _best(T, rank("shortlisted", T, cues), pair, 2, config.finalists)


def examine(T: Tensor, pair: Pair, most: int) -> Candidates:
    """Refine up to `most` settled poses (H, 4, 4) on the dense surfaces, and gather the evidence on each."""
    # One graph serves any number of poses, so there each gets what it would as one of two.
    points = max(500, _DENSE_POINTS // (2 if is_padded() else len(T)))
    return _candidates(pair, *_for_each(_close_look, pair, T, most, points))


def follow(prior: Tensor, pair: Pair) -> Candidates:
    """The same for one pose (4, 4) that has yet to settle."""
    return _candidates(pair, *_followed(pair, prior[None]))


def inspect(found: Candidates, index: int, pair: Pair) -> Cues:
    """What a closer look at one candidate adds: its marks, and its twins."""
    return _inspected(pair, found.T[index], Surfels(found.shared[index]))


def rehearse(pair: Pair, config: PoseConfig) -> None:
    """Run the steps that only some pairs need, so that none is first recorded when a pose is wanted."""
    T, _, rotations = _from_consensus(pair, config)
    _voted(pair, rotations, 3.5, config.voted_poses)
    rematch(pair, T, config)
    inspect(examine(T[:2], pair, 2 * config.finalists), 0, pair)


@graphed_to_host
def _from_consensus(pair: Pair, config: PoseConfig) -> tuple[Tensor, Tensor, Tensor]:
    """Poses, the most inliers that one has, and the rotations to vote under."""
    T = consensus_poses(pair, config)
    errors = squared_errors(T, pair.first[: config.matches, :3], pair.second[: config.matches, :3])
    inliers = errors.lt_((INLIER_RADIUS * pair.voxel) ** 2).sum(1).amax()
    return T, inliers, quarter_turns(pair.source.directions, pair.target.directions)


def _voted(pair: Pair, rotations: Tensor, cell: float, count: int) -> Tensor:
    T = _votes(pair, rotations, cell * pair.voxel, 2 * count)
    T = T[T.sum((1, 2)).isfinite()]
    return T[best_distinct(T, pair.source.extent, 0.75 * _SAME_POSE * pair.voxel, count)]


@graphed_to_host
def _votes(pair: Pair, rotations: Tensor, cell: float, count: int) -> Tensor:
    return vote(rotations, *pair.ballots, pair.target.directions.frame, cell, count)


@graphed_to_host
def _first_look(pair: Pair, T: Tensor) -> Cues:
    return evidence_cues(verify(T, pair, pair.source.coarse, pair.target.coarse, 450, slack=2.0))


@graphed_to_host
def _second_look(pair: Pair, T: Tensor, steps: int) -> tuple[Tensor, Cues]:
    T = _settled(pair, T, 160, steps)
    return T, evidence_cues(verify(T, pair, pair.source.coarse, pair.target.coarse, 1200, slack=1.3))


def _settled(pair: Pair, T: Tensor, points: int, steps: int) -> Tensor:
    """Rough poses (H, 4, 4), pulled onto the target's coarse surface."""
    source, target = pair.source.coarse, pair.target.coarse
    return refine(T, pair, near_overlap(T, source, target, 1200, points), target, steps, 4.0, _SETTLED)


@graphed_to_host
def _close_look(pair: Pair, T: Tensor, points: int) -> _Findings:
    source, target = pair.source.dense, pair.target.dense
    shared = near_overlap(T, source, target, 4000, points)
    T = refine(T, pair, shared, target, steps=3, first_slack=2.5)
    evidence, known, odds = together(
        lambda: verify(T, pair, source, target, 4000, slack=1.0),
        lambda: information(T, pair, shared, target),
        lambda: low_odds(T, pair),
    )
    return T, shared.data.transpose(0, 1), evidence, known, evidence_cues(evidence) | {"low_odds": odds}


@graphed_to_host
def _followed(pair: Pair, T: Tensor) -> _Findings:
    points = min(_DENSE_POINTS, len(pair.source.dense.parent) // 2)
    return _close_look(pair, _settled(pair, T, points // 2, _TRACKING_STEPS), points)


def _candidates(
    pair: Pair, T: Tensor, shared: Tensor, evidence: Evidence, known: tuple[Tensor, Tensor], cues: Cues
) -> Candidates:
    uncertainty = Uncertainty.of(T, *known, pair.source.points, pair.voxel)
    return Candidates(T, shared, evidence, uncertainty, cues | uncertainty_cues(uncertainty))


@graphed_to_host
def _inspected(pair: Pair, T: Tensor, shared: Surfels) -> Cues:
    def twin() -> Tensor:
        turned, standing = twins(T, pair, shared)
        # Any floor fits itself turned, so without free space every pose would have a twin.
        theirs = verify(turned, pair, pair.source.coarse, pair.target.coarse, 600, slack=1.5, guess=True)
        return twin_plausibility(theirs, pair.kind == "bare") * standing

    (same, other, strong), plausibility = together(lambda: compare_marks(T, pair, shared), twin)
    return inspection_cues(same, other, strong, plausibility)


def _for_each(stage: Callable[..., Result], pair: Pair, T: Tensor, most: int, *settings: int) -> Result:
    """What a stage finds for each of up to `most` poses (H, 4, 4), along the first axis of all its results."""
    found = stage(pair, _at_least(T, most), *settings)
    return map_tensors(lambda values: values[: len(T)], found) if is_padded() else found


def _at_least(matrices: Tensor, count: int) -> Tensor:
    """Padded with matrices of zeros, which bring nothing together."""
    return (
        torch.nn.functional.pad(matrices, (0, 0, 0, 0, 0, max(0, count - len(matrices)))) if is_padded() else matrices
    )


def _best(T: Tensor, scores: Tensor, pair: Pair, fewest: int, most: int) -> Tensor:
    scores, order = scores.sort(descending=True, stable=True)
    chosen = best_distinct(T[order], pair.source.extent, _SAME_POSE * pair.voxel, most)
    hopeful = int((scores[chosen] > scores[0] - _HOPELESS).sum())
    return T[order[chosen[: max(fewest, hopeful)]]]
