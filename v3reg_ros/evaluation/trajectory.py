"""Trajectories, their errors as `evo` defines them, and what a run over a recording gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from v3reg_ros.datasets.trajectories import poses_at, write_tum_trajectory
from v3reg_ros.geometry.se3 import invert, rotation_angle

if TYPE_CHECKING:
    from v3reg_ros.mapping.keyframe_map import KeyframeMap
    from v3reg_ros.mapping.tracker import Update

_FEWEST_POSES = 3


@dataclass(frozen=True, eq=False)
class Trajectory:
    """stamps: (N,) seconds, rising. poses: (N, 4, 4)."""

    stamps: np.ndarray
    poses: np.ndarray

    @classmethod
    def of(cls, poses: Mapping[float, np.ndarray]) -> Trajectory:
        stamps = sorted(poses)
        return cls(np.array(stamps), np.array([poses[stamp] for stamp in stamps]).reshape(-1, 4, 4))

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def positions(self) -> np.ndarray:
        return self.poses[:, :3, 3]

    @property
    def length(self) -> float:
        return float(np.linalg.norm(np.diff(self.positions, axis=0), axis=1).sum())

    def write(self, path: Path, of_base: bool = False) -> None:
        """In TUM's format, which `evo` reads. of_base: label the poses as the base's, and not the camera's."""
        write_tum_trajectory(path, self.stamps, self.poses, of_base)


@dataclass(frozen=True, eq=False)
class Errors:
    """An estimate against the truth, after the rigid alignment that fits their positions best.

    truth: at the estimate's stamps where it is known, in its own frame. distances: (N,) metres at those stamps.
    ate: the RMS of the distances. rpe, rpe_degrees: the RMS error of the motion from each pose to the next.
    """

    truth: Trajectory
    T_estimate_truth: np.ndarray
    distances: np.ndarray
    ate: float
    rpe: float
    rpe_degrees: float

    @classmethod
    def of(cls, estimate: Trajectory, truth: Trajectory) -> Errors | None:
        """None when fewer than three stamps have both."""
        found = poses_at(estimate.stamps, truth.stamps, truth.poses) if len(truth) else []
        known = [index for index, pose in enumerate(found) if pose is not None]
        if len(known) < _FEWEST_POSES:
            return None
        ours, theirs = estimate.poses[known], np.array([found[index] for index in known])
        T = _best_fit(theirs[:, :3, 3], ours[:, :3, 3])
        distances = np.linalg.norm((T @ theirs - ours)[:, :3, 3], axis=1)
        slips = invert(invert(theirs[:-1]) @ theirs[1:]) @ invert(ours[:-1]) @ ours[1:]
        shifts, turns = np.linalg.norm(slips[:, :3, 3], axis=1), np.degrees([rotation_angle(slip) for slip in slips])
        return cls(Trajectory(estimate.stamps[known], theirs), T, distances, *map(_rms, (distances, shifts, turns)))

    @property
    def true_positions(self) -> np.ndarray:
        """(N, 3) in the estimate's frame."""
        return (self.T_estimate_truth @ self.truth.poses)[:, :3, 3]


@dataclass(frozen=True, slots=True)
class FrameRecord:
    """latency: seconds from the messages to the pose. upkeep: seconds spent on the map afterwards."""

    stamp: float
    state: str
    confidence: float | None
    overlap: float | None
    latency: float
    upkeep: float
    timings: dict[str, float]

    @classmethod
    def of(cls, update: Update, latency: float, upkeep: float) -> FrameRecord:
        found = update.fix.registration if update.fix else None
        confidence, overlap = (found.confidence, found.overlap) if found else (None, None)
        return cls(update.observation.stamp, update.state.value, confidence, overlap, latency, upkeep, update.timings)


@dataclass(frozen=True, eq=False)
class Run:
    """frames: how many the recording holds. records: of those that reached the tracker.

    published: the base in the map as the node would have sent it. corrected: the same after all loop closures.
    """

    frames: int
    records: Sequence[FrameRecord]
    published: Trajectory
    corrected: Trajectory
    map: KeyframeMap
    counts: Mapping[str, int]
    warnings: Sequence[str]


def _best_fit(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The T_target_source (4, 4) of least squares between positions (N, 3), by Kabsch's method."""
    U, _, Vt = np.linalg.svd((target - target.mean(axis=0)).T @ (source - source.mean(axis=0)))
    T = np.eye(4)
    T[:3, :3] = U * (1, 1, np.sign(np.linalg.det(U @ Vt))) @ Vt
    T[:3, 3] = target.mean(axis=0) - T[:3, :3] @ source.mean(axis=0)
    return T


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
