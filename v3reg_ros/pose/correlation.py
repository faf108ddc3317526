"""Patch correlation (NCC) over the overlap, at the images' own resolution and at half of it.

Handles, print and grain tell a thing from another of its kind. A straight edge agrees wherever the shapes do, so each
patch's weak direction is correlated apart from its strong one. Colour sits some pixels off depth, so each patch is
looked for nearby; it is then also read at the shift that the other patches agree on, where chance does not help it.

Patches lie on the pixel grid of the image that sees the overlap more coarsely, and the other image is warped onto it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from v3reg_ros.geometry.projection import locate, projected
from v3reg_ros.geometry.range_map import ranges_at
from v3reg_ros.geometry.vectors import (
    Rows,
    Vector,
    add,
    at,
    clamp,
    cross,
    dot,
    move,
    norm,
    rotate,
    rows_of,
    scale,
    sub,
    unit,
    vector,
)
from v3reg_ros.pose.contact import Contacts
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Layer
from v3reg_ros.pose.shading import Picture
from v3reg_ros.pose.table import columns, squash
from v3reg_ros.runtime.kernels import Doubles2, Floats, Floats2, Floats3, Ints, inlined, kernel

# Slopes' strengths: the warped patch's weak and strong direction, and the same two in the other image.
# Correlations: the peak over all shifts, of both directions together and of the worse one; with no shift; the mean
# square over all shifts; and each direction's at the agreed shift. shift: the peak's. strays: from the agreed one.
# rough: how far the corners are off the surfaces seen. parallax: between the two rays. stretch: of the warp.
PATCH = columns(
    "octave weak strong other_weak other_strong peak peak_both_ways unshifted repeats agreed_weak agreed_strong "
    "shift strays agreed_shift rough parallax stretch bend"
)
_PATCHES, _OCTAVES = 24, 2
MOST_PATCHES = _OCTAVES * _PATCHES
# A patch has `_SIDE` slopes a side, and is looked for `_SEARCH` pixels each way.
_SIDE, _SEARCH = 10, 4
_WIDE, _SHIFTS = _SIDE + 2 * _SEARCH, 2 * _SEARCH + 1
# With both patches on rows of one length, a shift is an offset, and a window one run of samples.
_RUN = 192
_APART, _NEARBY = 0.8 * _SIDE, 5.0 * _SIDE  # pixels
_GRAZING = 0.15  # cosine
_RANGE_NOISE = 0.02  # of the range
# Slopes of log brightness over one pixel: this faint is noise, and this much is usual.
_FAINT, _USUAL = 0.0015, 0.01
# The share of an edge's energy that sampling spills along it.
_SPILL = 0.03


class _View(NamedTuple):
    """A picture, with its matrix (3, 4) and its camera's pose (4, 4) for the source's points."""

    picture: Picture
    matrix: Doubles2
    T_camera_source: Doubles2


def patch_rows(T: np.ndarray, pair: Pair, found: Contacts) -> tuple[np.ndarray, np.ndarray]:
    """(H, n) `PATCH` for poses (H, 4, 4) and their dense contacts, and each row's weight."""
    a, b = pair.source.dense, pair.target.dense
    table, weights = np.zeros((len(T), MOST_PATCHES), PATCH), np.zeros((len(T), MOST_PATCHES), np.float32)
    for h, pose in enumerate(T):
        ours, theirs = (points[h, : np.count_nonzero(found.area[h])] for points in (found.source, found.target))
        own, other = _best_picture(pair.source.pictures, a, ours), _best_picture(pair.target.pictures, b, theirs)
        views = (
            _View(own, own.camera.matrix, own.camera.T_camera_points),
            _View(other, other.camera.matrix @ pose, other.camera.T_camera_points @ pose),
        )
        busy, swapped = _busy(*views, a, b, ours, theirs)
        rows = _patches(*(views[::-1] if swapped else views), a, ours, busy, pair.voxel)
        table[h, : len(rows)], weights[h, : len(rows)] = rows, 1
    return table, weights


def _best_picture(pictures: tuple[Picture, ...], layer: Layer, points: np.ndarray) -> Picture:
    if len(pictures) == 1:
        return pictures[0]
    return max(pictures, key=lambda it: projected(it.camera, layer.points.take(points, 0)).centrality.sum())


