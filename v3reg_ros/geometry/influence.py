"""How much each neighbour counts at each of KPConv's kernel points (Thomas et al. 2019). None of it is learned."""

import itertools

import numpy as np

from v3reg_ros.geometry.descriptor import line_to, within
from v3reg_ros.geometry.vectors import at, dot, put, scale, unit, vector
from v3reg_ros.runtime.kernels import Floats, Floats2, Ints2, kernel

# The centre, and the directions of a cube's six faces and eight corners.
_DIRECTIONS = [unit(step) for step in itertools.product((0, -1, 1), repeat=3) if step.count(0) != 1]
KERNEL = (0.66 * np.array(_DIRECTIONS)).astype(np.float32)
KERNEL_REACH = 0.7
# What the kernel is fixed to.
AXES = ("sensor", "normal", "upright")


@kernel
def influences(
    queries: Floats2, cloud: Floats2, distances: Floats2, indices: Ints2, radius: float, axes: int, up: Floats
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sparse matrix (Q K, N) of max(0, 1 - |x - x_k| / reach) over the count of neighbours within the radius.

    queries: (Q, 6), cloud: (N, 6) points with normals. axes: an index in `AXES`. up: (3,).
    Returns where each row starts, and the columns and values.
    """
    most, entries = indices.size * len(KERNEL) + 1, np.uint64(0)
    starts, columns = np.empty(len(queries) * len(KERNEL), np.int32), np.empty(most, np.int32)
    values, x = np.empty(most, np.float32), np.empty((indices.shape[1], 3), np.float32)
    weights, kernel = np.empty((indices.shape[1], 16), np.float32), np.zeros((3, 16), np.float32)
    for k in range(len(KERNEL)):
        put(kernel[:, k], at(KERNEL, k))
    for q in range(len(queries)):
        inside = within(distances, q, radius)
        for j in range(inside):
            line = line_to(at(queries, q), at(cloud, indices[q, j]), distances[q, j], radius)
            distance, rise, climb = distances[q, j] / radius, dot(line, at(queries, q, 3)), dot(line, vector(up))
            if axes == 0:
                put(x[j], scale(line, distance))
            elif axes == 1:
                put(x[j], (1.6 * distance - 0.8, rise, dot(line, at(cloud, indices[q, j], 3))))
            else:
                put(x[j], (1.4 * np.sqrt(max(1 - climb**2, 0)) * distance - 0.7, climb * distance, rise * distance))
        share = np.float32(1 / (KERNEL_REACH * max(inside, 1)))
        for j in range(inside):
            a, b, c = at(x, j)
            for k in range(16):
                gap = np.sqrt((a - kernel[0, k]) ** 2 + (b - kernel[1, k]) ** 2 + (c - kernel[2, k]) ** 2)
                weights[j, k] = (np.float32(KERNEL_REACH) - gap) * share
        for k in range(len(KERNEL)):
            starts[q * len(KERNEL) + k] = entries
            for j in range(inside):
                weight = weights[j, k]
                columns[entries], values[entries] = indices[q, j], weight
                entries += np.uint64(weight > 0)
    return starts, columns[:entries], values[:entries]
