"""A frame's geometry in its working frame: at the sensor, with the first camera's axes.

Voxel grids and KPConv are not rotation-invariant, and single precision does not hold georeferenced coordinates.
So the frame in which points were given must not matter.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from v3reg_ros.geometry.ground import principal_axes
from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.projection import Projector
from v3reg_ros.geometry.range_map import RangeMap, range_map
from v3reg_ros.geometry.se3 import compose, invert, transform_points
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.geometry.vectors import at, norm, put, sub, vector
from v3reg_ros.geometry.viewpoint import guess_viewpoint
from v3reg_ros.geometry.voxels import voxel_keys
from v3reg_ros.runtime.kernels import Doubles, Reals2, kernel

if TYPE_CHECKING:
    from v3reg_ros.config import SurfaceConfig
    from v3reg_ros.frame import Frame

# Beyond this many points, more only fall into the same voxels.
_MOST_POINTS = 150_000
_FEWEST_POINTS = 30
# Where the sensor's position is unknown, points this many median distances from a cloud's middle are strays.
_STRAY = 100


@dataclass(frozen=True)
class Geometry:
    """semantics: (N, C) for the surface's points, where the frame has any."""

    T_working_sensor: np.ndarray
    surface: Surface
    ranges: RangeMap
    projectors: tuple[Projector, ...]
    semantics: np.ndarray | None

    @classmethod
    def build(cls, frame: Frame, config: SurfaceConfig, neighbours: int = 0) -> Geometry | None:
        """None when the frame holds too few points to describe. neighbours: how many the network will ask for."""
        if len(frame.points) < _FEWEST_POINTS:
            return None
        points = at_most(_MOST_POINTS, frame.points)
        cloud = _about(points, *(bounds := centre_and_range(frame, points, config)))
        if len(cloud) < _FEWEST_POINTS:
            return None
        R = frame.views[0].T_camera_sensor[:3, :3] if frame.views else principal_axes(cloud)
        T, cloud = compose(R, -R @ bounds[0]), cloud @ R.T.astype(np.float32)
        budget, outdoors = (config.min_points, config.max_points), not config.match_ground
        surface = Surface.build(cloud, config.voxel, budget, outdoors, 0 if outdoors else neighbours)
        if len(surface.points) < _FEWEST_POINTS:
            return None
        ranges, projectors = range_map(cloud, np.eye(4)), []
        for view in frame.views:
            T_camera = view.T_camera_sensor @ invert(T)
            seen = ranges if np.abs(T_camera - np.eye(4)).max() <= surface.voxel / 10 else range_map(cloud, T_camera)
            projectors.append(Projector.build(view.intrinsics, view.image.shape, T_camera, seen, surface.voxel))
        semantics = None
        if frame.semantics is not None:
            given = transform_points(T, frame.points).astype(np.float32)
            order = voxel_keys(given, surface.voxel).argsort()
            semantics = frame.semantics[order[nearest(surface.points, given[order], 1).indices[:, 0]]]
        return cls(T, surface, ranges, tuple(projectors), semantics)


def at_most(count: int, rows: np.ndarray) -> np.ndarray:
    """Some rows, drawn at random if there are more. Arrays of one length give the same ones."""
    if len(rows) <= count:
        return rows
    return rows.take(np.sort(np.random.default_rng(0).integers(len(rows), size=count)), 0)


def centre_and_range(frame: Frame, points: np.ndarray, config: SurfaceConfig) -> tuple[np.ndarray, float]:
    """The sensor, or where it most likely stood, which normals face; and how far from there points count."""
    if frame.origin is not None:
        return frame.origin.copy(), config.max_range
    sample = points[:: len(points) // 512 + 1].astype(np.float64)
    middle = np.median(sample, axis=0)
    furthest = _STRAY * float(np.median(np.linalg.norm(sample - middle, axis=1)))
    if frame.views:
        centre = invert(frame.views[0].T_camera_sensor)[:3, 3].copy()
    elif len(cloud := _about(points, middle, furthest)) < _FEWEST_POINTS:
        centre = middle
    else:
        mean = cloud.mean(0, dtype=np.float64)
        # A LiDAR's points crowd round it, and foliage hides too much for any other guess.
        centre = middle + mean + (guess_viewpoint(cloud - mean) if config.match_ground else 0)
    return centre, furthest + float(np.linalg.norm(centre - middle))


@kernel
def _about(points: Reals2, centre: Doubles, furthest: float) -> np.ndarray:
    """Points (N, 3) about a centre, less those out of range, and those at it, which are rays with no return."""
    cloud, count = np.empty((len(points), 3), np.float32), 0
    for i in range(len(points)):
        p = sub(at(points, i), vector(centre))
        put(cloud[count], p)
        count += 1e-3 < norm(p) < furthest
    return cloud[:count]