@kernel
def _busy(own: _View, other: _View, a: Layer, b: Layer, ours: Ints, theirs: Ints) -> tuple[np.ndarray, bool]:
    """How much either image shows at each contact, or 0. Also whether the target's pixels are the larger there."""
    busy, finer = np.zeros(len(ours), np.float32), 0
    for k in range(len(ours)):
        i, j = ours[k], theirs[k]
        here, there, p, normal = a.shades[i], b.shades[j], at(a.points, i), at(a.normals, i)
        (first, size), (second, other_size) = _footprint(own, p, normal), _footprint(other, p, normal)
        if min(here.centrality, there.centrality) > 0 and min(first, second) > _GRAZING:
            slopes = norm(vector(here.gradient)) + norm(vector(there.gradient))
            busy[k] = (abs(here.intensity) + abs(there.intensity) + slopes * b.spacing + 1e-3) / (
                0.3 + max(a.bend[i], b.bend[j])
            )
            finer += 1 if size < other_size else -1
    return busy, finer > 0


@inlined
def _footprint(view: _View, p: Vector, normal: Vector) -> tuple[float, float]:
    """The cosine of incidence at a point, and the area of a pixel there."""
    pose, (across, _, ahead) = rows_of(view.T_camera_source), rows_of(view.matrix)
    ray, focal = move(pose, p), norm(cross(across, ahead)) * view.picture.levels[0, 2] / 2
    cosine = -dot(unit(ray), rotate(pose, normal))
    return cosine, dot(ray, ray) / focal**2 / max(cosine, 1e-3)


@inlined
def _pixel(view: _View, matrix: Rows, p: Vector, level: int) -> tuple[float, float]:
    x, y, _ = locate(matrix, p)
    return (x + 1) / 2 * view.picture.levels[level, 2] - 0.5, (y + 1) / 2 * view.picture.levels[level, 1] - 0.5


@inlined
def _inside(view: _View, u: float, v: float, level: int, margin: float) -> bool:
    _, height, width = at(view.picture.levels, level)
    return margin <= u <= width - 1 - margin and margin <= v <= height - 1 - margin


@kernel
def _patches(grid: _View, warped: _View, layer: Layer, points: Ints, busy: Floats, voxel: float) -> np.ndarray:
    """(n,) `PATCH` at the busiest points that lie apart in the image."""
    table, used = np.zeros(MOST_PATCHES, PATCH), 0
    pixels, left, places = np.empty((2, len(points)), np.float32), np.empty_like(busy), np.empty((_PATCHES, 2))
    ours, theirs = np.empty((_SIDE + 1, _SIDE + 1), np.float32), np.empty((_WIDE + 1, _WIDE + 1), np.float32)
    slopes, boxes = np.zeros((2, 2, _WIDE * (_WIDE + 2)), np.float32), np.empty((_SHIFTS, _WIDE), np.float32)
    # For each patch and shift: the correlation along the weak direction, the strong, and both; then two energies.
    surfaces, votes = np.empty((_PATCHES, 5, _SHIFTS**2), np.float32), np.empty(_SHIFTS**2, np.float32)
    first, second = rows_of(grid.matrix), rows_of(warped.matrix)
    for octave in range(_OCTAVES):
        for k in range(len(points)):
            p = at(layer.points, points[k])
            pixels[0, k], pixels[1, k] = u, v = _pixel(grid, first, p, octave)
            x, y = _pixel(warped, second, p, octave)
            left[k] = busy[k] * (_inside(grid, u, v, octave, _SIDE / 2) and _inside(warped, x, y, octave, _SIDE / 2))
        count = 0
        for _ in range(min(_PATCHES, len(points))):
            best = left.argmax()
            if left[best] <= 0:
                break
            for k in range(len(points)):
                left[k] *= (pixels[0, k] - pixels[0, best]) ** 2 + (pixels[1, k] - pixels[1, best]) ** 2 > _APART**2
            row, i = table[used + count], points[best]
            row.octave, row.bend = octave, layer.bend[i]
            places[count, 0], places[count, 1] = pixels[0, best], pixels[1, best]
            _cut(grid, warped, at(layer.points, i), at(layer.normals, i), octave, voxel, ours, theirs, row)
            _correlate(ours, theirs, slopes, boxes, surfaces[count], row)
            count += 1
        for k in range(count):
            _read(surfaces[:count], places, k, votes, table[used + k])
        used += count
    return table[:used]


