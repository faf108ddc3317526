"""A frame as oriented, coloured points, and the kernels that compare two of them under a pose."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from v3reg_ros.frame import UNSEEN
from v3reg_ros.geometry.neighbours import NearestField, nearest, nearest_field, slot_at
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.range_map import RangeMap, range_map, ranges_at
from v3reg_ros.geometry.se3 import compose
from v3reg_ros.geometry.vectors import Rows, Vector, add, at, cross, dot, move, put, rotate, rows_of, scale, sub
from v3reg_ros.geometry.voxels import EMPTY
from v3reg_ros.mapping.bend import is_depth_image, straightened
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.runtime.kernels import Doubles2, Floats, Floats2, Ints2, inlined, kernel

_NEIGHBOURS = 14
# In spacings: the least noise of a point, and how far it may lie from its partner.
_LEAST_NOISE, _REACH = 0.1, 2.0
# A depth camera's systematic error at 1 m, in metres. It grows with the square of range.
_DISTORTION = 0.003
_FACING = 0.6
# Of log brightness.
_INTENSITY_NOISE = 0.1
# Log RGB as luminance and two axes of chroma. The offset keeps noise in the dark from passing for colour.
_LOGARITHM = np.log(np.arange(256, dtype=np.float32) + 20)
_LUMINANCE_AND_CHROMA = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 0, -1], [0.5, -1, 0.5]], np.float32)
# A point lies in free space when the sensor saw this many spacings, and this share of the range, beyond it.
_FREE_SPACINGS, _FREE_SHARE = 3.0, 0.05

# What another frame says of a point. Among several frames, the highest counts.
UNKNOWN, VIOLATING, MATCHED = range(3)


class Surfels(NamedTuple):
    """points, normals: (N, 3) in the sensor's frame, `spacing` apart. noise: (N,) metres along the normal.
    colors: (N, 3) luminance and chroma; all zero where no camera saw the point. gradients: (N, 3) of luminance.
    free_space: about the sensor, in the axes of T_view_sensor. It is empty where the sensor's position is unknown.
    """

    points: Floats2
    normals: Floats2
    noise: Floats
    colors: Floats2
    gradients: Floats2
    spacing: float
    field: NearestField
    free_space: RangeMap
    T_view_sensor: Doubles2
    is_depth_image: bool

    @classmethod
    def of(cls, points: np.ndarray, colors: np.ndarray, origin: np.ndarray | None, bend: np.ndarray) -> Surfels:
        """points: (N, 3) evenly thinned, as an encoding's are. colors: (N, 3) RGB uint8."""
        points = np.array(points, np.float32)
        if (is_camera := is_depth_image(points, origin)) and bend.any():
            points = straightened(points, bend)
        centre = np.zeros(3) if origin is None else origin
        about = points - centre.astype(np.float32)
        distances, near = nearest(points, points, _NEIGHBOURS)
        spacing = max(float(np.median(distances[::8, min(4, len(points) - 1)])), 1e-4)
        normals, seen = plane_normals(about, near, _NEIGHBOURS), (colors != UNSEEN).any(axis=1)
        noise, tones, gradients = _fit(
            points, normals, _LOGARITHM[colors] @ _LUMINANCE_AND_CHROMA.T * seen[:, None], near
        )
        distortion = _DISTORTION * about[:, 2] ** 2 * is_camera
        noise = np.sqrt(noise**2 + (_LEAST_NOISE * spacing) ** 2 + distortion**2, dtype=np.float32)
        axes = np.eye(3) if is_camera else T_BODY_OPTICAL[:3, :3].T
        T_view_sensor = compose(axes, -axes @ centre)
        free_space = range_map(points, T_view_sensor).eroded()
        if origin is None:
            free_space.ranges[:] = np.inf
        field = nearest_field(points, spacing)
        return cls(points, normals, noise, tones, gradients, spacing, field, free_space, T_view_sensor, is_camera)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self, self.free_space.ranges) if isinstance(part, np.ndarray))


class Residuals(NamedTuple):
    """rows: (n, 14) the slopes in a twist of the source by each frame's own normals, the residual, and its weight.
    sources: (n,) each row's source point. A match has one row for distance, and may have one for intensity.
    moments: (4, 4) of the matched source points, weighted, in homogeneous coordinates.
    """

    rows: np.ndarray
    sources: np.ndarray
    moments: np.ndarray
    matches: int


@kernel
def _fit(points: Floats2, normals: Floats2, colors: Floats2, near: Ints2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each neighbourhood's RMS distance from its plane, its mean colour, and the slope of its luminance."""
    noise, tones = np.empty(len(points), np.float32), np.zeros((len(points), 3), np.float32)
    gradients, k = np.zeros((len(points), 3), np.float32), near.shape[1]
    for i in range(len(points)):
        normal, middle, tone, seen = at(normals, i), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), True
        for j in near[i]:
            middle, tone = add(middle, scale(at(points, j), 1 / k)), add(tone, scale(at(colors, j), 1 / k))
            seen &= colors[j, 0] > 0
        off = spread = 0.0
        slope = (0.0, 0.0, 0.0)
        for j in near[i]:
            offset = sub(at(points, j), middle)
            along = sub(offset, scale(normal, dot(offset, normal)))
            off, spread = off + dot(offset, normal) ** 2, spread + dot(along, along) / 2
            slope = add(slope, scale(along, colors[j, 0] - tone[0]))
        noise[i] = math.sqrt(off / k)
        if seen:
            slope = scale(slope, 1 / max(spread, 1e-12))
            put(gradients[i], slope)
            put(tones[i], (tone[0] + dot(slope, sub(at(points, i), middle)), tone[1], tone[2]))
    return noise, tones, gradients


