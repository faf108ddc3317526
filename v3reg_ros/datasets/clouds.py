"""Coloured clouds: made from frames, thinned to voxels, and compared for overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from v3reg_ros.frame import UNSEEN, Frame, colors_of
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.geometry.voxels import downsample

# Overlap is the share of voxels of this size that have a neighbour within this radius, in metres.
INDOOR_VOXEL, INDOOR_RADIUS = 0.025, 0.05
OUTDOOR_VOXEL, OUTDOOR_RADIUS = 0.3, 0.6


@dataclass(frozen=True, eq=False)
class Cloud:
    """points: (N, 3) metres. colors: (N, 3) RGB uint8. viewpoint: (3,) where the sensor stood.

    normals: (N, 3) unit vectors, towards the side that was seen.
    """

    points: np.ndarray
    colors: np.ndarray | None = None
    viewpoint: np.ndarray | None = None
    normals: np.ndarray | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> Cloud:
        """A frame's points, each coloured by the first view that it falls in."""
        return cls(frame.points, colors_of(frame.points, frame.views) if frame.views else frame.colors, frame.origin)

    def moved(self, T: np.ndarray) -> Cloud:
        viewpoint = None if self.viewpoint is None else transform_points(T, self.viewpoint.astype(np.float64))
        normals = None if self.normals is None else self.normals @ T[:3, :3].T
        return Cloud(transform_points(T, self.points.astype(np.float64)), self.colors, viewpoint, normals)

    def painted(self, color: tuple[int, int, int]) -> Cloud:
        return replace(self, colors=np.tile(np.array(color, dtype=np.uint8), (len(self.points), 1)))


def merge(clouds: Sequence[Cloud]) -> Cloud:
    points = np.concatenate([cloud.points for cloud in clouds])
    if all(cloud.colors is None for cloud in clouds):
        return Cloud(points)
    colors = [np.full(it.points.shape, UNSEEN, np.uint8) if it.colors is None else it.colors for it in clouds]
    return Cloud(points, np.concatenate(colors).astype(np.uint8))


def thin(points: np.ndarray, voxel: float) -> np.ndarray:
    """The mean of the points (N, 3) in each voxel."""
    return downsample(np.ascontiguousarray(points), voxel)[0]


def near(points: np.ndarray, others: np.ndarray, radius: float) -> np.ndarray:
    """(N,) which of the points have one of the others within `radius`."""
    if not len(points) or not len(others):
        return np.zeros(len(points), dtype=bool)
    return KDTree(others).query(points, distance_upper_bound=radius)[0] < radius


def overlap(source: np.ndarray, target: np.ndarray, T_target_source: np.ndarray, radius: float) -> float:
    """The smaller of the two shares of points that have a neighbour within `radius` in the other cloud."""
    if not len(source) or not len(target):
        return 0.0
    moved = transform_points(T_target_source, source.astype(np.float64))
    return float(min(near(moved, target, radius).mean(), near(target, moved, radius).mean()))
