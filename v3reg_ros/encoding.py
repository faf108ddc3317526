"""All the work that one frame needs, done once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from v3reg_ros.clouds.cloud_map import CloudMap
from v3reg_ros.frame import Frame, colors_of
from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.geometry.voxels import downsample
from v3reg_ros.geometry.working_frame import Geometry, at_most
from v3reg_ros.model.network import Features, V3Reg
from v3reg_ros.pose.pair import Places
from v3reg_ros.pose.scene import Scene
from v3reg_ros.runtime.device import leaves

_COLORED_POINTS = 150_000


@dataclass(frozen=True, eq=False)
class Encoding:
    """A frame, ready to be registered any number of times by the registrar that encoded it.

    points: (N, 3) metres in the sensor's frame, thinned to an even spacing. colors: (N, 3) RGB uint8.
    descriptor: a unit vector, alike for frames that show the same place.
    features, scene, places: None for a frame with too few points. cloud_map: only for a cloud as large as a map.
    small_map: the frame itself, if it is nearly that large.
    """

    points: np.ndarray
    colors: np.ndarray
    descriptor: np.ndarray
    T_working_sensor: np.ndarray
    network: V3Reg
    features: Features | None = None
    scene: Scene | None = None
    places: Places | None = None
    cloud_map: CloudMap | None = None
    small_map: Frame | None = None

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        arrays = (leaf for _, leaf in leaves(self) if isinstance(leaf, np.ndarray | Tensor))
        return sum({id(array): array.nbytes for array in arrays}.values())


def colored_points(frame: Frame, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The dense surface in the sensor's frame (N, 3), and its colours (N, 3)."""
    points = transform_points(invert(geometry.T_working_sensor), geometry.surface.dense.astype(frame.points.dtype))
    if frame.views or frame.colors is None:
        return points, colors_of(points, frame.views)
    given = transform_points(geometry.T_working_sensor, at_most(_COLORED_POINTS, frame.points).astype(np.float64))
    rows = np.hstack([given, at_most(_COLORED_POINTS, frame.colors)]).astype(np.float32)
    means = downsample(rows, geometry.surface.voxel / 2)[0]
    return points, means[nearest(geometry.surface.dense, means, 1).indices[:, 0], 3:].round().astype(np.uint8)
