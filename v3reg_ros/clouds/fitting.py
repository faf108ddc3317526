"""Many poses of a scan in a whole map at once: point-to-plane ICP, and how much of the scan each explains."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.clouds.relief import Relief
from v3reg_ros.geometry.neighbours import NearestField, nearest_field, slot_at
from v3reg_ros.geometry.se3 import apply, compose
from v3reg_ros.geometry.vectors import Vector, add, at, cross, dot, move, norm, put, rotate, rows_of, scale, sub, vector
from v3reg_ros.geometry.voxels import EMPTY
from v3reg_ros.runtime.kernels import Doubles, Doubles2, Doubles3, Floats2, inlined, kernel

# In spacings.
_REACH, _GAP = 1.5, 0.5
_FACING = 0.7  # cosine
_DAMPING = 0.01
_FAINT = 0.05  # log colour


class Shell(NamedTuple):
    """A map's surface, to find points on. facing: the least cosine between normals; 0 outdoors, for foliage."""

    points: Floats2
    normals: Floats2
    field: NearestField
    spacing: float
    facing: float

    @classmethod
    def of(cls, relief: Relief, spacing: float) -> Shell:
        facing = _FACING if relief.ground is None else 0.0
        return cls(relief.points, relief.normals, nearest_field(relief.points, spacing), spacing, facing)


@dataclass(frozen=True)
class Fit:
    """(H,) each. explained: the share of the scan that lies on the map. blocked: the share of its rays that pass
    through the map's surface. likeness: the correlation of their colours, or 0.
    """

    explained: np.ndarray
    blocked: np.ndarray
    likeness: np.ndarray

    @classmethod
    def of(cls, T: np.ndarray, scan: Relief, origin: np.ndarray | None, shell: Shell, tints: np.ndarray) -> Fit:
        """tints: (N, 3) of the shell's points."""
        found = partners(T, scan.points, scan.normals, shell)
        ends = scan.points[:: len(scan.points) // 200 + 1].copy()
        blocked = np.zeros(len(T)) if origin is None else _blocked(T, ends, origin, shell)
        likeness = np.array([_correlation(scan.tints[row >= 0], tints[row[row >= 0]]) for row in found])
        return cls((found >= 0).mean(axis=1), blocked, likeness)


def align(T: np.ndarray, scan: Relief, shell: Shell, steps: int) -> np.ndarray:
    """Poses (H, 4, 4), pulled onto the shell."""
    centre = scan.points.mean(axis=0, dtype=np.float64)
    lever = np.array([1, 1, 1, *[scan.points.var(axis=0).sum()] * 3]) + 1e-9
    for _ in range(steps):
        pivots = apply(T, centre[None])[:, 0]
        sums = _normal_equations(T, np.ascontiguousarray(pivots), scan.points, scan.normals, shell)
        step = -np.linalg.solve(sums[..., :6] + np.diag(_DAMPING * lever), sums[..., 6:])[..., 0]
        R = Rotation.from_rotvec(step[:, 3:]).as_matrix()
        T = compose(R, pivots + step[:, :3] - (R @ pivots[..., None])[..., 0]) @ T
    return T


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    if (known := np.isfinite(first[:, 0] + second[:, 0])).sum() < 20:
        return 0.0
    a, b = (it[known] - it[known].mean(axis=0) for it in (first, second))
    return float((a * b).mean() / np.sqrt(((a * a).mean() + _FAINT**2) * ((b * b).mean() + _FAINT**2)))


@inlined
def _beside(shell: Shell, p: Vector, reach: float) -> int:
    """A point of the shell within `reach` spacings of a position, or EMPTY."""
    found = shell.field[slot_at(shell.field, shell.spacing, p)]
    return found if found != EMPTY and norm(sub(p, at(shell.points, found))) < reach * shell.spacing else EMPTY


@kernel
def partners(T: Doubles3, points: Floats2, normals: Floats2, shell: Shell) -> np.ndarray:
    """(H, N) the point of the shell on whose plane each pose puts each point (N, 3), or EMPTY."""
    found = np.full((len(T), len(points)), EMPTY, np.int32)
    for h in range(len(T)):
        rows = rows_of(T[h])
        for i in range(len(points)):
            p = move(rows, at(points, i))
            j = _beside(shell, p, _REACH)
            if j != EMPTY:
                n = at(shell.normals, j)
                close = abs(dot(sub(p, at(shell.points, j)), n)) < _GAP * shell.spacing
                if close and abs(dot(rotate(rows, at(normals, i)), n)) >= shell.facing:
                    found[h, i] = j
    return found


@kernel
def _normal_equations(T: Doubles3, pivots: Doubles2, points: Floats2, normals: Floats2, shell: Shell) -> np.ndarray:
    """(H, 6, 7) J'WJ and J'Wr, for a shift and a turn about each pose's pivot (H, 3)."""
    sums, row = np.zeros((len(T), 6, 7)), np.empty(7)
    for h in range(len(T)):
        rows = rows_of(T[h])
        for i in range(len(points)):
            p = move(rows, at(points, i))
            j = _beside(shell, p, _REACH)
            if j != EMPTY:
                n = at(shell.normals, j)
                if abs(dot(rotate(rows, at(normals, i)), n)) >= shell.facing:
                    put(row[:3], n)
                    put(row[3:], cross(sub(p, at(pivots, h)), n))
                    row[6] = dot(sub(p, at(shell.points, j)), n)
                    weight = 1 / (1 + (row[6] / (_GAP * shell.spacing)) ** 2)
                    for a in range(6):
                        for b in range(7):
                            sums[h, a, b] += weight * row[a] * row[b]
    return sums


@kernel
def _blocked(T: Doubles3, ends: Floats2, origin: Doubles, shell: Shell) -> np.ndarray:
    """(H,) the share of the rays to some points (N, 3) that meet the shell well before their end."""
    shares = np.zeros(len(T))
    for h in range(len(T)):
        start = move(rows_of(T[h]), vector(origin))
        for i in range(len(ends)):
            ray = sub(move(rows_of(T[h]), at(ends, i)), start)
            steps = norm(ray) / shell.spacing
            for step in range(3, int(0.9 * steps) - 3):
                j = _beside(shell, add(start, scale(ray, step / steps)), 0.6)
                # A ray may graze the surface that it ends on.
                if j != EMPTY and abs(dot(ray, at(shell.normals, j))) > 0.4 * norm(ray):
                    shares[h] += 1 / len(ends)
                    break
    return shares