@inlined
def _cut(
    grid: _View,
    warped: _View,
    p: Vector,
    normal: Vector,
    octave: int,
    voxel: float,
    ours: Floats2,
    theirs: Floats2,
    row: Any,
) -> None:
    """Fill `theirs` with the grid's pixels round a point, and `ours` with the other image's, by the tangent plane."""
    first, second = rows_of(grid.matrix), rows_of(warped.matrix)
    s = scale(unit(cross(normal, (0.48, 0.6, 0.64))), voxel / 4)
    t = cross(normal, s)
    (u, v), (us, vs), (ut, vt) = (
        _pixel(grid, first, p, octave),
        _pixel(grid, first, add(p, s), octave),
        _pixel(grid, first, add(p, t), octave),
    )
    # The steps on the plane that move one pixel across, and one down.
    inverse = 1 / ((us - u) * (vt - v) - (ut - u) * (vs - v))
    across = scale(sub(scale(s, vt - v), scale(t, vs - v)), inverse)
    down = scale(sub(scale(t, us - u), scale(s, ut - u)), inverse)
    p = add(p, add(scale(across, round(u) - u), scale(down, round(v) - v)))
    start, height, width = at(grid.picture.levels, octave)
    for i in range(_WIDE + 1):
        line = start + min(max(round(v) + i - _WIDE // 2, 0), height - 1) * width
        for j in range(_WIDE + 1):
            theirs[i, j] = grid.picture.grey[np.uint32(line + min(max(round(u) + j - _WIDE // 2, 0), width - 1))]

    (x, y), (xu, yu), (xv, yv) = (
        _pixel(warped, second, p, octave),
        _pixel(warped, second, add(p, across), octave),
        _pixel(warped, second, add(p, down), octave),
    )
    size, squares = abs((xu - x) * (yv - y) - (xv - x) * (yu - y)) + 1e-6, (xu - x) ** 2 + (yu - y) ** 2
    row.stretch = clamp(squash((squares + (xv - x) ** 2 + (yv - y) ** 2) / (2 * size) - 1, 0.3), 0.0, 2.0)
    level = int(clamp(octave + math.log2(size) / 2 + 0.4, 0.0, len(warped.picture.levels) - 1.0))
    start, height, width = at(warped.picture.levels, level)
    wide, high = width / warped.picture.levels[octave, 2], height / warped.picture.levels[octave, 1]
    for i in range(_SIDE + 1):
        for j in range(_SIDE + 1):
            m, n = j - _SIDE // 2, i - _SIDE // 2
            column = clamp((x + m * (xu - x) + n * (xv - x) + 0.5) * wide - 0.5, 0.0, max(width - 1.001, 0.0))
            line_ = clamp((y + m * (yu - y) + n * (yv - y) + 0.5) * high - 0.5, 0.0, max(height - 1.001, 0.0))
            corner, right, lower = start + int(line_) * width + int(column), column - int(column), line_ - int(line_)
            beside, below, grey = min(width - 1, 1), min(height - 1, 1) * width, warped.picture.grey
            upper = grey[np.uint32(corner)] * (1 - right) + grey[np.uint32(corner + beside)] * right
            under = grey[np.uint32(corner + below)] * (1 - right) + grey[np.uint32(corner + below + beside)] * right
            ours[i, j] = upper * (1 - lower) + under * lower

    for m, n in ((1, 1), (1, -1), (-1, -1), (-1, 1)):
        position = add(p, scale(add(scale(across, m), scale(down, n)), _SIDE / 2))
        row.rough += (_off_surface(grid, position, voxel) + _off_surface(warped, position, voxel)) / 8
    row.parallax = clamp(squash(norm(sub(_ray(grid, p), _ray(warped, p))), 0.5), 0.0, 2.0)


@inlined
def _off_surface(view: _View, p: Vector, voxel: float) -> float:
    distance, seen = ranges_at(view.picture.camera.surface, move(rows_of(view.T_camera_source), p))
    return clamp(abs(distance - seen) / (voxel / 2 + _RANGE_NOISE * distance), 0.0, 2.0) if seen < math.inf else 1.0


@inlined
def _ray(view: _View, p: Vector) -> Vector:
    """From the camera to a point, as a unit vector in the source's axes."""
    T = rows_of(view.T_camera_source)
    x, y, z = move(T, p)
    return unit(add(add(scale(T[0], x), scale(T[1], y)), scale(T[2], z)))


@inlined
def _correlate(ours: Floats2, theirs: Floats2, slopes: Floats3, boxes: Floats2, surface: Floats2, row: Any) -> None:
    """Fill a patch's surface (5, shifts)."""
    x = y = xx = xy = yy = mean_u = mean_v = np.float32(0)
    for i in range(_SIDE):
        for j in range(_SIDE):
            du, dv = _slopes(ours, i, j)
            x, y, xx, xy, yy = x + du, y + dv, xx + du * du, xy + du * dv, yy + dv * dv
            du, dv = _slopes(theirs, i + _SEARCH, j + _SEARCH)
            mean_u, mean_v = mean_u + du, mean_v + dv
    share = np.float32(1 / _SIDE**2)
    x, y, mean_u, mean_v = x * share, y * share, mean_u * share, mean_v * share
    xx, xy, yy = xx * share - x * x, xy * share - x * y, yy * share - y * y
    angle, mean, half = math.atan2(2 * xy, xx - yy) / 2, float(xx + yy) / 2, math.hypot(xx - yy, 2 * xy) / 2
    sine, cosine = np.float32(math.sin(angle)), np.float32(math.cos(angle))
    weak, strong = np.float32(max(mean - half, 0.0)), np.float32(max(mean + half, 0.0))
    row.weak, row.strong = squash(math.sqrt(weak), _USUAL), squash(math.sqrt(strong), _USUAL)
    for i in range(_SIDE):
        for j in range(_SIDE):
            du, dv = _slopes(ours, i, j)
            du, dv = (du - x) * share, (dv - y) * share
            slopes[0, 0, i * _WIDE + j], slopes[0, 1, i * _WIDE + j] = cosine * dv - sine * du, cosine * du + sine * dv
    for i in range(_WIDE):
        for j in range(_WIDE):
            du, dv = _slopes(theirs, i, j)
            du, dv = du - mean_u, dv - mean_v
            slopes[1, 0, i * _WIDE + j], slopes[1, 1, i * _WIDE + j] = cosine * dv - sine * du, cosine * du + sine * dv
    for way in range(2):
        a, b = slopes[0, way], slopes[1, way]
        for i in range(_SHIFTS):
            for j in range(_WIDE):
                total = np.float32(0)
                for n in range(_SIDE):
                    total += b[(i + n) * _WIDE + j] ** 2
                boxes[i, j] = total * share
            for j in range(_SHIFTS):
                product = total = np.float32(0)
                for n in range(_RUN):
                    product += a[n] * b[np.uint64(i * _WIDE + j + n)]
                for n in range(_SIDE):
                    total += boxes[i, j + n]
                surface[way, i * _SHIFTS + j], surface[3 + way, i * _SHIFTS + j] = product, total
    floor = np.float32(_FAINT**2 + _SPILL * strong)
    for n in range(_SHIFTS**2):
        energy = (weak + strong + floor) * (surface[3, n] + surface[4, n] + floor)
        surface[2, n] = (surface[0, n] + surface[1, n]) / np.sqrt(energy)
        surface[0, n] /= np.sqrt((weak + floor) * (surface[3, n] + floor))
        surface[1, n] /= np.sqrt((strong + floor) * (surface[4, n] + floor))


@inlined
def _slopes(patch: Floats2, i: int, j: int) -> tuple[Any, Any]:
    falling, rising = patch[i + 1, j + 1] - patch[i, j], patch[i, j + 1] - patch[i + 1, j]
    return falling * np.float32(0.7), rising * np.float32(0.7)


@inlined
def _read(surfaces: Floats3, places: Doubles2, k: int, votes: Floats, row: Any) -> None:
    """Fill in a patch's correlations at its best shift, and at the one that the others, above all near ones, like."""
    own, centre, peak, agreed = surfaces[k], _SHIFTS**2 // 2, 0, 0
    for n in range(_SHIFTS**2):
        votes[n] = -0.002 * _apart(n, centre)
    for m in range(len(surfaces)):
        squared = (places[m, 0] - places[k, 0]) ** 2 + (places[m, 1] - places[k, 1]) ** 2
        weight = np.float32((m != k) / (1 + squared / _NEARBY**2))
        for n in range(_SHIFTS**2):
            votes[n] += weight * surfaces[m, 2, n] * max(surfaces[m, 2, n], np.float32(0))
    both_ways, squares = np.float32(-1), np.float32(0)
    for n in range(_SHIFTS**2):
        peak, agreed = n if own[2, n] > own[2, peak] else peak, n if votes[n] > votes[agreed] else agreed
        both_ways, squares = max(both_ways, min(own[0, n], own[1, n])), squares + max(own[2, n], np.float32(0)) ** 2
    row.peak, row.peak_both_ways, row.unshifted = 2 * own[2, peak], 2 * both_ways, 2 * own[2, centre]
    row.repeats, row.agreed_weak, row.agreed_strong = squash(squares, 5.0), 2 * own[0, agreed], 2 * own[1, agreed]
    row.other_weak, row.other_strong = squash(np.sqrt(own[3, agreed]), _USUAL), squash(np.sqrt(own[4, agreed]), _USUAL)
    row.shift, row.strays = squash(_apart(peak, centre), 6.0), squash(_apart(peak, agreed), 3.0)
    row.agreed_shift = squash(_apart(agreed, centre), 6.0)


@inlined
def _apart(first: int, second: int) -> int:
    """The squared distance between two shifts, in pixels."""
    return (first // _SHIFTS - second // _SHIFTS) ** 2 + (first % _SHIFTS - second % _SHIFTS) ** 2
