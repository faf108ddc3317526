"""A cloud that is too large to be registered whole, ready to be searched and cut into submaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.clouds.fitting import Shell
from v3reg_ros.clouds.relief import Relief
from v3reg_ros.clouds.virtual_views import render_views, shows_appearance
from v3reg_ros.clouds.voting import Grid
from v3reg_ros.config import SurfaceConfig
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import compose, invert, transform_points
from v3reg_ros.geometry.voxels import group, voxel_keys
from v3reg_ros.geometry.working_frame import at_most

# A cloud is a map from this many times the point budget. One camera's view of a hall has several times as much.
_MAP_INDOORS, _MAP_OUTDOORS = 10, 3
NEARLY = 0.4
_WIDEST = 10_000 / 3  # voxels: 200 m indoors, 2 km outdoors
_MOST_POINTS, _SUBMAP_POINTS = 12_000_000, 150_000
_COARSE = 3.0  # voxels


def is_map(frame: Frame, config: SurfaceConfig, share: float = 1.0) -> bool:
    """share: of a map's least size that is enough."""
    if not _is_plain(frame) or len(frame.points) <= (fewest := int(share * _fewest_voxels(config))):
        return False
    sample = np.ascontiguousarray(frame.points[:: len(frame.points) // (8 * fewest) + 1])
    return len(group(voxel_keys(sample, config.voxel))[0]) > fewest


def is_nearly_map(frame: Frame, area: float, config: SurfaceConfig) -> bool:
    """As a room is, or a short street. area: its surface, in points a voxel apart."""
    return _is_plain(frame) and area > NEARLY * _fewest_voxels(config)


def _is_plain(frame: Frame) -> bool:
    """What a sensor saw from one known place is no map. Nor is a frame with semantics, which submaps would lack."""
    return frame.origin is None and not frame.views and frame.semantics is None


def _fewest_voxels(config: SurfaceConfig) -> int:
    return config.max_points * (_MAP_INDOORS if config.match_ground else _MAP_OUTDOORS)


@dataclass(frozen=True, eq=False)
class CloudMap:
    """Its level frame is at its middle, with z up, so that single precision holds georeferenced coordinates.

    cloud: (M, 3) its points as given, about that middle. colors: (M, 3), if they show anything.
    parent: (M,) each one's point of the relief. is_small: it is under twice the size from which a cloud is a map.
    """

    T_level_map: np.ndarray
    cloud: np.ndarray
    colors: np.ndarray | None
    parent: np.ndarray
    relief: Relief
    grid: Grid
    coarse: Shell
    fine: Shell
    is_small: bool

    @classmethod
    def build(cls, frame: Frame, config: SurfaceConfig) -> CloudMap:
        points, colors = at_most(_MOST_POINTS, frame.points), frame.colors
        low, high = np.quantile(at_most(20_000, points).astype(np.float64), [0.001, 0.999], axis=0)
        if (width := (high - low).max()) > _WIDEST * config.voxel:
            mend = "use the outdoor preset" if config.match_ground else "give metres"
            raise ValueError(
                f"the map is {width:,.0f} m across, above this preset's limit of {_WIDEST * config.voxel:,.0f} m: "
                f"crop it, or {mend}"
            )
        middle, cloud = (low + high) / 2, np.empty(points.shape, np.float32)
        np.subtract(points, middle, out=cloud, casting="same_kind")
        colors = None if colors is None else at_most(_MOST_POINTS, colors)
        # Strays would stretch every grid.
        bounds = 0.6 * (high - low) + 50 * config.voxel
        if not (inside := np.logical_and.reduce([np.abs(cloud[:, i]) < bounds[i] for i in range(3)])).all():
            cloud, colors = cloud.compress(inside, 0), None if colors is None else colors.compress(inside, 0)
        colors = colors if colors is not None and shows_appearance(cloud, colors) else None
        relief, R, parent = Relief.build(cloud, colors, config.voxel, not config.match_ground)
        coarse = Shell.of(relief.one_per_cell(_COARSE * config.voxel), _COARSE * config.voxel)
        small = len(relief.points) < 2 * _fewest_voxels(config)
        parts = relief, Grid.build(relief), coarse, Shell.of(relief, config.voxel)
        return cls(compose(R, -R @ middle), cloud, colors, parent.astype(np.int32), *parts, small)

    def submap(self, T_level_sensor: np.ndarray, chosen: np.ndarray, colored: bool) -> Frame:
        """The cloud in some voxels of the relief, as the frame of a sensor whose y is upright."""
        T, wanted = invert(T_level_sensor), np.zeros(len(self.relief.points), bool)
        wanted[chosen] = True
        rows = at_most(_SUBMAP_POINTS, np.flatnonzero(wanted[self.parent]))
        cloud = transform_points(T @ compose(self.T_level_map[:3, :3], np.zeros(3)), self.cloud.take(rows, 0))
        views = render_views(cloud, self.colors[rows], np.eye(4)) if colored and self.colors is not None else ()
        return Frame(cloud, views, np.zeros(3))
