"""Voxel means, at a given size or under a point budget."""

import math

import numpy as np

from v3reg_ros.runtime.kernels import Ints, Reals2, inlined, kernel

# A budget may be exceeded by this factor.
_LEEWAY = 1.1
EMPTY = -1


@inlined
def _every_third_bit(coordinate: float) -> int:
    bits = (int(np.floor(coordinate)) + (1 << 20)) & 0x1FFFFF
    bits = (bits | bits << 32) & 0x1F00000000FFFF
    bits = (bits | bits << 16) & 0x1F0000FF0000FF
    bits = (bits | bits << 8) & 0x100F00F00F00F00F
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3
    return (bits | bits << 2) & 0x1249249249249249


@kernel
def voxel_keys(points: Reals2, size: float) -> np.ndarray:
    """(N,) the Morton code of the cell that holds each point (N, 3). Cells with near codes are near each other."""
    keys = np.empty(len(points), np.int64)
    for i in range(len(points)):
        x, y, z = points[i, 0] / size, points[i, 1] / size, points[i, 2] / size
        keys[i] = _every_third_bit(x) << 2 | _every_third_bit(y) << 1 | _every_third_bit(z)
    return keys


@inlined
def slots_for(entries: int) -> int:
    """The size of a hash table: a power of two, and at least twice the entries."""
    slots = 2
    while slots < 2 * entries:
        slots *= 2
    return slots


@inlined
def slot_of(key: int, table: np.ndarray, keys: np.ndarray) -> int:
    """The slot that holds the key's index in `keys`, or the empty one that should."""
    slot = (key ^ key >> 29) * 0x2545F4914F6CDD1D >> 32 & len(table) - 1
    while table[slot] != EMPTY and keys[table[slot]] != key:
        slot = slot + 1 & len(table) - 1
    return slot


@kernel
def group(keys: Ints) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys (M,) as they first occur, and the index (N,) of each of the keys (N,) among them."""
    table = np.full(slots_for(len(keys)), EMPTY, np.int32)
    distinct, index, count = np.empty_like(keys), np.empty_like(keys), 0
    for i in range(len(keys)):
        slot = slot_of(keys[i], table, distinct)
        if table[slot] == EMPTY:
            table[slot], distinct[count] = count, keys[i]
            count += 1
        index[i] = table[slot]
    return distinct[:count], index


@kernel
def pool(values: Reals2, index: Ints, groups: int) -> np.ndarray:
    """(groups, C) the mean of the values (N, C) in each group (N,)."""
    width = values.shape[1]
    sums, means = np.zeros((groups, width + 1)), np.empty((groups, width), values.dtype)
    for i in range(len(values)):
        sums[index[i], width] += 1
        for c in range(width):
            sums[index[i], c] += values[i, c]
    for g in range(groups):
        for c in range(width):
            means[g, c] = sums[g, c] / max(sums[g, width], 1)
    return means


def downsample(values: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean (M, C) in each occupied voxel, in Morton order, and each row's voxel (N,). Rows start with x, y, z."""
    distinct, index = group(voxel_keys(values, size))
    rank = np.empty_like(distinct)
    rank[distinct.argsort()] = np.arange(len(distinct))
    voxel = rank.take(index)
    return pool(values, voxel, len(distinct)), voxel


def fits(count: int, fewest: int, most: int) -> bool:
    return 0.9 * fewest <= count <= _LEEWAY * most


def fit_voxel(points: np.ndarray, size: float, fewest: int, most: int) -> float:
    """The voxel size nearest to `size` that leaves about `fewest` to `most` points."""
    smallest = size / 8
    # A sparse cloud never fills more voxels, however small they get.
    fewest = min(fewest, len(points) // 4)
    for _ in range(6):
        count = len(group(voxel_keys(points, size))[0])
        if fits(count, fewest, most):
            break
        size = max(smallest, size * math.sqrt(count / min(max(count, fewest), most)))
    return size
