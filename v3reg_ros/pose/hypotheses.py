"""Poses from matches that are mostly wrong, by the lengths and angles that a rigid motion keeps."""

import math

import numpy as np

from v3reg_ros.geometry.se3 import procrustes
from v3reg_ros.geometry.vectors import at, dot, move, rows_of, sub
from v3reg_ros.geometry.voxels import voxel_keys
from v3reg_ros.pose.constants import CONSENSUS_BEND, CONSENSUS_GROUP
from v3reg_ros.runtime.kernels import Doubles2, Doubles3, Floats, Floats2, Ints, Ints2, kernel


def consistent_poses(source: np.ndarray, target: np.ndarray, count: int, tolerance: float) -> np.ndarray:
    """Up to `count` poses (H, 4, 4), each from one match and those that share most compatible matches with it.

    source, target: (M, 6) matched points and their normals, best first.
    """
    # The best matches are the seeds, but those come last that repeat a better one's two places.
    places = voxel_keys(source, 2 * tolerance) * 0x2545F491 ^ voxel_keys(target, 2 * tolerance)
    repeats = np.ones(len(source), bool)
    repeats[np.unique(places, return_index=True)[1]] = False
    seeds = repeats.argsort(kind="stable")[:count]
    graph = _compatibility(np.ascontiguousarray(source.T), np.ascontiguousarray(target.T), tolerance)
    shared = _second_order(graph, seeds)
    members = np.argsort(-shared)[:, :CONSENSUS_GROUP].copy()
    weights = np.c_[np.ones(len(seeds)), _leading(graph, members, shared)]
    members = np.c_[seeds, members]

    def tips(oriented: np.ndarray) -> np.ndarray:
        """Both ends of each normal, so that the fit also holds when the points lie along a line."""
        points, normals = oriented[:, :3], 2 * tolerance * oriented[:, 3:]
        return np.hstack([points + normals, points - normals]).take(members, 0).reshape(len(seeds), -1, 3)

    return procrustes(tips(source), tips(target), weights.repeat(2, axis=1))


@kernel
def _compatibility(source: Floats2, target: Floats2, tolerance: float) -> np.ndarray:
    """(M, M) 1 where two matches can both be right. source, target: (6, M)."""
    count, tolerance_, bend = source.shape[1], np.float32(tolerance), np.float32(CONSENSUS_BEND)
    graph, a, b = np.empty((count, count), np.float32), source.T, target.T
    for i in range(count):
        p, n, q, m = at(a, i), at(a, i, 3), at(b, i), at(b, i, 3)
        for j in range(count):
            u, v = sub(at(a, j), p), sub(at(b, j), q)
            here, there = math.sqrt(dot(u, u)), math.sqrt(dot(v, v))
            kept = (abs(here - there) < tolerance_) & (abs(dot(n, at(a, j, 3)) - dot(m, at(b, j, 3))) < bend)
            # Matches that are neighbours agree whatever the pose, so they say nothing about it.
            graph[i, j] = kept & (here + there > np.float32(3) * tolerance_)
    return graph


@kernel
def _second_order(graph: Floats2, seeds: Ints) -> np.ndarray:
    """(H, M) for each match that is compatible with a seed, how many are compatible with both."""
    shared = np.zeros((len(seeds), len(graph)), np.float32)
    for h in range(len(seeds)):
        for i in range(len(graph)):
            if graph[seeds[h], i]:
                count = np.float32(0)
                for j in range(len(graph)):
                    count += graph[seeds[h], j] * graph[i, j]
                shared[h, i] = count
    return shared


@kernel
def _leading(graph: Floats2, members: Ints2, shared: Floats2) -> np.ndarray:
    """(H, n) weights up to 1 that single out each group's largest clique, by replicator dynamics."""
    size = members.shape[1]
    weights, pull, local = np.empty(members.shape), np.empty(size), np.empty((size, size))
    for h in range(len(members)):
        for i in range(size):
            weights[h, i] = shared[h, members[h, i]] + 1e-3
            for j in range(size):
                local[i, j] = graph[members[h, i], members[h, j]]
        for _ in range(4):
            largest = 0.0
            for i in range(size):
                total = 1e-6
                for j in range(size):
                    total += local[i, j] * weights[h, j]
                pull[i] = weights[h, i] * total
                largest = max(largest, pull[i])
            for i in range(size):
                weights[h, i] = pull[i] / largest
    return weights


@kernel
def inliers(
    T: Doubles3, source: Floats2, target: Floats2, scores: Floats, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """How many matches each pose (H, 4, 4) brings within a radius, and their share of all the scores (M,)."""
    counts, support, pairs = np.empty(len(T)), np.empty(len(T)), np.empty((6, len(scores)), np.float32).T
    total = 1e-20
    for i in range(len(scores)):
        total += scores[i]
        for axis in range(3):
            pairs[i, axis], pairs[i, axis + 3] = source[i, axis], target[i, axis]
    for h in range(len(T)):
        rows, count, weight = rows_of(T[h]), np.float32(0), np.float32(0)
        for i in range(len(scores)):
            error = sub(move(rows, at(pairs, i)), at(pairs, i, 3))
            inside = np.float32(dot(error, error) < np.float32(radius**2))
            count, weight = count + inside, weight + inside * scores[i]
        counts[h], support[h] = count, weight / total
    return counts, support


def signatures(T: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """(H, 12) as far from each other as the RMS distance between where the poses put points of some extent."""
    return (T[:, :3] @ extent).reshape(len(T), 12)


@kernel
def best_distinct(poses: Doubles2, apart: float, most: int) -> np.ndarray:
    """Indices of up to `most` ranked poses, given as `signatures`, each `apart` from all the better ones."""
    chosen, count = np.empty(most + 1, np.int64), 0
    for h in range(len(poses)):
        chosen[count], distinct = h, count < most
        for better in chosen[:count]:
            square = 0.0
            for c in range(12):
                square += (poses[h, c] - poses[better, c]) ** 2
            distinct &= square >= apart**2
        count += distinct
    return chosen[:count]
