"""A cloud as the search of a map sees it: levelled, with normals and heights above the ground."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.clouds.virtual_views import is_colored
from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.voxels import downsample, group, pool, voxel_keys
from v3reg_ros.geometry.working_frame import at_most
from v3reg_ros.pose.manhattan import Directions

LEVEL = 0.9  # cosine
_RUN = 4096
_COLUMN, _GROUND_THICKNESS = 4.0, 1.3  # voxels
_GROUND_WINDOW = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Relief:
    """points, normals: (N, 3), a voxel apart, with z up. Normals face either way.
    tints: (N, 3) log RGB; NaN where unknown. ground: (N,) the z of the ground under each point; None indoors.
    """

    voxel: float
    points: np.ndarray
    normals: np.ndarray
    tints: np.ndarray
    ground: np.ndarray | None

    @classmethod
    def build(
        cls, cloud: np.ndarray, colors: np.ndarray | None, voxel: float, outdoors: bool
    ) -> tuple[Relief, np.ndarray, np.ndarray]:
        """Of a float32 cloud (M, 3). Also the rotation (3, 3) that levelled it, and the voxel (M,) of each point."""
        points, parent = downsample(cloud, voxel)
        # In Morton order a run of points is a neighbourhood, and searching runs keeps the time linear.
        runs = np.array_split(points, len(points) // _RUN + 1)
        normals = np.concatenate([plane_normals(run, nearest(run, run, 10).indices, 10) for run in runs])
        R = _level_axes(points, normals)
        points, normals = points @ R.T.astype(np.float32), normals @ R.T.astype(np.float32)
        tints = np.full(points.shape, np.nan, np.float32)
        if colors is not None:
            known = is_colored(colors)
            means = pool(colors[known].astype(np.float32), parent[known], len(points))
            tints = np.where(means.any(axis=1, keepdims=True), np.log(means + 20), tints)
        return cls(voxel, points, normals, tints, _ground(points, voxel) if outdoors else None), R, parent

    @property
    def standing(self) -> np.ndarray:
        """(N,) false on the ground outdoors, which fits anywhere."""
        if self.ground is None:
            return np.ones(len(self.points), bool)
        return self.points[:, 2] - self.ground > _GROUND_THICKNESS * self.voxel

    def part(self, chosen: np.ndarray) -> Relief:
        """The points that a mask or some indices choose."""
        ground = None if self.ground is None else self.ground[chosen]
        return Relief(self.voxel, self.points[chosen], self.normals[chosen], self.tints[chosen], ground)

    def within(self, centre: np.ndarray, radius: float) -> np.ndarray:
        """The indices of the points in a ball."""
        slab = np.flatnonzero(np.abs(self.points[:, 0] - centre[0]) < radius)
        return slab[np.linalg.norm(self.points.take(slab, 0) - centre, axis=1) < radius]

    def one_per_cell(self, cell: float) -> Relief:
        cells, index = group(voxel_keys(self.points, cell))
        chosen = np.empty_like(cells)
        chosen[index] = np.arange(len(index))
        return self.part(chosen)


def _level_axes(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """A rotation (3, 3) into the Manhattan frame, with z along the axis from which the cloud covers most area."""
    axes, sample = Directions.find(normals).frame.T, at_most(30_000, points)
    turned = sample @ axes.T.astype(np.float32)
    size = float(np.linalg.norm(turned.std(axis=0))) / 8 + 1e-6
    columns = [group(voxel_keys(turned * flat, size)) for flat in 1 - np.eye(3, dtype=np.float32)]
    up = int(np.argmax([len(keys) for keys, _ in columns]))
    # Things stand on the ground, so most level surface lies below the middle of its column.
    heights, (keys, column) = turned[:, up : up + 1].copy(), columns[up]
    rises = (heights - pool(heights, column, len(keys))[column])[:, 0]
    level = np.abs(at_most(30_000, normals) @ axes[up]) > LEVEL
    x, z = axes[up - 2], axes[up] * (1 if rises[level].sum() <= 0 else -1)
    # Exact to double precision, as georeferenced coordinates need.
    return Rotation.from_matrix(np.stack([x, np.cross(z, x), z])).as_matrix()


def _ground(points: np.ndarray, voxel: float) -> np.ndarray:
    """(N,) the lowest z in the columns round each point."""
    rows, columns = ((points[:, :2] - points[:, :2].min(axis=0)) / (_COLUMN * voxel)).astype(np.intp).T
    lowest = np.full((rows.max() + 1, columns.max() + 1), np.inf, np.float32)
    np.minimum.at(lowest, (rows, columns), points[:, 2])
    return cv2.erode(lowest, _GROUND_WINDOW)[rows, columns]
