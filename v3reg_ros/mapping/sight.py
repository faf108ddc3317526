"""What a map's keyframes say of any points: who saw them, who saw through them, and in what colour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from v3reg_ros.frame import UNSEEN, Frame, View
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.range_map import RangeMap, range_map, ranges_at
from v3reg_ros.geometry.se3 import compose, invert, transform_points
from v3reg_ros.geometry.vectors import at, move, rows_of
from v3reg_ros.mapping.bend import is_depth_image, straightened
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.runtime.kernels import Doubles2, Floats2, kernel

# A point is on the surface that a sensor saw within this share of its range and so many voxels, and in free space
# from twice that.
_SHARE, _VOXELS = 0.03, 1.5
_BLOCK = 2048
# A colour counts for little unless no other is better: at the image's edge, and as a cosine to the surface.
_EDGE, _GRAZING = 0.1, 0.1
UNSEEN_THERE, SEEN_THROUGH, ON_SURFACE, HIDDEN = range(4)


@dataclass(frozen=True, eq=False)
class Shot:
    """A keyframe's whole frame, with its camera's bend taken out. T_view_sensor: to axes with z ahead and y down."""

    frame: Frame
    T_view_sensor: np.ndarray
    is_depth_image: bool

    @classmethod
    def of(cls, keyframe: Keyframe, images: bool = True) -> Shot:
        frame = (keyframe.frame if images else replace(keyframe.frame, views=())).unpack()
        if (is_camera := is_depth_image(frame.points, frame.origin)) and keyframe.bend.any():
            frame = replace(frame, points=straightened(frame.points, keyframe.bend))
        axes = np.eye(3) if is_camera else T_BODY_OPTICAL[:3, :3].T
        centre = np.median(frame.points, axis=0) if frame.origin is None else frame.origin
        return cls(frame, compose(axes, -axes @ centre), is_camera)

    @property
    def centre(self) -> np.ndarray:
        """(3,) the sensor, or for want of that the middle of the points."""
        return invert(self.T_view_sensor)[:3, 3]

    def ranges(self) -> RangeMap:
        return range_map(self.frame.points, self.T_view_sensor)


class Testimony(NamedTuple):
    """kept: (N,) more keyframes saw the point than saw through it. colors: (N, 3) RGB, or None with no camera."""

    kept: np.ndarray
    colors: np.ndarray | None


def consult(
    keyframes: Sequence[Keyframe], origin: np.ndarray, points: np.ndarray, normals: np.ndarray, voxel: float
) -> Testimony:
    """points, normals: (N, 3) float32 about an `origin` (3,) of the map, in an order that keeps near ones together."""
    starts = np.arange(0, len(points), _BLOCK)
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    votes, paint = np.zeros((2, len(points)), np.int32), np.zeros((len(points), 4))
    for keyframe in keyframes:
        shot, pose = Shot.of(keyframe), keyframe.pose.copy()
        pose[:3, 3] -= origin
        frame, centre = shot.frame, transform_points(pose, shot.centre)
        reach = 1.1 * np.linalg.norm(frame.points[::8] - shot.centre, axis=1).max() + 2 * voxel
        near = np.linalg.norm(np.clip(centre, low, high) - centre, axis=1) < reach
        rows = np.flatnonzero(np.repeat(near, _BLOCK)[: len(points)])
        local, said = transform_points(invert(pose), points.take(rows, 0)), np.full(len(rows), UNSEEN_THERE)
        if frame.origin is not None:
            ranges = shot.ranges()
            said = _look(local, shot.T_view_sensor, ranges, ranges.eroded(), _VOXELS * voxel)
            votes[0, rows[said == ON_SURFACE]] += 1
            votes[1, rows[said == SEEN_THROUGH]] += 1
        # A depth camera that has no depth there may be looking at a window or a black screen.
        visible = np.flatnonzero((said == ON_SURFACE) | (said == UNSEEN_THERE))
        rows, local, trust = rows[visible], local[visible], np.where(said[visible] == ON_SURFACE, 1, 1e-6)
        for view in frame.views:
            inside, colors, weights = _photographed(view, local, normals.take(rows, 0) @ pose[:3, :3])
            paint[rows[inside]] += np.column_stack([colors, np.ones(len(colors))]) * (weights * trust[inside])[:, None]
        if frame.colors is not None and not frame.views:
            gaps, closest = KDTree(frame.points).query(local, distance_upper_bound=_VOXELS * voxel, workers=-1)
            inside = np.isfinite(gaps)
            paint[rows[inside]] += np.column_stack([frame.colors[closest[inside]], np.ones(inside.sum())])
    painted, colors = paint[:, 3] > 0, np.full(points.shape, UNSEEN, np.uint8)
    colors[painted] = (paint[painted, :3] / paint[painted, 3:]).round()
    return Testimony(votes[1] < np.maximum(votes[0], 1), colors if painted.any() else None)


@kernel
def _look(points: Floats2, T_view_sensor: Doubles2, ranges: RangeMap, eroded: RangeMap, least: float) -> np.ndarray:
    """What a sensor says of each point (N, 3). least: the tolerance in metres at no range."""
    T, said = rows_of(T_view_sensor), np.empty(len(points), np.int64)
    for i in range(len(points)):
        p = move(T, at(points, i))
        distance, seen = ranges_at(ranges, p)
        tolerance = least + _SHARE * distance
        if seen == np.inf:
            said[i] = UNSEEN_THERE
        elif distance + 2 * tolerance < ranges_at(eroded, p)[1]:
            said[i] = SEEN_THROUGH
        elif abs(distance - seen) < tolerance:
            said[i] = ON_SURFACE
        else:
            said[i] = HIDDEN if distance > seen else UNSEEN_THERE
    return said


def _photographed(view: View, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows (n,) of the points (N, 3) that fall in an image, their colours (n, 3), and their weights (n,)."""
    rays = transform_points(view.T_camera_sensor, points)
    pixels, inside = project(rays, view.intrinsics, view.image.shape)
    inside = np.flatnonzero(inside)
    pixels, rays, size = pixels[inside], rays[inside], np.array(view.image.shape[1::-1])
    distances = np.linalg.norm(rays, axis=1)
    cosines = -(rays * (normals[inside] @ view.T_camera_sensor[:3, :3].T)).sum(axis=1) / distances
    margins = (np.minimum(pixels + 1, size - pixels) / size).min(axis=1)
    # The square lets the sharpest few views decide, and still blends their exposures.
    weights = (np.maximum(cosines, _GRAZING) * np.minimum(margins / _EDGE, 1) / distances**2) ** 2
    columns, rows = (pixels + 0.499).astype(np.intp).T
    return inside, cv2.blur(view.image, (3, 3))[rows, columns], weights
