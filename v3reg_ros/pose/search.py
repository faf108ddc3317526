"""From matches to a few refined, verified poses: propose many, then spend more on ever fewer.

Each step looks at more points than the last, with tighter tolerances.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import v3reg_ros.pose.constants as c
from v3reg_ros.config import PoseConfig
from v3reg_ros.pose.covariance import Uncertainty, Viewing
from v3reg_ros.pose.evidence import EFFORTS, Evidence, gather, meeting
from v3reg_ros.pose.free_space import free_directions, sight
from v3reg_ros.pose.hypotheses import best_distinct, consistent_poses, inliers, signatures
from v3reg_ros.pose.manhattan import manhattan_rotations
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.refinement import Problem, information, near_overlap, refine
from v3reg_ros.pose.voting import vote, voters
from v3reg_ros.runtime.threads import both

# Scores the poses (H, 4, 4) of a step, named as in `EFFORTS`, by the evidence on them.
Ranking = Callable[[str, np.ndarray, Evidence], np.ndarray]


@dataclass(frozen=True)
class Candidates:
    """Refined poses T (H, 4, 4), the source's dense points (H, n) in their overlaps, and all that is known of each."""

    T: np.ndarray
    shared: np.ndarray
    evidence: Evidence
    uncertainty: Uncertainty
    viewing: Viewing


def propose(pair: Pair, config: PoseConfig) -> np.ndarray:
    """Poses (H, 4, 4) from consistent matches, from single patches, and from votes under the Manhattan rotations."""
    first, second, scores = (values[: config.matches] for values in (pair.first, pair.second, pair.scores))
    rotations = manhattan_rotations(pair.source.directions, pair.target.directions)
    T, voted = both(
        lambda: consistent_poses(first, second, config.consensus_poses, c.CONSENSUS_TOLERANCE * pair.voxel),
        lambda: _voted(pair, rotations, config.voted_poses),
    )
    T = np.concatenate([T, pair.local_poses])
    decisive = inliers(T, first, second, scores, c.INLIER_RADIUS * pair.voxel)[0].max() > c.DECISIVE * config.matches
    return T if decisive else np.concatenate([T, voted])


def rematch(pair: Pair, T: np.ndarray, config: PoseConfig) -> np.ndarray:
    """New poses from voting again under the best poses' rotations. A near miss has its rotation right, and has slid."""
    return _voted(pair, T[: c.REMATCHED_ROTATIONS, :3, :3], config.voted_poses // 3 + 1)


def shortlist(
    T: np.ndarray, pair: Pair, rank: Ranking, config: PoseConfig, prior: np.ndarray | None = None
) -> np.ndarray:
    """The finalists among proposed poses (H, 4, 4), coarsely refined. A prior competes with them as an equal."""
    scores = rank("proposed", T, gather(T, pair, EFFORTS["proposed"]))
    T = _best(T, scores, pair, 4, config.shortlist)
    T = settle(T if prior is None else np.concatenate([T, prior[None]]), pair, 160, config.coarse_steps)
    scores = rank("shortlisted", T, gather(T, pair, EFFORTS["shortlisted"]))
    return _best(T, scores, pair, 2, config.finalists)


def settle(T: np.ndarray, pair: Pair, points: int, steps: int) -> np.ndarray:
    """Rough poses (H, 4, 4), pulled onto the target's coarse surface."""
    problem = Problem.of(pair, pair.source.coarse, pair.target.coarse)
    return refine(T, problem, near_overlap(T, *problem[:2], 1200, points), steps, 4.0)


def examine(T: np.ndarray, pair: Pair, points: int) -> Candidates:
    """Refine settled poses (H, 4, 4), each on some points of the dense surfaces, and gather the evidence on each."""
    problem = Problem.of(pair, pair.source.dense, pair.target.dense)
    shared = near_overlap(T, *problem[:2], 4000, points)
    T = refine(T, problem, shared, 3, 2.5)
    effort = EFFORTS["final"]
    found = meeting(T, pair, effort)
    matrices, centres = information(T, problem, shared, np.zeros((len(T), 3)))
    # Two sensors' patterns can only lock on to each other where most of them overlap.
    suspect = (overlap := pair.overlap(found.touching)) > c.LOCKING_OVERLAP
    if suspect.any() and (free := free_directions(T, pair, matrices.sum(0)) * suspect[:, None]).any():
        matrices, centres = information(T, problem, shared, free)
    known = Uncertainty.of(T, matrices, centres, pair.source.extent, pair.voxel)
    ranges = np.linalg.norm([centres, centres - T[:, :3, 3]], axis=2)
    # A guessed position may be the middle of a large map.
    distance = ranges.min(0) if pair.kind == "without_origin" else ranges.max(0)
    viewing = Viewing(found.upright, np.full(len(T), pair.voxel), distance, overlap)
    return Candidates(T, shared, gather(T, pair, effort, found, known), known, viewing)


def _voted(pair: Pair, rotations: np.ndarray, count: int) -> np.ndarray:
    source, target = pair.source, pair.target
    upright = rotations @ source.directions.down @ target.directions.down * bool(source.pictures and target.pictures)
    favour = 1 + c.UPRIGHT_VOTE * upright.clip(0)
    T, votes = vote(
        rotations, favour, voters(pair), target.directions.frame, c.VOTE_CELL * pair.voxel, c.SCREENED * count
    )
    violation = sight(T, pair, c.SCREEN_POINTS, 1, 2.0).violation
    T = T[np.argsort(-votes / (1 + violation / c.SLIGHT_VIOLATION), kind="stable")]
    return T[best_distinct(signatures(T, pair.source.extent), 0.75 * c.SAME_POSE * pair.voxel, count)]


def _best(T: np.ndarray, scores: np.ndarray, pair: Pair, fewest: int, most: int) -> np.ndarray:
    order = np.argsort(-scores, kind="stable")
    chosen = order[best_distinct(signatures(T[order], pair.source.extent), c.SAME_POSE * pair.voxel, most)]
    return T[chosen[: max(fewest, np.count_nonzero(scores[chosen] > scores.max(initial=-np.inf) - c.HOPELESS))]]
