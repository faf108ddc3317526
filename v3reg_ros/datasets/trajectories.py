"""Trajectory files in TUM's and KITTI's formats, and poses between their rows."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.files import read_table, read_text
from v3reg_ros.geometry.se3 import as_rigid
from v3reg_ros.runtime.outputs import written_whole

_OF_BASE = "poses of the robot's base"
# Version 0.1.0 wrote only the base's poses, unlabelled, under this header and with nine decimals.
_UNLABELLED = re.compile(r"# stamp tx ty tz qx qy qz qw\n(-?\d+\.\d{9}(\s|$)){8}")


def read_tum_trajectory(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Stamps (N,) in time order and poses (N, 4, 4), from rows of `stamp tx ty tz qx qy qz qw`."""
    rows = read_table(path, 8)
    lengths = np.linalg.norm(rows[:, 4:], axis=1)
    bad = np.flatnonzero(~np.isfinite(rows).all(axis=1) | (np.abs(lengths - 1) > 0.01))
    if len(bad):
        raise ValueError(f"{path}: pose {bad[0] + 1} is not `stamp tx ty tz qx qy qz qw` with a unit quaternion")
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4]
    return rows[:, 0], poses


def write_tum_trajectory(path: Path, stamps: np.ndarray, poses: np.ndarray, of_base: bool) -> None:
    """of_base: say in a comment that these are the base's poses, where readers would assume the camera's."""
    quaternions = np.reshape([Rotation.from_matrix(pose[:3, :3]).as_quat() for pose in poses], (-1, 4))
    header = f"{_OF_BASE}\n" * of_base + "timestamp tx ty tz qx qy qz qw"
    with written_whole(path) as draft:
        np.savetxt(draft, np.column_stack([stamps, poses[:, :3, 3], quaternions]), fmt="%.9f", header=header)


def holds_base_poses(path: Path) -> bool:
    """Whether a trajectory file is one that this package wrote for the robot's base."""
    start = read_text(path)[:1000]
    return _OF_BASE in start or _UNLABELLED.match(start) is not None


def read_kitti_poses(path: Path) -> np.ndarray:
    """Poses (N, 4, 4) from rows of twelve numbers, the top three rows of each."""
    rows = read_table(path, 12).reshape(-1, 3, 4)
    return np.array([as_rigid(row, f"pose {number} of {path}") for number, row in enumerate(rows, start=1)])


def poses_at(when: ArrayLike, stamps: np.ndarray, poses: np.ndarray, max_gap: float = 0.2) -> list[np.ndarray | None]:
    """The trajectory's pose at each time, or None where it has none.

    A pose is interpolated between rows at most `max_gap` seconds apart. At a longer gap and at
    the ends, a row within a tenth of `max_gap` stands in.
    """
    found: list[np.ndarray | None] = []
    for time in np.asarray(when, dtype=np.float64):
        index = int(np.searchsorted(stamps, time))
        before, after = max(index - 1, 0), min(index, len(stamps) - 1)
        gap = stamps[after] - stamps[before]
        if 0 < gap <= max_gap:
            found.append(_between(poses[before], poses[after], (time - stamps[before]) / gap))
        else:
            nearest = before if time - stamps[before] < stamps[after] - time else after
            found.append(poses[nearest] if abs(stamps[nearest] - time) <= max_gap / 10 else None)
    return found


def _between(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    turn = Rotation.from_matrix(first[:3, :3].T @ second[:3, :3]).as_rotvec()
    pose = first + share * (second - first)
    pose[:3, :3] = first[:3, :3] @ Rotation.from_rotvec(share * turn).as_matrix()
    return pose
