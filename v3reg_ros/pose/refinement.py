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
from v3reg_ros.pose.scene import Layer, fill_sample, meet, spread
from v3reg_ros.runtime.kernels import Doubles3, Ints2, inlined, kernel


class Problem(NamedTuple):
    """A layer of each frame, and their planes' directions."""

    source: Layer
    target: Layer
    source_directions: Directions
    target_directions: Directions
    voxel: float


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
def refine(
    start: Doubles3, problem: Problem, chosen: Ints2, steps: int, first_scale: float, informed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Improve poses (H, 4, 4), each on its own source points (H, n), while the robust kernel's scale shrinks.

    Returns them, and if `informed` what an average point says about each (H, 6, 6), and the overlaps' centres (H, 3).
    """
    T, information, centres = start.copy(), np.zeros((len(start), 6, 6)), np.zeros((len(start), 3))
    count, system = chosen.shape[1], np.empty((6, 7))
    sample, met, J = (
        np.empty((3, count), np.float32),
        np.empty((2, count), np.uint32),
        np.empty((2, 7, 2 * count), np.float32),
    )
    for h in range(len(T)):
        for k in range(count):
            sample[0, k], sample[1, k], sample[2, k] = at(problem.source.points, chosen[h, k])
        step = 0
        while step < steps + informed:
            last = step == steps
            scale_ = c.LAST_SCALE if last else first_scale + (c.LAST_SCALE - first_scale) * step / max(1, steps - 1)
            meetings = meet(rows_of(T[h]), sample, problem.target, 2.0, met)
            for k in range(meetings):
                met[0, k] = chosen[h, met[0, k]]
            centre = _from_points(system, T[h], problem, met, meetings, scale_, last, J)
            _from_planes(system, T[h], problem, c.DIRECTION_NOISE * scale_, c.DIRECTION_WEIGHT * chosen.shape[1])
            step += 1
            if last:
                put(centres[h], centre)
                for i in range(6):
                    for j in range(6):
                        information[h, i, j] = (system[i, j] + system[j, i]) / (2 * chosen.shape[1])
                continue
            for i in range(3):
                system[i, i] += c.DAMPING / problem.voxel**2
                system[i + 3, i + 3] += c.DAMPING * c.DAMPING_LEVER**2
            shift, turn = _solve(system)
            _retract(T[h], shift, turn, centre)
            if max(norm(shift) / problem.voxel, norm(turn) * c.SETTLED_LEVER) < c.SETTLED:
                step = max(step, steps - 1)
    return T, information, centres


@inlined
def _from_points(
    system: np.ndarray,
    T: np.ndarray,
    problem: Problem,
    met: np.ndarray,
    meetings: int,
    scale_: float,
    crossed: bool,
    J: np.ndarray,
) -> Vector:
    """Set the system (6, 7) to J^T W [J r], for each point's gap and change of intensity. Returns the centre.

    crossed: each frame supplies one of the two Jacobians. Noise in normals and gradients would pass for information
    along a blank wall, but it is independent in the two frames, and so cancels.
    """
    a, b, rows, total, count, used = problem.source, problem.target, rows_of(T), (0.0, 0.0, 0.0), 0, 0
    for k in range(meetings):
        i, j = met[0, count], met[1, count] = met[0, k], met[1, k]
        facing = dot(rotate(rows, at(a.normals, i)), at(b.normals, j)) > c.FACING
        total, count = add(total, scale(at(a.points, i), np.float64(facing))), count + facing
    centre = move(rows, scale(total, 1 / max(count, 1)))
    for k in range(count):
        i, j = met[0, k], met[1, k]
        p = move(rows, at(a.points, i))
        offset, lever, weight = sub(p, at(b.points, j)), sub(p, centre), 1.0
        for photometric in range(1 + (min(a.shades[i].centrality, b.shades[j].centrality) > 0)):
            if photometric:
                own, other = rotate(rows, vector(a.shades[i].gradient)), vector(b.shades[j].gradient)
                change, noise = b.shades[j].intensity - a.shades[i].intensity, c.INTENSITY_NOISE
            else:
                own, other = rotate(rows, at(a.normals, i)), at(b.normals, j)
                change, noise = 0.0, c.GAP_NOISE * problem.voxel
            mean = scale(add(own, other), np.float32(0.5))
            residual = dot(mean, offset) + change
            # Geman-McClure's weight. A point that is off the surface has no say on intensity either.
            weight *= (1 / (1 + (residual / (noise * scale_)) ** 2)) ** 2
            _put_row(J[0], used, scale(own if crossed else mean, weight / noise**2), lever, 0.0)
            _put_row(J[1], used, scale(other if crossed else mean, 1.0), lever, residual)
            used += 1
    for row in range(6):
        for entry in range(7):
            product = np.float32(0)
            for k in range(used):
                product += J[0, row, k] * J[1, entry, k]
            system[row, entry] = product
    return centre


@inlined
def _put_row(J: np.ndarray, row: int, direction: Vector, lever: Vector, residual: float) -> None:
    J[0, row], J[1, row], J[2, row] = direction
    J[3, row], J[4, row], J[5, row] = cross(lever, direction)
    J[6, row] = residual


@inlined
def _from_planes(system: np.ndarray, T: np.ndarray, problem: Problem, width: float, weight: float) -> None:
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
