"""Points that a pose puts in front of what the other sensor saw, or behind it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import v3reg_ros.pose.constants as c
from v3reg_ros.geometry.range_map import RangeMap, ranges_at
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.geometry.vectors import at, clamp, column, dot, move, norm, rotate, rows_of
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Layer, fill_sample, spread
from v3reg_ros.pose.table import columns, squash
from v3reg_ros.runtime.kernels import Doubles3, kernel

# ahead, behind: of the surface seen, in tolerances. across: ahead, along the point's normal, in voxels.
# range, facing: to the other sensor. own_range, incidence: to its own.
SIGHT = columns("ahead behind across range facing own_range incidence bend upright")
_NOTABLE = 0.4  # tolerances


class Sight(NamedTuple):
    """rows: (H, n) `SIGHT`. area: (H, n). The rest are areas (H,), each the mean over both frames.
    violation: in space that the other sensor saw as free. hidden: behind what it saw. checked: where it looked at all.
    """

    rows: np.ndarray
    area: np.ndarray
    violation: np.ndarray
    hidden: np.ndarray
    checked: np.ndarray


def sight(T: np.ndarray, pair: Pair, samples: int, most: int, scale: float = 1.0, guess: bool = False) -> Sight:
    """Of poses T (H, 4, 4), on `samples` points of each frame, with up to `most` rows for each.

    scale: widens the tolerance. guess: count free space also where a sensor's position is only guessed.
    """
    parts = []
    for poses, own, other in ((T, pair.source, pair.target), (invert(T), pair.target, pair.source)):
        count = min(samples, len(own.coarse.points)) * (other.has_origin or guess)
        area = own.area(pair.voxel) / max(count, 1) / 2
        parts.append(_sight(poses, own.coarse, other.free_space, count, most, area, pair.voxel, scale))
    ours, theirs = parts
    rows = np.hstack([ours.rows.view(np.float32), theirs.rows.view(np.float32)]).view(SIGHT)
    return Sight(rows, np.hstack([ours.area, theirs.area]), *(a + b for a, b in zip(ours[2:], theirs[2:], strict=True)))


def free_directions(T: np.ndarray, pair: Pair, information: np.ndarray) -> np.ndarray:
    """(H, 3) each pose's weakest direction, if sliding far along it violates free space no more; else zero.

    A LiDAR's rings move with it, and so do the false normals that they give in corners. Those agree at "no motion",
    and pass for information along a bare corridor. Ranges need no normals.
    """
    weakest = np.linalg.eigh(information[:, :3, :3])[1][..., 0]
    tolerance = pair.voxel + c.RANGE_TOLERANCE * np.linalg.norm(pair.source.extent[:3])
    slid = np.tile(T, (3, 1, 1, 1))
    slid[..., :3, 3] += np.multiply.outer((0, -c.SLIDE * tolerance, c.SLIDE * tolerance), weakest)
    own, *others = sight(slid.reshape(-1, 4, 4), pair, 1200, 1).violation.reshape(3, -1)
    return weakest * ((np.minimum(*others) < own + c.FREE_AREA) & (pair.kind != "without_origin"))[:, None]


@kernel
def _sight(
    T: Doubles3, layer: Layer, grid: RangeMap, samples: int, most: int, area: float, voxel: float, scale: float
) -> Sight:
    table, areas, sums = np.zeros((len(T), most), SIGHT), np.zeros((len(T), most), np.float32), np.zeros((3, len(T)))
    sample, margins, listed = np.empty((3, samples), np.float32), np.empty(samples), np.empty(samples + 1, np.uint32)
    fill_sample(sample, layer.points)
    for h in range(len(T)):
        rows, before, behind, checked = rows_of(T[h]), 0.0, 0.0, 0.0
        for k in range(samples):
            distance, seen = ranges_at(grid, move(rows, column(sample, k)))
            ahead = (seen - distance) / (c.RANGE_TOLERANCE * distance + voxel * scale) if seen < math.inf else 0.0
            before, behind, checked = before + clamp(ahead - 1), behind + clamp(-ahead - 1), checked + (ahead != 0)
            margins[k] = ahead
        sums[0, h], sums[1, h], sums[2, h] = area * before, area * behind, area * checked
        # What is hidden says less, and gets a third of the rows.
        for sign, first, room in ((-1, 0, most // 3), (1, most // 3, most - most // 3)):
            count = 0
            for k in range(samples):
                listed[count] = k
                count += sign * margins[k] > _NOTABLE
            for rank in range(min(count, room)):
                k, row = listed[spread(rank, min(count, room), count)], table[h, first + rank]
                i, areas[h, first + rank] = spread(k, samples, len(layer.points)), area * max(count / room, 1)
                p, normal, q = at(layer.points, i), at(layer.normals, i), move(rows, at(layer.points, i))
                here, there = max(norm(p), 1e-6), max(norm(q), 1e-6)
                row.ahead, row.behind = squash(max(margins[k], 0), 2.0), squash(max(-margins[k], 0), 2.0)
                row.facing, row.incidence = -dot(q, rotate(rows, normal)) / there, abs(dot(p, normal)) / here
                row.across = squash(margins[k] * (c.RANGE_TOLERANCE * there / voxel + scale) * abs(row.facing), 2.0)
                row.range, row.own_range = squash(there, 35 * voxel) - 1, squash(here, 35 * voxel) - 1
                row.bend, row.upright = layer.bend[i], layer.upright[i]
    return Sight(table, areas, sums[0], sums[1], sums[2])