@inlined
def _partner(T: Rows, source: Surfels, i: int, target: Surfels, reach: float) -> int:
    """The target's point that faces the same way within `reach` metres, or EMPTY."""
    p, normal = move(T, at(source.points, i)), rotate(T, at(source.normals, i))
    for probe in range(1 + 2 * int(reach / (_REACH * target.spacing) - 0.5)):
        beside = add(p, scale(normal, (probe + 1) // 2 * (1 - probe % 2 * 2) * _REACH * target.spacing))
        j = target.field[slot_at(target.field, target.spacing, beside)]
        if j != EMPTY:
            offset = sub(beside, at(target.points, j))
            if dot(offset, offset) < (_REACH * target.spacing) ** 2 and dot(normal, at(target.normals, j)) > _FACING:
                return j
    return EMPTY


@inlined
def _put_row(row: np.ndarray, p: Vector, own: Vector, other: Vector, residual: float, weight: float) -> None:
    """own, other: the residual's derivative in the point's position, as each frame gives it."""
    (row[0], row[1], row[2]), (row[3], row[4], row[5]) = own, cross(p, own)
    (row[6], row[7], row[8]), (row[9], row[10], row[11]) = other, cross(p, other)
    row[12], row[13] = residual, weight


@kernel
def residuals(T: Doubles2, source: Surfels, target: Surfels, stride: int, width: float, reach: float) -> Residuals:
    """Point-to-plane and intensity residuals at T_target_source, for every `stride`-th point of the source.

    width: of the robust kernel, in standard deviations. reach: how much further than usual partners are looked for.
    """
    forth, back, most = rows_of(T), rows_of(T.T), len(source.points) // stride + 1
    pairs, matches, exposure, lit = np.empty((most, 2), np.int64), 0, 0.0, 1e-9
    for k in range(0, len(source.points), stride):
        partner = _partner(forth, source, k, target, reach * _REACH * target.spacing)
        if partner != EMPTY:
            pairs[matches, 0], pairs[matches, 1] = k, partner
            matches += 1
            if source.colors[k, 0] * target.colors[partner, 0] > 0:
                exposure += target.colors[partner, 0] - source.colors[k, 0]
                lit += 1
    rows, sources, moments, used = np.empty((2 * matches, 14)), np.empty(2 * matches, np.int64), np.zeros((4, 4)), 0
    for match in range(matches):
        i, j = pairs[match, 0], pairs[match, 1]
        p, own, other = at(source.points, i), at(source.normals, i), rotate(back, at(target.normals, j))
        offset = rotate(back, sub(move(forth, p), at(target.points, j)))
        gap, variance = dot(add(own, other), offset) / 2, source.noise[i] ** 2 + target.noise[j] ** 2
        near, point = 1 / (1 + gap**2 / (variance * width**2)), (p[0], p[1], p[2], np.float32(1))
        _put_row(rows[used], p, own, other, gap, near**2 / variance)
        for a in range(4):
            for b in range(4):
                moments[a, b] += rows[used, 13] * point[a] * point[b]
        sources[used] = i
        used += 1
        if source.colors[i, 0] * target.colors[j, 0] > 0:
            ours, theirs = at(source.gradients, i), rotate(back, at(target.gradients, j))
            change = dot(add(ours, theirs), offset) / 2 + target.colors[j, 0] - source.colors[i, 0] - exposure / lit
            # A slope is only as well placed as its point.
            scatter = _INTENSITY_NOISE**2 + variance * (dot(ours, ours) + dot(theirs, theirs)) / 2
            _put_row(rows[used], p, ours, theirs, change, near / (1 + change**2 / (scatter * width**2)) ** 2 / scatter)
            sources[used] = i
            used += 1
    return Residuals(rows[:used], sources[:used], moments, matches)


@kernel
def compare(T: Doubles2, source: Surfels, target: Surfels, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """What the target says of every `stride`-th point (n,), and the colours (m, 6) of the matches that both saw."""
    rows, view, count = rows_of(T), rows_of(target.T_view_sensor), 0
    verdicts = np.zeros((len(source.points) + stride - 1) // stride, np.uint8)
    colors = np.empty((len(verdicts), 6), np.float32)
    for k in range(len(verdicts)):
        i = k * stride
        p, j = move(rows, at(source.points, i)), _partner(rows, source, i, target, _REACH * target.spacing)
        distance, seen = ranges_at(target.free_space, move(view, p))
        if j != EMPTY:
            verdicts[k] = MATCHED
            put(colors[count], at(source.colors, i))
            put(colors[count, 3:], at(target.colors, j))
            count += source.colors[i, 0] * target.colors[j, 0] > 0
        elif distance * (1 + _FREE_SHARE) + _FREE_SPACINGS * target.spacing < seen < np.inf:
            verdicts[k] = VIOLATING
    return verdicts, colors[:count]


@kernel
def in_view(points: Floats2, viewer: Surfels, tolerance: float) -> np.ndarray:
    """Which points (N, 3), in the viewer's frame, lie within a share of the range that it saw in their direction."""
    view, near = rows_of(viewer.T_view_sensor), np.empty(len(points), np.bool_)
    for i in range(len(points)):
        distance, seen = ranges_at(viewer.free_space, move(view, at(points, i)))
        near[i] = abs(seen - distance) < tolerance * distance
    return near
