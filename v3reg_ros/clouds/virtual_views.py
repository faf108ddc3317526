"""A cloud's colours as images, so that it is matched like a camera's frame."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from v3reg_ros.config import SurfaceConfig
from v3reg_ros.frame import UNSEEN, Frame, View
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.frustum import find_camera, image_axes
from v3reg_ros.geometry.ground import principal_axes
from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.rendering import in_sight, splat
from v3reg_ros.geometry.se3 import compose, motion_of
from v3reg_ros.geometry.voxels import downsample, fit_voxel, group, pool
from v3reg_ros.geometry.working_frame import at_most, centre_and_range

_MOST_POINTS, _FEWEST_POINTS = 300_000, 300
_SURFACE_POINTS = 3000
_PIXELS_PER_POINT, _FEWEST_PIXELS, _MOST_PIXELS = 3, 20_000, 110_000
_WIDEST_VIEW, _STEEPEST = math.radians(110), math.radians(55)
# A ramp's colour leaves less than this share of the variance of some coordinate unexplained.
_RAMP = 0.03
# How well a cloud must fill a camera's image for that camera to be taken as its sensor.
_LEAST_FILLING = 0.55


def with_virtual_views(frame: Frame, config: SurfaceConfig) -> Frame:
    """A coloured cloud with images from its origin, or from where it was most likely seen. Any other frame as it is."""
    if frame.colors is None or frame.views or len(frame.points) < _FEWEST_POINTS:
        return frame
    points, colors = at_most(_MOST_POINTS, frame.points), at_most(_MOST_POINTS, frame.colors)
    if not shows_appearance(points, colors):
        return frame
    centre, furthest = centre_and_range(frame, points, config)
    origin = frame.origin
    if origin is None and config.match_ground:
        # Many files are still in their camera's frame, so 0 is tried too.
        offsets = (points - centre).astype(np.float32)
        camera, filling = find_camera(offsets[np.linalg.norm(offsets, axis=1) <= furthest], -centre)
        # Images from a rougher guess cost more poses than they gain.
        if filling < _LEAST_FILLING:
            return frame
        origin = centre = centre + camera
    ranges = np.linalg.norm(cloud := (points - centre).astype(np.float32), axis=1)
    if (near := (ranges > 1e-3) & (ranges < furthest)).sum() < _FEWEST_POINTS:
        return frame
    cloud, colors = cloud[near], colors[near]
    R = upright_axes(cloud)
    views = render_views(cloud @ R.T.astype(np.float32), colors, compose(R, -R @ centre))
    return replace(frame, views=views, origin=origin)


def share_in_sight(points: np.ndarray, origin: np.ndarray) -> float:
    """How much of a cloud's (N, 3) surface one place (3,) sees: nearly all of a scan, and little of a map."""
    surface, spacing = _surface((at_most(_MOST_POINTS, points) - origin).astype(np.float32))
    return float(in_sight(surface, surface, spacing).mean())


def is_colored(colors: np.ndarray) -> np.ndarray:
    """(N,) false for the black or grey that stands in where no camera saw a point."""
    red, green, blue = colors.T
    return (red != green) | (red != blue) | ((red != 0) & (red != UNSEEN))


def shows_appearance(points: np.ndarray, colors: np.ndarray) -> bool:
    """False for one colour, and for a ramp along an axis or over range: viewers paint those, and they move with it."""
    points, colors = at_most(5000, points), at_most(5000, colors)
    points, colors = points[known := is_colored(colors)].astype(np.float64), colors[known]
    if len(points) < _FEWEST_POINTS // 3:
        return False
    offsets = points - np.median(points, axis=0)
    # Every axis, and the squared range from any place, is a linear function of these.
    coordinates = np.column_stack([offsets, np.square(offsets).sum(axis=1)])
    shades, shade = group(colors.astype(np.int64) // 8 @ np.array([1 << 10, 1 << 5, 1]))
    if len(shades) < 3:
        return False
    within = coordinates - pool(coordinates, shade, len(shades))[shade]
    total = np.cov(coordinates.T)
    # The floor keeps the thickness of a flat cloud from counting as a coordinate.
    floor = np.diag(1e-4 * np.array([*[np.trace(total[:3, :3])] * 3, total[3, 3]]) + 1e-12)
    unexplained = within.T @ within / max(len(within) - len(shades), 1)
    return bool(eigh(unexplained + floor, total + floor, eigvals_only=True)[0] > _RAMP)


def upright_axes(cloud: np.ndarray) -> np.ndarray:
    """A rotation (3, 3) into the axes of a camera at the origin that looks at a cloud (N, 3), most likely upright."""
    points = _surface(cloud)[0]
    normals = plane_normals(points, nearest(points, points, 10).indices, 10)
    if (R := image_axes(at_most(8000, cloud))) is None:
        R = principal_axes(at_most(20_000, cloud))
    # Floors and tables are seen more often than ceilings, and face up, against y.
    return R * [[-1], [-1], [1]] if ((normals @ R[1]) ** 3).sum() > 0 else R


def render_views(cloud: np.ndarray, colors: np.ndarray, T_camera_sensor: np.ndarray) -> tuple[View, ...]:
    """As few images as show a coloured cloud (N, 3), which is in a camera's frame, turning about its y axis."""
    shown = in_sight(cloud, *_surface(cloud)) & is_colored(colors)
    if shown.sum() < _FEWEST_POINTS:
        return ()
    cloud, colors = cloud[shown], colors[shown]
    azimuth = np.arctan2(cloud[:, 0], cloud[:, 2])
    left, right = np.quantile(at_most(5000, azimuth), [0.002, 0.998])
    edges = np.linspace(left, right, math.ceil((right - left) / _WIDEST_VIEW) + 1)
    views = []
    for start, end in zip(edges, edges[1:], strict=False):
        if (part := (azimuth >= start) & (azimuth <= end)).sum() >= max(_FEWEST_POINTS, len(cloud) / 20):
            turn = motion_of(np.array([0, 0, 0, 0, -(start + end) / 2, 0]))
            views.append(_view(cloud[part] @ turn[:3, :3].T.astype(np.float32), colors[part], turn @ T_camera_sensor))
    return tuple(views)


def _view(cloud: np.ndarray, colors: np.ndarray, T_camera_sensor: np.ndarray) -> View:
    sample = at_most(5000, cloud)
    low, high = np.quantile(sample[:, :2] / np.maximum(sample[:, 2:], 1e-6), [0.002, 0.998], axis=0)
    # The optical axis must lie within the image.
    low, high = low.clip(-math.tan(_STEEPEST), -0.1), high.clip(0.1, math.tan(_STEEPEST))
    focal = math.sqrt(np.clip(_PIXELS_PER_POINT * len(cloud), _FEWEST_PIXELS, _MOST_PIXELS) / (high - low).prod())
    width, height = np.ceil(focal * (high - low)).astype(int).tolist()
    K = np.array([[focal, 0, -focal * low[0]], [0, focal, -focal * low[1]], [0, 0, 1]])
    pixels, inside = project(cloud, K, (height, width))
    return View(splat(pixels[inside], colors[inside], (height, width)), K, T_camera_sensor)


def _surface(cloud: np.ndarray) -> tuple[np.ndarray, float]:
    """A few thousand evenly spread points, and their spacing."""
    sample = at_most(30_000, cloud)
    size = float(np.median(np.linalg.norm(at_most(500, sample), axis=1)))
    spacing = fit_voxel(sample, size / 30, _SURFACE_POINTS, 4 * _SURFACE_POINTS)
    return downsample(sample, spacing)[0], spacing
