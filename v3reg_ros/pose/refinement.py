"""Gauss-Newton on distance to the surface, intensity and plane directions together.

Twists are about the centre of the overlap, in the target's axes, translation first.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import v3reg_ros.pose.constants as c
from v3reg_ros.geometry.vectors import (
    Vector,
    add,
    at,
    column,
    cross,
    dot,
    move,
    norm,
    put,
    rotate,
    rows_of,
    scale,
    sub,
    unit,
    vector,
)
from v3reg_ros.pose.manhattan import Directions, alignment
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Layer, fill_sample, meet, spread
from v3reg_ros.runtime.kernels import Doubles2, Doubles3, Ints2, inlined, kernel

_SHAPE, _INTENSITY, _WHOLE = range(3)


class Problem(NamedTuple):
    """A layer of each frame, and their planes' directions."""

    source: Layer
    target: Layer
    source_directions: Directions
    target_directions: Directions
    voxel: float

    @classmethod
    def of(cls, pair: Pair, source: Layer, target: Layer) -> Problem:
        return cls(source, target, pair.source.directions, pair.target.directions, pair.voxel)


@kernel
def near_overlap(T: Doubles3, source: Layer, target: Layer, candidates: int, count: int) -> np.ndarray:
    """(H, count) for each pose, source points spread over where it meets the target. Some may come twice."""
    size, candidates = len(source.points), min(candidates, len(source.points))
    sample, met = np.empty((3, candidates), np.float32), np.empty((2, candidates), np.uint32)
    chosen = np.empty((len(T), count), np.int64)
    fill_sample(sample, source.points)
    for h in range(len(T)):
        found = meet(rows_of(T[h]), sample, target, 3.0, met)
        for k in range(count):
            chosen[h, k] = (
                spread(met[0, spread(k, count, found)], candidates, size) if found else spread(k, count, size)
            )
    return chosen


@kernel
def refine(start: Doubles3, problem: Problem, chosen: Ints2, steps: int, first_scale: float) -> np.ndarray:
    """Improve poses (H, 4, 4), each on its own source points (H, n), while the robust kernel's scale shrinks."""
    T, system, n = start.copy(), np.empty((6, 7)), chosen.shape[1]
    work = _Work(np.empty((3, n), np.float32), np.empty((2, n), np.uint32), np.empty((2, 7, 2 * n), np.float32))
    for h in range(len(T)):
        for step in range(steps):
            kernel_scale = first_scale + (c.LAST_SCALE - first_scale) * step / max(1, steps - 1)
            centre = _linearise(system, T[h], problem, chosen[h], kernel_scale, _WHOLE, (0.0, 0.0, 0.0), work)
            for i in range(3):
                system[i, i] += c.DAMPING / problem.voxel**2
                system[i + 3, i + 3] += c.DAMPING * c.DAMPING_LEVER**2
            shift, turn = _solve(system)
            _retract(T[h], shift, turn, centre)
            if max(norm(shift) / problem.voxel, norm(turn) * c.SETTLED_LEVER) < c.SETTLED:
                break
    return T


@kernel
def information(T: Doubles3, problem: Problem, chosen: Ints2, free: Doubles2) -> tuple[np.ndarray, np.ndarray]:
    """What an average point of each overlap says about its pose (2, H, 6, 6), by its shape and by its intensity.

    Also the overlaps' centres (H, 3).
    free: (H, 3) a direction in which the normals are not to be believed, or zero.
    """
    matrices, centres = np.empty((2, len(T), 6, 6)), np.empty((len(T), 3))
    system, n = np.empty((6, 7)), chosen.shape[1]
    work = _Work(np.empty((3, n), np.float32), np.empty((2, n), np.uint32), np.empty((2, 7, 2 * n), np.float32))
    for h in range(len(T)):
        for part in range(2):
            put(centres[h], _linearise(system, T[h], problem, chosen[h], c.LAST_SCALE, part, at(free, h), work))
            for i in range(6):
                for j in range(6):
                    matrices[part, h, i, j] = (system[i, j] + system[j, i]) / (2 * n)
    return matrices, centres


class _Work(NamedTuple):
    """Room for `meet`'s arguments, and for two Jacobians with a column for each residual."""

    sample: np.ndarray
    met: np.ndarray
    J: np.ndarray


