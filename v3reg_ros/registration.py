"""The answer to one registration."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np


class Reason(str, Enum):
    """Why a pose was accepted or rejected. Each compares equal to its text."""

    ACCEPTED = "accepted"
    TOO_FEW_POINTS = "too few points"
    LOW_OVERLAP = "low overlap"
    AMBIGUOUS = "ambiguous"
    DEGENERATE = "degenerate"
    CONTRADICTED = "contradicted"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, eq=False)
class Correspondences:
    """The network's matches, best first, right or wrong.

    source, target: (M, 3) metres, each in its own sensor's frame.
    scores: (M,) from 0 to 1.
    inliers: (M,) bool, the matches that agree with the pose.
    patches: (M,) the pair of superpoints that each came from.
    """

    source: np.ndarray
    target: np.ndarray
    scores: np.ndarray
    inliers: np.ndarray
    patches: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True, eq=False)
class Registration:
    """A pose and the verdict on it.

    T_target_source: (4, 4) between the frames' sensors; the best pose, even when rejected.
    confidence: the probability that the pose is right.
    overlap: the smaller of the two shares of surface that the other frame also holds.
    covariance: (6, 6) of the twist e in `T_true = T_target_source @ exp(e)`, so in the source's
        frame; translation (metres) first, then rotation (radians).
    timings: seconds for each stage, and their "total".
    """

    T_target_source: np.ndarray
    confidence: float
    reason: Reason
    overlap: float
    covariance: np.ndarray
    correspondences: Correspondences
    timings: dict[str, float]

    @classmethod
    def of_nothing(cls, timings: dict[str, float]) -> Registration:
        """The result for a frame with too few points."""
        none = Correspondences(np.zeros((0, 3)), np.zeros((0, 3)), np.zeros(0), np.zeros(0, bool), np.zeros(0, int))
        return cls(np.eye(4), 0.0, Reason.TOO_FEW_POINTS, 0.0, 1e6 * np.eye(6), none, timings)

    @property
    def accepted(self) -> bool:
        return self.reason is Reason.ACCEPTED
