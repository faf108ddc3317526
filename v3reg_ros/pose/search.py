"""From matches to a few refined, verified poses: propose many, then spend more on ever fewer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.config import PoseConfig
from v3reg_ros.geometry.consensus import squared_errors
from v3reg_ros.pose.covariance import Uncertainty
from v3reg_ros.pose.cues import Cues, evidence_cues, inspection_cues, twin_plausibility, uncertainty_cues
from v3reg_ros.pose.directions import quarter_turns
from v3reg_ros.pose.hypotheses import best_distinct, consensus_poses
from v3reg_ros.pose.marks import compare_marks
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.refinement import information, near_overlap, refine
from v3reg_ros.pose.scene import Surfels
from v3reg_ros.pose.symmetry import twins
from v3reg_ros.pose.verification import INLIER_RADIUS, Evidence, low_odds, verify
from v3reg_ros.pose.voting import vote

# Scores the poses (H, 4, 4) of a step, named as in `calibration.Coefficients`, by their cues.
Ranking = Callable[[str, Tensor, Cues], Tensor]

_SAME_POSE = 2.0  # voxels
# A pose this far behind the best, in log odds, does not catch up by being refined.
_HOPELESS = 12.0
# Once a pose has this share of the best matches, any rival has few, and votes would add nothing.
_DECISIVE = 0.8
_FEWEST_SHORTLISTED = 4
_REMATCHED_ROTATIONS = 3


@dataclass(frozen=True)
class Candidates:
    """Refined poses T (H, 4, 4), source surfels (15, H, n) in their overlaps, and all that is known of each."""

    T: Tensor
    shared: Surfels
    evidence: Evidence
    uncertainty: Uncertainty
    cues: Cues


def propose(pair: Pair, config: PoseConfig) -> Tensor:
    """Poses (H, 4, 4) from groups of consistent matches, and from votes under the rotations that align planes."""
    T = consensus_poses(pair, config)
    errors = squared_errors(T, pair.first[: config.matches, :3], pair.second[: config.matches, :3])
    if errors.lt_((INLIER_RADIUS * pair.voxel) ** 2).sum(1).amax() > _DECISIVE * config.matches:
        return T
    rotations = quarter_turns(pair.source.directions, pair.target.directions)
    return torch.cat([T, _voted(pair, rotations, 3.5, config.voted_poses)])


def rematch(pair: Pair, T: Tensor, config: PoseConfig) -> Tensor:
    """New poses from matching again under the best poses (H, 4, 4).

    A near miss has the rotation right and has slid. Only matches whose normals agree with it vote.
    """
    return _voted(pair, T[:_REMATCHED_ROTATIONS, :3, :3], 2.5, config.voted_poses // 3 + 1)


def shortlist(T: Tensor, pair: Pair, rank: Ranking, config: PoseConfig, prior: Tensor | None = None) -> Tensor:
    """The finalists among proposed poses (H, 4, 4), coarsely refined. A prior competes with them as an equal."""
    source, target = pair.source.coarse, pair.target.coarse
    scores = rank("proposed", T, evidence_cues(verify(T, pair, source, target, 450, slack=2.0)))
    T = _best(T, scores, pair, _FEWEST_SHORTLISTED, config.shortlist)
    T = settle(T if prior is None else torch.cat([T, prior[None]]), pair, 160, config.coarse_steps)
    scores = rank("shortlisted", T, evidence_cues(verify(T, pair, source, target, 1200, slack=1.3)))
    return _best(T, scores, pair, 2, config.finalists)


def settle(T: Tensor, pair: Pair, points: int, steps: int) -> Tensor:
    """Pull rough poses (H, 4, 4) onto the target's coarse surface."""
    source, target = pair.source.coarse, pair.target.coarse
    return refine(T, pair, near_overlap(T, source, target, 1200, points), target, steps, first_slack=4.0)


def examine(T: Tensor, pair: Pair) -> Candidates:
    """Refine settled poses (H, 4, 4) on the dense surfaces, and gather the evidence on each."""
    source, target = pair.source.dense, pair.target.dense
    shared = near_overlap(T, source, target, 4000, max(500, 2400 // len(T)))
    T = refine(T, pair, shared, target, steps=3, first_slack=2.5)
    evidence = verify(T, pair, source, target, 4000, slack=1.0)
    uncertainty = Uncertainty.of(T, *information(T, pair, shared, target), pair.source.points, pair.voxel)
    cues = evidence_cues(evidence) | uncertainty_cues(uncertainty) | {"low_odds": low_odds(T, pair)}
    return Candidates(T, shared, evidence, uncertainty, cues)


def inspect(found: Candidates, index: int, pair: Pair) -> Cues:
    """What a closer look at one candidate adds: its marks, and its twins."""
    T, shared = found.T[index], Surfels(found.shared.data[:, index])
    turned, standing = twins(T, pair, shared)
    # Any floor fits itself turned, so without free space every pose would have a twin.
    theirs = verify(turned, pair, pair.source.coarse, pair.target.coarse, 600, slack=1.5, guess=True)
    return inspection_cues(*compare_marks(T, pair, shared), twin_plausibility(theirs) * standing)


def _voted(pair: Pair, rotations: Tensor, cell: float, count: int) -> Tensor:
    T = vote(rotations, *pair.ballots, pair.target.directions.frame, cell * pair.voxel, 2 * count)
    return T[best_distinct(T, pair.source.extent, 0.75 * _SAME_POSE * pair.voxel, count)]


def _best(T: Tensor, scores: Tensor, pair: Pair, fewest: int, most: int) -> Tensor:
    scores, order = scores.sort(descending=True, stable=True)
    chosen = best_distinct(T[order], pair.source.extent, _SAME_POSE * pair.voxel, most)
    hopeful = int((scores[chosen] > scores[0] - _HOPELESS).sum())
    return T[order[chosen[: max(fewest, hopeful)]]]
