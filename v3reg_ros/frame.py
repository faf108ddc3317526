"""What a sensor saw at one moment: points, and any number of images of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from v3reg_ros.geometry.camera import as_intrinsics, project, unproject
from v3reg_ros.geometry.se3 import as_rigid, transform_points

MAX_POINTS = 50_000_000
MAX_PIXELS = 100_000_000
MAX_VIEWS = 64
# The grey of a point that no camera saw.
UNSEEN = 160
# More depth pixels than this fall into the same voxels, and only cost time.
_DEPTH_SAMPLES = 22_000
# The median distance from the sensor, in metres. Outside these, the unit is wrong.
_PLAUSIBLE_DEPTH = (0.03, 100.0)
_PLAUSIBLE_RANGE = 250.0
# A map may reach this far, if it has at least that distance squared in points.
_PLAUSIBLE_MAP_RANGE = 750.0


@dataclass(frozen=True, eq=False)
class View:
    """An undistorted image of a frame's points.

    image: (H, W, 3) RGB or (H, W) grey uint8; kept as RGB.
    intrinsics: (3, 3) pinhole matrix.
    T_camera_sensor: (4, 4) from the points' frame to this camera's optical frame.
    """

    image: np.ndarray
    intrinsics: np.ndarray
    T_camera_sensor: np.ndarray = field(default_factory=lambda: np.eye(4))

    def __post_init__(self) -> None:
        image = np.asarray(self.image)
        if image.dtype != np.uint8:
            raise ValueError(f"the colour image is {image.dtype}: give uint8, 0 to 255")
        if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,)) or min(image.shape[:2]) < 16:
            raise ValueError(f"the colour image has shape {image.shape}: give (H, W, 3) RGB or (H, W) grey")
        _refuse_above(MAX_PIXELS, image.shape[0] * image.shape[1], "colour pixels")
        if image.shape[2:] != (3,):
            image = np.repeat(np.atleast_3d(image), 3, axis=2)
        K = as_intrinsics(self.intrinsics, image.shape, "the colour camera's matrix")
        object.__setattr__(self, "image", image)
        object.__setattr__(self, "intrinsics", K)
        object.__setattr__(self, "T_camera_sensor", as_rigid(self.T_camera_sensor, "the camera's extrinsic"))


@dataclass(frozen=True, eq=False)
class Frame:
    """Points, the images that show them, and where they were seen from.

    points: (N, 3) metres; further columns are dropped, and so are rows that are all zero or not finite.
    origin: (3,) the sensor's position among the points. Without it, free space serves only against symmetric aliases.
    semantics: (N, C) frozen features of the points, for a network that was trained on them.
    colors: (N, 3) RGB as `as_colors` takes them; kept as uint8. They stand in for images where there are no views.
    """

    points: np.ndarray
    views: tuple[View, ...] = ()
    origin: np.ndarray | None = None
    semantics: np.ndarray | None = None
    colors: np.ndarray | None = None

    def __post_init__(self) -> None:
        points = np.asarray(self.points)
        if points.ndim != 2 or points.shape[1] < 3 or points.shape[0] in (3, 4) and points.shape[1] > 16:
            raise ValueError(f"the points have shape {points.shape}: give (N, 3), one point a row")
        if points.dtype.kind != "f":
            raise ValueError(f"the points are {points.dtype}: give floats, in metres")
        _refuse_above(MAX_POINTS, len(points), "points")
        _refuse_above(MAX_VIEWS, len(self.views), "views")
        # float64 stays, because georeferenced coordinates need it.
        points = np.ascontiguousarray(points[:, :3], dtype=np.promote_types(points.dtype, np.float32))
        semantics = None if self.semantics is None else np.asarray(self.semantics, dtype=np.float32)
        if semantics is not None and (semantics.shape[:-1] != (len(points),) or not np.isfinite(semantics).all()):
            raise ValueError(f"the semantics have shape {semantics.shape}: give one finite row for each point")
        # Open3D gives an empty array for a cloud without colours.
        colors = None if self.colors is None or not np.size(self.colors) else as_colors(self.colors)
        if colors is not None and len(colors) != len(points):
            raise ValueError(f"there are {len(colors):,} colours for {len(points):,} points: give one for each")
        # Drivers report a ray with no return as zeros, also among georeferenced points.
        if not (np.isfinite(points).all() and points[:, 2].all()):
            x, y, z = points.T
            real = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0) | (z != 0)))
            points, semantics = points.take(real, 0), None if semantics is None else semantics[real]
            colors = None if colors is None else colors.take(real, 0)
        origin = None if self.origin is None else np.asarray(self.origin, dtype=np.float64)
        if origin is not None and (origin.shape != (3,) or not np.isfinite(origin).all()):
            raise ValueError(f"the origin is {self.origin}: give the sensor's x, y and z")
        _check_metres(points, origin)
        object.__setattr__(self, "points", points)
        object.__setattr__(self, "views", tuple(self.views))
        object.__setattr__(self, "origin", origin)
        object.__setattr__(self, "semantics", semantics)
        object.__setattr__(self, "colors", colors)

    @classmethod
    def from_rgbd(
        cls,
        color: np.ndarray,
        depth: np.ndarray,
        intrinsics: ArrayLike,
        color_intrinsics: ArrayLike | None = None,
        T_color_depth: ArrayLike | None = None,
    ) -> Frame:
        """A depth camera's frame, with its points in the depth camera's optical frame.

        color: (H, W, 3) RGB or (H, W) grey uint8.
        depth: (H, W) float metres or uint16 millimetres; 0, 65535, NaN and infinity are holes.
        intrinsics: (3, 3) of the depth image, and of the colour image unless it has its own.
        T_color_depth: (4, 4) between the two cameras, when they are apart.
        """
        depth = np.asarray(depth)
        if depth.ndim != 2:
            raise ValueError(f"depth has shape {depth.shape}: give one channel, (H, W)")
        if depth.dtype.kind != "f" and (depth.dtype.kind, depth.dtype.itemsize) != ("u", 2):
            raise ValueError(f"depth is {depth.dtype}: give float metres or uint16 millimetres")
        _refuse_above(MAX_PIXELS, depth.size, "depth pixels")
        K = as_intrinsics(intrinsics, depth.shape, "the depth camera's matrix")
        view = View(
            color,
            K if color_intrinsics is None else np.asarray(color_intrinsics),
            np.eye(4) if T_color_depth is None else np.asarray(T_color_depth),
        )
        if color_intrinsics is None and view.image.shape[:2] != depth.shape:
            raise ValueError(
                f"colour is {view.image.shape[1]}x{view.image.shape[0]} but depth is "
                f"{depth.shape[1]}x{depth.shape[0]}: give the colour camera's own intrinsics"
            )
        points = unproject(depth, K, stride=math.ceil(math.sqrt(depth.size / _DEPTH_SAMPLES)))
        if len(points):
            median = float(np.median(_sample(points)[:, 2]))
            if not _PLAUSIBLE_DEPTH[0] <= median <= _PLAUSIBLE_DEPTH[1]:
                raise ValueError(f"the median depth is {median:g} m: give float metres or uint16 millimetres")
        return cls(points, (view,), np.zeros(3))

    @classmethod
    def from_lidar(
        cls, color: np.ndarray, points: np.ndarray, intrinsics: ArrayLike, T_camera_lidar: ArrayLike
    ) -> Frame:
        """A whole scan (N, 3) in the LiDAR's frame, and one camera's image of part of it."""
        return cls(points, (View(color, np.asarray(intrinsics), np.asarray(T_camera_lidar)),), np.zeros(3))

    @classmethod
    def from_points(
        cls,
        points: np.ndarray,
        origin: ArrayLike | None = None,
        semantics: np.ndarray | None = None,
        colors: np.ndarray | None = None,
    ) -> Frame:
        """A cloud (N, 3) with no camera: a scan, a fused fragment or a whole map."""
        return cls(points, (), None if origin is None else np.asarray(origin), semantics, colors)


def as_colors(values: ArrayLike) -> np.ndarray:
    """(N, 3) uint8 from RGB or RGBA rows that run to 1 (floats only), to 255 or to 65535. NaN is black."""
    colors = np.asarray(values)
    if colors.ndim != 2 or colors.shape[1] not in (3, 4) or colors.dtype.kind not in "uif":
        raise ValueError(f"the colours are {colors.dtype} of shape {colors.shape}: give (N, 3) RGB, one point a row")
    colors = colors[:, :3]
    if colors.dtype == np.uint8:
        return np.ascontiguousarray(colors)
    floats, colors = colors.dtype.kind == "f", np.nan_to_num(colors.astype(np.float32), copy=False)
    low, high = colors.min(initial=0), colors.max(initial=0)
    # Interpolation overshoots a little.
    if low < -0.1 or high > 65535:
        raise ValueError(f"the colours run from {low:g} to {high:g}: give 0 to 1, 0 to 255 or 0 to 65535")
    colors *= 255 if floats and high < 1.5 else 1 if high < 256 else 1 / 257
    return np.ascontiguousarray(colors.round().clip(0, 255), np.uint8)


def colors_of(points: np.ndarray, views: tuple[View, ...]) -> np.ndarray:
    """(N, 3) RGB of points (N, 3), each from the first view that it falls in."""
    colors = np.full((len(points), 3), UNSEEN, dtype=np.uint8)
    for view in reversed(views):
        pixels, inside = project(transform_points(view.T_camera_sensor, points), view.intrinsics, view.image.shape)
        columns, rows = (pixels[inside] + 0.499).astype(np.intp).T
        colors[inside] = view.image[rows, columns]
    return colors


def _sample(points: np.ndarray) -> np.ndarray:
    return points[:: len(points) // 512 + 1]


def _check_metres(points: np.ndarray, origin: np.ndarray | None) -> None:
    if not len(points):
        return
    sample = _sample(points)
    centre = np.median(sample, axis=0) if origin is None else origin
    median_range = float(np.median(np.linalg.norm(sample - centre, axis=1)))
    if median_range > min(max(math.sqrt(len(points)), _PLAUSIBLE_RANGE), _PLAUSIBLE_MAP_RANGE):
        what = "their centre" if origin is None else "the sensor"
        raise ValueError(f"half of the points lie over {median_range:.0f} m from {what}: give them in metres")


def _refuse_above(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"{count:,} {what} is above the limit of {limit:,}: give fewer")
