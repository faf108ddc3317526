"""All the work that one frame needs, done once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.config import SurfaceConfig
from v3reg_ros.frame import Frame, colors_of
from v3reg_ros.geometry.ground import principal_axes
from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.padding import FAR, pad
from v3reg_ros.geometry.projection import Projector
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.geometry.viewpoint import guess_viewpoint
from v3reg_ros.graphs import running
from v3reg_ros.model.network import Features, V3Reg
from v3reg_ros.pose.likeness import Places
from v3reg_ros.pose.scene import Scene

# Beyond this many points, more only fall into the same voxels.
_MOST_POINTS = 150_000
_FEWEST_POINTS = 30
# For each point of the budget. That covers a depth image indoors, and any scan outdoors.
_USUAL_CLOUD = 17


@dataclass(frozen=True)
class Geometry:
    """A frame's surface and cameras in its working frame: at the sensor, with the first camera's axes.

    Voxel grids and KPConv are not rotation-invariant, so the frame in which points were given must not matter.
    """

    T_working_sensor: np.ndarray
    surface: Surface
    ranges: RangeMap
    projectors: tuple[Projector, ...]
    semantics: Tensor | None

    @classmethod
    def build(cls, frame: Frame, config: SurfaceConfig, device: torch.device, neighbours: int = 0) -> Geometry | None:
        """None when the frame holds too few points to describe. neighbours: how many the network will ask for."""
        points = frame.points
        if len(points) < _FEWEST_POINTS:
            return None
        if len(points) > _MOST_POINTS:
            points = points[np.random.default_rng(0).integers(len(points), size=_MOST_POINTS)]
        with running(None):
            T, cloud = _in_working_frame(frame, points, config)
        if len(cloud) < _FEWEST_POINTS:
            return None
        cloud = pad(cloud, _USUAL_CLOUD * config.max_points).to(device)
        budget = config.min_points, config.max_points
        surface = Surface.build(cloud, config.voxel, budget, not config.match_ground, neighbours * config.match_ground)
        voxel = surface.voxel
        if surface.sizes[0] < _FEWEST_POINTS:
            return None
        ranges = RangeMap.build(cloud)
        projectors = []
        for view in frame.views:
            T_camera = view.T_camera_sensor @ invert(T)
            K, pose = (torch.from_numpy(matrix).float() for matrix in (view.intrinsics.copy(), T_camera))
            seen = ranges if np.abs(T_camera - np.eye(4)).max() <= voxel / 10 else RangeMap.build(cloud, pose)
            projectors.append(Projector.build(K, view.image.shape, pose, seen, voxel))
        semantics = None
        if frame.semantics is not None:
            given = cloud.new_tensor(transform_points(T, frame.points))
            semantics = cloud.new_tensor(frame.semantics[nearest(surface.points, given, 1)[1][:, 0].cpu().numpy()])
        return cls(T, surface, ranges, tuple(projectors), semantics)


def _in_working_frame(frame: Frame, points: np.ndarray, config: SurfaceConfig) -> tuple[np.ndarray, Tensor]:
    """T_working_sensor, and there the points (N, 3) that are in range, on the host."""
    centre = _centre(frame, points, scan=not config.match_ground).astype(points.dtype)
    cloud = torch.from_numpy((points - centre).astype(np.float32, copy=False))
    squares = cloud.square() @ cloud.new_ones(3)
    # Drivers report a ray with no return as a point at the sensor.
    usable = (squares > 1e-6) & (squares < (FAR / 10 if frame.origin is None else config.max_range) ** 2)
    if not usable.all():
        cloud = cloud.index_select(0, usable.nonzero()[:, 0])
    T = np.eye(4)
    T[:3, :3] = frame.views[0].T_camera_sensor[:3, :3] if frame.views else principal_axes(cloud).numpy()
    T[:3, 3] = -T[:3, :3] @ centre
    return T, cloud @ cloud.new_tensor(T[:3, :3]).T


def _centre(frame: Frame, points: np.ndarray, scan: bool) -> np.ndarray:
    """The sensor, or where it most likely stood: normals face this point."""
    if frame.origin is not None:
        return frame.origin
    if frame.views:
        return invert(frame.views[0].T_camera_sensor)[:3, 3]
    mean = points.mean(0, dtype=np.float64)
    if scan:
        # A LiDAR's points crowd round it, and foliage hides too much for any other guess.
        return mean
    return mean + guess_viewpoint(torch.from_numpy((points - mean).astype(np.float32))).numpy()


@dataclass(frozen=True, eq=False)
class Encoding:
    """A frame, ready to be registered any number of times by the registrar that encoded it.

    points: (N, 3) metres in the sensor's frame, thinned to an even spacing. colors: (N, 3) RGB uint8.
    descriptor: a unit vector, alike for frames that show the same place.
    The last three are None for a frame with too few points.
    """

    points: np.ndarray
    colors: np.ndarray
    descriptor: np.ndarray
    T_working_sensor: np.ndarray
    network: V3Reg
    features: Features | None = None
    scene: Scene | None = None
    places: Places | None = None

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return sum({id(array): array.nbytes for array in _arrays(self)}.values())


def colored_points(frame: Frame, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The dense surface in the sensor's frame (N, 3), and its colours (N, 3)."""
    dense = geometry.surface.dense[: int(geometry.surface.sizes[1])].cpu().numpy().astype(frame.points.dtype)
    points = transform_points(invert(geometry.T_working_sensor), dense)
    return points, colors_of(points, frame.views)


def _arrays(value: Any) -> Iterator[np.ndarray | Tensor]:
    if isinstance(value, np.ndarray | Tensor):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _arrays(part)
    elif is_dataclass(value):
        for part in list(vars(value).values()):
            yield from _arrays(part)
