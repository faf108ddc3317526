"""The directions that a frame's large planes face, and the Manhattan frame that they span.

Floors, walls and furniture tend to be parallel or square to each other, also where two frames do not overlap.
A thin overlap fixes rotation poorly, and these fix it well. They only propose and nudge: the overlap decides.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from v3reg_ros.geometry.vectors import Vector, add, at, cross, dot, put, rotate, rows_of, unit
from v3reg_ros.pose.constants import HALF_SUPPORT, MODE_WIDTH, MODES_APART
from v3reg_ros.runtime.kernels import Doubles, Doubles2, Doubles3, Floats2, inlined, kernel

_SEEDS, _NORMALS, _KEPT = 40, 2500, 5
_SWAPS = [
    np.eye(3)[list(p)] * s for p in itertools.permutations(range(3)) for s in itertools.product((1, -1), repeat=3)
]
_ROTATIONS = np.array([swap for swap in _SWAPS if np.linalg.det(swap) > 0])


class Directions(NamedTuple):
    """axes: (K, 3) unit, of either sign. weights: (K,) from 0 to 1, by how much surface faces each.
    frame: (3, 3) a rotation whose columns follow the two strongest that are nearly square.
    """

    axes: Doubles2
    weights: Doubles
    frame: Doubles2

    @classmethod
    def find(cls, normals: np.ndarray) -> Directions:
        """The modes of unit normals (N, 3), by mean shift."""
        normals = normals[:: len(normals) // _NORMALS + 1]
        axes = normals[:: len(normals) // _SEEDS + 1].astype(np.float64)
        for some, widths in ((normals[::4], (3, 2, 1.5, 1)), (normals, (1, 1))):
            axes, support = _shifted(axes, np.ascontiguousarray(some.T), MODE_WIDTH * np.array(widths))
        return _strongest(axes, support)

    @property
    def down(self) -> np.ndarray:
        """(3,) the frame's axis that points down if the axes are a camera's, held upright and looking a little down."""
        along = np.array([0, 1, 0.3]) @ self.frame
        return self.frame[:, (axis := np.abs(along).argmax())] * np.sign(along[axis])


def manhattan_rotations(source: Directions, target: Directions) -> np.ndarray:
    """The 24 rotations (24, 3, 3) that lay the source's Manhattan frame along the target's."""
    return target.frame @ _ROTATIONS @ source.frame.T


@inlined
def alignment(turned: Vector, axis: Vector, width: float) -> tuple[float, float]:
    """How parallel two axes are, and how square, from 0 to 1. Both fade over `width` radians."""
    squared, sharpness = dot(turned, axis) ** 2, 1 / (2 * width**2)
    near = math.exp(-min(squared, 1 - squared) * sharpness)
    return (near, 0.0) if squared > 0.5 else (0.0, near)


@kernel
def aligned(T: Doubles3, ours: Directions, theirs: Directions, width: float) -> np.ndarray:
    """(2, H) the weight of the directions that each pose makes parallel, and square."""
    sums = np.zeros((2, len(T)))
    for h in range(len(T)):
        for k in range(len(ours.axes)):
            for m in range(len(theirs.axes)):
                parallel, square = alignment(rotate(rows_of(T[h]), at(ours.axes, k)), at(theirs.axes, m), width)
                sums[0, h] += ours.weights[k] * theirs.weights[m] * parallel
                sums[1, h] += ours.weights[k] * theirs.weights[m] * square
    return sums


@kernel
def _shifted(seeds: Doubles2, normals: Floats2, widths: Doubles) -> tuple[np.ndarray, np.ndarray]:
    """Axes (K, 3) after a step of mean shift at each width, and their support (K,). normals: (3, N)."""
    axes, support = np.empty(seeds.shape), np.empty(len(seeds))
    for k in range(len(seeds)):
        axis = at(seeds, k)
        for width in widths:
            a, slope = (np.float32(axis[0]), np.float32(axis[1]), np.float32(axis[2])), np.float32(width**-2 / 16)
            x = y = z = total = np.float32(0)
            for i in range(normals.shape[1]):
                n = normals[0, i], normals[1, i], normals[2, i]
                # (1 - t / 16)^16 stands for exp(-t), which would not be vectorised.
                weight = max(np.float32(1) - (np.float32(1) - abs(dot(a, n))) * slope, np.float32(0.1)) ** 16
                pull = weight * dot(a, n)
                x, y, z, total = x + pull * n[0], y + pull * n[1], z + pull * n[2], total + weight
            axis, support[k] = unit((x, y, z)), total
        put(axes[k], axis)
    return axes, support


@kernel
def _strongest(modes: Doubles2, support: Doubles) -> Directions:
    left, axes, weights, frame = support.copy(), np.empty((_KEPT, 3)), np.empty(_KEPT), np.empty((3, 3))
    for k in range(len(modes)):
        for m in range(len(modes)):
            if (support[m], k) > (support[k], m) and abs(dot(at(modes, k), at(modes, m))) > math.cos(MODES_APART):
                left[k] = 0
    first = second = 0
    best = -1.0
    for k in range(_KEPT):
        mode = left.argmax()
        put(axes[k], at(modes, mode))
        weights[k], left[mode] = max(left[mode], 0) ** 2 / (left[mode] ** 2 + HALF_SUPPORT**2), -1
        for m in range(k):
            slant = abs(dot(at(axes, k), at(axes, m)))
            merit = weights[k] * weights[m] * (1.01 - min(4 * slant, 1)) + 1e-6 * (1 - slant)
            if merit > best:
                best, first, second = merit, m, k
    # The nudge gives a frame also when the two are parallel.
    x = at(axes, first)
    z = unit(cross(x, add(at(axes, second), (3e-5, 5e-5, 8e-5))))
    for row in range(3):
        put(frame[row], (x[row], cross(z, x)[row], z[row]))
    return Directions(axes, weights, frame)
