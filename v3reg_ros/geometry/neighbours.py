"""Neighbour search: exact for a cloud's own structure, and by table look-up for many poses."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from v3reg_ros.geometry.vectors import Vector, at, dot, scale
from v3reg_ros.geometry.voxels import EMPTY, slots_for
from v3reg_ros.runtime.kernels import Floats2, inlined, kernel

_BLOCK = 32
_SLOTS_PER_POINT = 24


class Neighbours(NamedTuple):
    """(Q, k) each, nearest first."""

    distances: np.ndarray
    indices: np.ndarray


@kernel
def nearest(queries: Floats2, points: Floats2, k: int) -> Neighbours:
    """Each query's k nearest points, or all if there are fewer. Rows start with x, y, z.

    A block of queries meets the blocks of points, nearest first, until none can improve on what it has. That is
    exact in any order, and quick in `downsample`'s.
    """
    k = min(k, len(points))
    distances, found = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    own_boxes = np.empty((6, -(-len(queries) // _BLOCK)), np.float32)
    _boxes(queries, own_boxes)
    boxes = np.empty((6, -(-len(points) // _BLOCK)), np.float32)
    _boxes(points, boxes)
    block, gaps = np.empty((3, _BLOCK), np.float32), np.empty(boxes.shape[1], np.float32)
    # Row k holds the candidate, which sinks to its place in every query's sorted column at once.
    squares, indices = np.empty((k + 1, _BLOCK), np.float32), np.zeros((k + 1, _BLOCK), np.int32)
    for first in range(0, len(queries), _BLOCK):
        squares[:], gaps[:] = np.inf, 0
        for axis in range(3):
            for q in range(_BLOCK):
                block[axis, q] = queries[min(first + q, len(queries) - 1), axis]
            low, high = own_boxes[axis, first // _BLOCK], own_boxes[axis + 3, first // _BLOCK]
            for b in range(len(gaps)):
                gaps[b] += max(boxes[axis, b] - high, low - boxes[axis + 3, b], np.float32(0)) ** 2
                # Among boxes that touch, the most alike comes first.
                gaps[b] += np.float32(1e-9) * (boxes[axis, b] + boxes[axis + 3, b] - low - high) ** 2
        for _ in range(len(gaps)):
            b, furthest = int(gaps.argmin()), np.float32(0)
            for q in range(_BLOCK):
                furthest = max(furthest, squares[k - 1, q])
            if gaps[b] >= furthest:
                break
            gaps[b] = np.inf
            for j in range(b * _BLOCK, min((b + 1) * _BLOCK, len(points))):
                _insert(at(points, j), j, block, squares, indices, k)
        for q in range(min(_BLOCK, len(queries) - first)):
            for rank in range(k):
                distances[first + q, rank], found[first + q, rank] = np.sqrt(squares[rank, q]), indices[rank, q]
    return Neighbours(distances, found)


@inlined
def _insert(p: Vector, index: int, block: np.ndarray, squares: np.ndarray, indices: np.ndarray, k: int) -> None:
    wanted = False
    for q in range(_BLOCK):
        squares[k, q] = (block[0, q] - p[0]) ** 2 + (block[1, q] - p[1]) ** 2 + (block[2, q] - p[2]) ** 2
        indices[k, q] = index
        wanted |= squares[k, q] < squares[k - 1, q]
    if wanted:
        for rank in range(k):
            for q in range(_BLOCK):
                a, b, i, j = squares[rank, q], squares[k, q], indices[rank, q], indices[k, q]
                squares[rank, q], squares[k, q] = (b, a) if b < a else (a, b)
                indices[rank, q], indices[k, q] = (j, i) if b < a else (i, j)


@inlined
def _boxes(points: np.ndarray, boxes: np.ndarray) -> None:
    """Fill (6, blocks) with the low corner of each block's bounding box, then the high one."""
    for block in range(boxes.shape[1]):
        for axis in range(3):
            low = high = points[block * _BLOCK, axis]
            for i in range(block * _BLOCK, min((block + 1) * _BLOCK, len(points))):
                low, high = min(low, points[i, axis]), max(high, points[i, axis])
            boxes[axis, block], boxes[axis + 3, block] = low, high


# A hashed grid that holds, for each cell on or beside a surface, the index of the point nearest its centre.
NearestField = Annotated[np.ndarray, 1, np.int32]


@kernel
def nearest_field(points: Floats2, cell: float) -> np.ndarray:
    """points: (N, 3), about one to a cell."""
    field = np.full(slots_for(_SLOTS_PER_POINT // 2 * len(points)), EMPTY, np.int32)
    squares = np.full(len(field), np.inf, np.float32)
    for i in range(len(points)):
        x, y, z = scale(at(points, i), np.float32(1 / cell))
        for a in range(math.floor(x) - 1, math.floor(x) + 2):
            for b in range(math.floor(y) - 1, math.floor(y) + 2):
                for c in range(math.floor(z) - 1, math.floor(z) + 2):
                    slot, offset = _slot(a, b, c, field), (a + 0.5 - x, b + 0.5 - y, c + 0.5 - z)
                    nearer = dot(offset, offset) < squares[slot]
                    field[slot] = i if nearer else field[slot]
                    squares[slot] = min(squares[slot], dot(offset, offset))
    return field


@inlined
def slot_at(field: np.ndarray, cell: float, position: Vector) -> np.uint32:
    """Where a field holds a point near the position, or EMPTY. Far from the surface it may hold any point."""
    x, y, z = scale(position, np.float32(1 / cell))
    return _slot(np.int32(np.floor(x)), np.int32(np.floor(y)), np.int32(np.floor(z)), field)


@inlined
def _slot(x: Any, y: Any, z: Any, field: np.ndarray) -> np.uint32:
    # Cells that share a slot are at least some hundred steps apart.
    return np.uint32(x + 7919 * y + 611_953 * z & len(field) - 1)
