"""The network's matches on their own: how many are right, and what the papers' estimators make of them."""

from dataclasses import dataclass

import numpy as np
import torch

from v3reg_ros.evaluation.benchmark import Problem
from v3reg_ros.evaluation.metrics import PoseError
from v3reg_ros.evaluation.peers import ransac
from v3reg_ros.geometry.se3 import procrustes, transform_points
from v3reg_ros.model.lgr import local_to_global
from v3reg_ros.registration import Correspondences

BUDGETS = (5000, 2500, 1000, 500, 250)
ESTIMATORS = ("LGR", "weighted SVD", "RANSAC")
INLIER_RADIUS = {"indoor": 0.1, "outdoor": 0.6}
# A pair counts towards feature-matching recall above this inlier ratio.
MATCHED = 0.05
_RANSAC_ITERATIONS = 50_000


@dataclass(frozen=True)
class MatchScore:
    """The best `count` matches, which are fewer than the budget when the network gave fewer."""

    budget: int
    count: int
    inlier_ratio: float
    errors: dict[str, PoseError]


def score_matches(matches: Correspondences, problem: Problem, radius: float) -> list[MatchScore]:
    right = np.linalg.norm(transform_points(problem.truth, matches.source) - matches.target, axis=1) < radius
    counts = [min(budget, len(matches)) for budget in BUDGETS]
    errors = {
        count: dict(zip(ESTIMATORS, map(problem.error, _estimate(matches, count, radius)), strict=True))
        for count in set(counts)
    }
    return [
        MatchScore(budget, count, float(right[:count].sum() / max(count, 1)), errors[count])
        for budget, count in zip(BUDGETS, counts, strict=True)
    ]


def _estimate(matches: Correspondences, count: int, radius: float) -> list[np.ndarray]:
    if count < 3:
        return [np.full((4, 4), np.nan)] * len(ESTIMATORS)
    source, target, scores = (
        torch.tensor(values[:count], dtype=torch.float32) for values in (matches.source, matches.target, matches.scores)
    )
    return [
        local_to_global(source, target, scores, torch.tensor(matches.patches[:count]), radius).double().numpy(),
        procrustes(matches.source[:count], matches.target[:count], matches.scores[:count]),
        ransac(matches.source[:count], matches.target[:count], radius, _RANSAC_ITERATIONS),
    ]