@inlined
def _linearise(
    system: np.ndarray,
    T: np.ndarray,
    problem: Problem,
    chosen: np.ndarray,
    kernel_scale: float,
    part: int,
    free: Vector,
    work: _Work,
) -> Vector:
    """Set the system (6, 7) to J^T W [J r], and return the centre of its twist.

    part: with `_SHAPE` or `_INTENSITY` alone, each frame supplies one of the two Jacobians. Noise in normals and
    gradients would pass for information along a blank wall, but it is independent in the two frames, and so cancels.
    """
    crossed = part != _WHOLE
    a, b, rows, met, J = problem.source, problem.target, rows_of(T), work.met, work.J
    for k in range(len(chosen)):
        work.sample[0, k], work.sample[1, k], work.sample[2, k] = at(a.points, np.uint32(chosen[k]))
    total, count, used = (0.0, 0.0, 0.0), 0, 0
    for k in range(meet(rows, work.sample, b, 2.0, met)):
        i, j = met[0, count], met[1, count] = np.uint32(chosen[met[0, k]]), met[1, k]
        facing = dot(rotate(rows, at(a.normals, i)), at(b.normals, j)) > c.FACING
        total, count = add(total, scale(at(a.points, i), np.float64(facing))), count + facing
    centre = move(rows, scale(total, 1 / max(count, 1)))
    for k in range(count):
        i, j = met[0, k], met[1, k]
        p = move(rows, at(a.points, i))
        offset, lever = sub(p, at(b.points, j)), sub(p, centre)
        own, other = rotate(rows, at(a.normals, i)), at(b.normals, j)
        gap, noise = dot(add(own, other), offset) / 2, c.GAP_NOISE * problem.voxel
        near = _cauchy(gap / (noise * kernel_scale))
        believed = sub(own, scale(free, dot(own, free))), sub(other, scale(free, dot(other, free)))
        _put_rows(J, used, believed[0], believed[1], crossed, lever, gap, (near / noise) ** 2)
        used += part != _INTENSITY
        own, other = rotate(rows, vector(a.shades[i].gradient)), vector(b.shades[j].gradient)
        change = dot(add(own, other), offset) / 2 + b.shades[j].intensity - a.shades[i].intensity
        # A point that is off the surface has no say on intensity either.
        weight = near * (_cauchy(change / (c.INTENSITY_SPREAD * kernel_scale)) / c.INTENSITY_NOISE) ** 2
        _put_rows(J, used, own, other, crossed, lever, change, weight)
        used += (part != _SHAPE) & (min(a.shades[i].centrality, b.shades[j].centrality) > 0)
    for row in range(6):
        for entry in range(7):
            product = np.float32(0)
            for k in range(used):
                product += J[0, row, k] * J[1, entry, k]
            system[row, entry] = product
    if part != _INTENSITY:
        _add_planes(system, T, problem, c.DIRECTION_NOISE * kernel_scale, c.DIRECTION_WEIGHT * len(chosen))
    return centre


@inlined
def _cauchy(residual: float) -> float:
    return 1 / (1 + residual**2)


@inlined
def _put_rows(
    J: np.ndarray, index: int, own: Vector, other: Vector, crossed: bool, lever: Vector, residual: float, weight: float
) -> None:
    """own, other: the residual's derivative in the point's position, as each frame gives it."""
    mean, k = scale(add(own, other), 0.5), np.uint32(index)
    left, right = (scale(own, weight), scale(other, 1.0)) if crossed else (scale(mean, weight), mean)
    (J[0, 0, k], J[0, 1, k], J[0, 2, k]), (J[0, 3, k], J[0, 4, k], J[0, 5, k]) = left, cross(lever, left)
    (J[1, 0, k], J[1, 1, k], J[1, 2, k]), (J[1, 3, k], J[1, 4, k], J[1, 5, k]) = right, cross(lever, right)
    J[1, 6, k] = residual


@inlined
def _add_planes(system: np.ndarray, T: np.ndarray, problem: Problem, width: float, weight: float) -> None:
    """Add the misalignment of directions that are nearly parallel or square."""
    ours, theirs = problem.source_directions, problem.target_directions
    for k in range(len(ours.axes)):
        a = rotate(rows_of(T), at(ours.axes, k))
        for m in range(len(theirs.axes)):
            b, both = at(theirs.axes, m), weight * ours.weights[k] * theirs.weights[m]
            (parallel, square), n = alignment(a, b, width), cross(a, b)
            for i in range(3):
                system[3 + i, 6] += both * (c.SQUARE_WEIGHT * square - parallel) * dot(a, b) * n[i]
                for j in range(3):
                    # Two parallel axes resist every turn but that about themselves.
                    resisted = c.SQUARE_WEIGHT * square * n[i] * n[j] + parallel * ((i == j) - a[i] * a[j])
                    system[3 + i, 3 + j] += both * resisted


@inlined
def _solve(system: np.ndarray) -> tuple[Vector, Vector]:
    """-x in A x = b, for positive definite A beside b (6, 7). `np.linalg` would take ten seconds to compile."""
    for pivot in range(6):
        for i in range(6):
            factor = system[i, pivot] / system[pivot, pivot] if i != pivot else 0.0
            for j in range(7):
                system[i, j] -= factor * system[pivot, j]
    for i in range(6):
        system[i, 6] /= -system[i, i]
    return column(system, 6), column(system, 6, 3)


@inlined
def _retract(T: np.ndarray, shift: Vector, turn: Vector, centre: Vector) -> None:
    """Turn a pose about the centre by Rodrigues' formula, then shift it."""
    axis, sine, cosine = unit(turn), math.sin(norm(turn)), math.cos(norm(turn))
    for j in range(4):
        v = sub(column(T, j), scale(centre, j == 3))
        v = add(add(scale(v, cosine), scale(cross(axis, v), sine)), scale(axis, dot(axis, v) * (1 - cosine)))
        T[0, j], T[1, j], T[2, j] = add(v, scale(add(centre, shift), j == 3))
