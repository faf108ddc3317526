"""Overlap between views, estimated from a few thousand rays each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.datasets.synthetic.mesh import Hits
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.sensors import GRAZING, Camera
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import invert, transform_points

_WIDTH = 64
# A point is shared when the other view has one within this many metres.
_RADIUS = 0.05


@dataclass(frozen=True, eq=False)
class Glimpse:
    """A coarse view. `area` (H, W) is each pixel's share of the surface that the camera measures."""

    T_world_camera: np.ndarray
    K: np.ndarray
    hits: Hits
    area: np.ndarray

    @classmethod
    def take(cls, scene: Scene, T_world_camera: np.ndarray, camera: Camera) -> Glimpse:
        scale = _WIDTH / camera.width
        small = Camera(_WIDTH, max(round(camera.height * scale), 16), camera.intrinsics[0, 0] * scale)
        hits = scene.mesh.cast_camera(T_world_camera, small.intrinsics, small.shape)
        measured = camera.in_range(hits.distance) & (hits.incidence > max(GRAZING * camera.holes, 0.05))
        measured &= ~scene.solids.ghost[hits.solid]
        area = measured * hits.distance**2 / np.maximum(hits.incidence * np.linalg.norm(hits.rays, axis=0), 0.05)
        return cls(T_world_camera, small.intrinsics, hits, area / max(area.sum(), 1e-12))

    def share_in(self, other: Glimpse) -> float:
        """The share of this view's surface that the other sees too."""
        points = self.hits.points.reshape(3, -1).T
        local = transform_points(invert(other.T_world_camera), points)
        pixels, _ = project(local, other.K, other.area.shape)
        limit = np.array(other.area.shape[::-1]) - 1
        pitch = local[:, 2] / other.K[0, 0]
        beyond = np.maximum(
            abs(pixels[:, 0] - limit[0] / 2) - limit[0] / 2, abs(pixels[:, 1] - limit[1] / 2) - limit[1] / 2
        )
        near = np.flatnonzero((pitch > 0) & ((beyond - 0.5) * pitch < _RADIUS))
        columns, rows = np.clip(np.round(pixels[near]), 0, limit).astype(int).T
        offset = points[near].T - other.hits.points[:, rows, columns]
        on_plane = abs((offset * other.hits.normals[:, rows, columns]).sum(axis=0)) < _RADIUS
        close = np.linalg.norm(offset, axis=0) < _RADIUS + 3 * pitch[near]
        return float(self.area.ravel()[near] @ (on_plane & close & (other.area[rows, columns] > 0)))

    def overlap(self, other: Glimpse) -> float:
        """The smaller of the two views' shares."""
        share = self.share_in(other)
        return share and min(share, other.share_in(self))
