"""Where a pose lays two surfaces together, and how their shapes, colours and keys compare there."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import v3reg_ros.pose.constants as c
from v3reg_ros.geometry.vectors import add, at, clamp, dot, move, norm, rotate, rows_of, scale, sub, vector
from v3reg_ros.pose.pair import Keyed
from v3reg_ros.pose.scene import Layer, fill_sample, meet, spread
from v3reg_ros.pose.table import columns, squash
from v3reg_ros.runtime.kernels import Doubles, Doubles3, Floats2, Ints2, inlined, kernel

# gap: along the normal. noisy_gap: against a depth camera's error at that range. slant: between the normals.
# rarity: how little of the overlap faces this way. Ranges and incidences are 0 without the sensors' origins.
SHAPE = columns("gap noisy_gap distance facing slant upright rarity least_bend most_bend near far incidence")
# For intensity, its slopes, luminance and chroma: the weaker frame's strength, the stronger's, and their difference.
# Luminance and chroma are less their means over the overlap, which exposure and white balance shift.
COLOR = columns(
    "gap slant bend centrality least_intensity most_intensity intensity_change least_slope most_slope slope_change "
    "least_luminance most_luminance luminance_change least_chroma most_chroma chroma_change raw_chroma_change"
)
# The two points' cosine against each one's mean and best over the other frame, and their places' against the mean.
# These do not depend on the scale of the network's odds. The last three, `ODDS`, do.
KEYS = columns("gap slant above_source above_target below_source below_target places odds bias has_odds")
ODDS = slice(-3, None)


class Contacts(NamedTuple):
    """source, target: (H, n) points that each pose puts side by side. area: (H, n) what each stands for, or 0.
    touching: (H,) the area where the surfaces coincide. upright: (H,) the part of it that is not ground.
    """

    source: Ints2
    target: Ints2
    area: Floats2
    touching: Doubles
    upright: Doubles


class Colors(NamedTuple):
    """rows: (H, n) `COLOR`. area: (H, n). The rest are (H,). seen: the touching area that has colour in both frames.
    unlike: how much of that differs in intensity. luminance, chroma: how far their means differ.
    """

    rows: np.ndarray
    area: np.ndarray
    seen: np.ndarray
    unlike: np.ndarray
    luminance: np.ndarray
    chroma: np.ndarray


@kernel
def contacts(T: Doubles3, a: Layer, b: Layer, samples: int, most: int, area: float, tolerance: float) -> Contacts:
    """Up to `most` for each pose (H, 4, 4), among `samples` source points that together stand for `area`."""
    points, sums = np.zeros((2, len(T), most), np.int64), np.zeros((2, len(T)))
    found = Contacts(points[0], points[1], np.zeros((len(T), most), np.float32), sums[0], sums[1])
    sample, met = np.empty((3, samples), np.float32), np.empty((2, samples), np.uint32)
    fill_sample(sample, a.points)
    for h in range(len(T)):
        rows = rows_of(T[h])
        count = meet(rows, sample, b, 2.0, met)
        for k in range(count):
            i = met[0, k] = spread(met[0, k], samples, len(a.points))
            gap, distance, facing = _fit(rows, a, b, i, met[1, k])
            touching = area / samples * _touching(gap / tolerance, distance, facing)
            found.touching[h] += touching
            found.upright[h] += touching * a.upright[i]
        for k in range(min(count, most)):
            pick = spread(k, min(count, most), count)
            found.source[h, k], found.target[h, k] = met[0, pick], met[1, pick]
            found.area[h, k] = area / samples * max(count / most, 1)
    return found


@inlined
def _fit(T: tuple, a: Layer, b: Layer, i: Any, j: Any) -> tuple[float, float, float]:
    """The gap in metres along the target's normal, the distance in spacings, and the normals' cosine."""
    offset, normal = sub(move(T, at(a.points, i)), at(b.points, j)), at(b.normals, j)
    return abs(dot(offset, normal)), norm(offset) / b.spacing, dot(rotate(T, at(a.normals, i)), normal)


@inlined
def _touching(gap: float, distance: float, facing: float) -> float:
    return max(1 - gap**2, 0.0) * clamp(2 - distance) * clamp(4 * facing - 2)


@inlined
def _gap_and_slant(gap: float, facing: float, voxel: float) -> tuple[float, float]:
    return squash(gap, 0.25 * voxel), squash(1 - facing, 0.05)


@kernel
def shape_rows(T: Doubles3, a: Layer, b: Layer, found: Contacts, voxel: float, origins: bool) -> np.ndarray:
    """(H, n) `SHAPE`."""
    table = np.zeros(found.area.shape, SHAPE)
    for h in range(len(T)):
        rows, count = rows_of(T[h]), _count(found, h)
        x = y = z = (0.0, 0.0, 0.0)
        for k in range(count):
            n = at(b.normals, found.target[h, k])
            x, y, z = add(x, scale(n, n[0])), add(y, scale(n, n[1])), add(z, scale(n, n[2]))
        for k in range(count):
            i, j, row = np.uint32(found.source[h, k]), np.uint32(found.target[h, k]), table[h, k]
            (gap, row.distance, facing), n = _fit(rows, a, b, i, j), at(b.normals, j)
            row.gap, row.slant = _gap_and_slant(gap, facing, voxel)
            row.facing, row.upright = facing, a.upright[i]
            row.rarity = 2 - squash(dot(n, (dot(x, n), dot(y, n), dot(z, n))) / count, 0.3)
            row.least_bend, row.most_bend = min(a.bend[i], b.bend[j]), max(a.bend[i], b.bend[j])
            if origins:
                p, q = at(a.points, i), at(b.points, j)
                here, there = max(norm(p), 1e-6), max(norm(q), 1e-6)
                row.near, row.far = squash(min(here, there), 35 * voxel) - 1, squash(max(here, there), 35 * voxel) - 1
                row.noisy_gap = squash(gap, voxel * (0.05 + (here**2 + there**2) / (120 * voxel) ** 2))
                row.incidence = min(abs(dot(p, at(a.normals, i))) / here, abs(dot(q, n)) / there)
    return table


@kernel
def color_rows(T: Doubles3, a: Layer, b: Layer, found: Contacts, voxel: float, tolerance: float) -> Colors:
    table, areas, sums = np.zeros(found.area.shape, COLOR), np.zeros_like(found.area), np.zeros((4, len(T)))
    for h in range(len(T)):
        rows, count = rows_of(T[h]), _count(found, h)
        ours = theirs = (0.0, 0.0, 0.0)
        for k in range(count):
            i, j, row = np.uint32(found.source[h, k]), np.uint32(found.target[h, k]), table[h, k]
            own, other = a.shades[i], b.shades[j]
            if min(own.centrality, other.centrality) == 0:
                continue
            gap, distance, facing = _fit(rows, a, b, i, j)
            areas[h, k], touching = found.area[h, k], found.area[h, k] * _touching(gap / tolerance, distance, facing)
            row.gap, row.slant = _gap_and_slant(gap, facing, voxel)
            row.bend, row.centrality = max(a.bend[i], b.bend[j]), squash(min(own.centrality, other.centrality), 0.1)
            slope, facing_slope = rotate(rows, vector(own.gradient)), vector(other.gradient)
            here = own.intensity
            there = other.intensity + dot(facing_slope, sub(move(rows, at(a.points, i)), at(b.points, j)))
            row.least_intensity, row.most_intensity, row.intensity_change = _compared(
                abs(here), abs(there), abs(here - there), 0.03
            )
            row.least_slope, row.most_slope, row.slope_change = _compared(
                norm(slope), norm(facing_slope), norm(sub(slope, facing_slope)), 0.03 / b.spacing
            )
            ours, theirs = (
                add(ours, scale(vector(own.color), touching)),
                add(theirs, scale(vector(other.color), touching)),
            )
            sums[0, h] += touching
            sums[1, h] += touching * (here - there) ** 2 / (here**2 + there**2 + c.FAINT_INTENSITY**2)
        ours, theirs = scale(ours, 1 / max(sums[0, h], 1e-9)), scale(theirs, 1 / max(sums[0, h], 1e-9))
        sums[2, h], sums[3, h] = squash(abs(ours[0] - theirs[0]), 0.3), squash(_chroma(sub(ours, theirs)), 0.1)
        for k in range(count):
            if areas[h, k]:
                p, q = vector(a.shades[found.source[h, k]].color), vector(b.shades[found.target[h, k]].color)
                u, v, row = sub(p, ours), sub(q, theirs), table[h, k]
                row.least_luminance, row.most_luminance, row.luminance_change = _compared(
                    abs(u[0]), abs(v[0]), abs(u[0] - v[0]), 0.15
                )
                row.least_chroma, row.most_chroma, row.chroma_change = _compared(
                    _chroma(u), _chroma(v), _chroma(sub(u, v)), 0.06
                )
                row.raw_chroma_change = squash(_chroma(sub(p, q)), 0.1)
    return Colors(table, areas, sums[0], sums[1], sums[2], sums[3])


@inlined
def _chroma(color: tuple) -> float:
    return math.sqrt(color[1] ** 2 + color[2] ** 2)


@inlined
def _compared(ours: float, theirs: float, change: float, usual: float) -> tuple[float, float, float]:
    return squash(min(ours, theirs), usual), squash(max(ours, theirs), usual), squash(change, usual)


@kernel
def key_rows(
    T: Doubles3, a: Layer, b: Layer, found: Contacts, keyed: Keyed, voxel: float
) -> tuple[np.ndarray, np.ndarray]:
    """(H, n) `KEYS`, and their areas. The ground has no keys."""
    table, areas = np.zeros(found.area.shape, KEYS), np.zeros_like(found.area)
    ours, theirs = keyed.source, keyed.target
    for h in range(len(T)):
        rows = rows_of(T[h])
        for k in range(_count(found, h)):
            i, j, row = np.uint32(found.source[h, k]), np.uint32(found.target[h, k]), table[h, k]
            p, q = ours.places.place[a.parent[i]], theirs.places.place[b.parent[j]]
            if p == len(ours.places.centres) or q == len(theirs.places.centres):
                continue
            gap, _, facing = _fit(rows, a, b, i, j)
            areas[h, k], (row.gap, row.slant) = found.area[h, k], _gap_and_slant(gap, facing, voxel)
            m, n = np.uint32(ours.places.row[a.parent[i]]), np.uint32(theirs.places.row[b.parent[j]])
            cosine, usual = np.float32(0), 2 * keyed.spread
            for channel in range(ours.keys.shape[1]):
                cosine += ours.keys[m, channel] * theirs.keys[n, channel]
            row.above_source = squash(cosine - keyed.source_levels[0, p], usual)
            row.above_target = squash(cosine - keyed.target_levels[0, q], usual)
            row.below_source = squash(cosine - keyed.source_levels[1, p], usual)
            row.below_target = squash(cosine - keyed.target_levels[1, q], usual)
            row.places = squash(
                keyed.cosines[p, q] - (keyed.source_levels[0, p] + keyed.target_levels[0, q]) / 2, usual
            )
            bias = ours.bias[m] + theirs.bias[n]
            row.odds = clamp((keyed.sharpness * cosine + bias) / c.USUAL_ODDS, -2.0, 2.0)
            row.bias, row.has_odds = squash(bias - keyed.mean_bias, 2.0), 1
    return table, areas


@inlined
def _count(found: Contacts, pose: int) -> int:
    count = 0
    for k in range(found.area.shape[1]):
        count += found.area[pose, k] > 0
    return count
