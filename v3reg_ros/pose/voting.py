"""Hough votes: once the rotation is known, each match votes for a translation."""

import math

import numpy as np

from v3reg_ros.geometry.se3 import compose
from v3reg_ros.geometry.vectors import at, dot, rotate, rows_of, sub
from v3reg_ros.geometry.voxels import EMPTY, slot_of, slots_for
from v3reg_ros.pose.constants import MATCH_VOTE, VOTE_FACING, VOTING_MATCHES
from v3reg_ros.pose.pair import Pair
from v3reg_ros.runtime.kernels import Doubles2, Doubles3, Floats, Floats2, kernel

Voters = tuple[np.ndarray, np.ndarray, np.ndarray]


def voters(pair: Pair) -> Voters:
    """Source and target points with normals (n, 6), and weights (n,) of about 1.

    The best matches crowd into a few patches. So each place also votes, with those that are most like it.
    """
    source, target, best = pair.similarity.source, pair.similarity.target, pair.similar_places
    first, second = (
        pair.source.coarse.oriented(source.places.centres),
        pair.target.coarse.oriented(target.places.centres),
    )
    weights = np.exp(np.take_along_axis(pair.similarity.table[:-1], best, 1).ravel())
    return (
        np.concatenate([pair.first[:VOTING_MATCHES], first.repeat(best.shape[1], axis=0)]),
        np.concatenate([pair.second[:VOTING_MATCHES], second.take(best.ravel(), 0)]),
        np.concatenate([np.full_like(pair.scores[:VOTING_MATCHES], MATCH_VOTE), weights / weights.mean()]),
    )


def vote(
    R: np.ndarray, favour: np.ndarray, voting: Voters, axes: np.ndarray, cell: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The poses (H, 4, 4) with most votes over rotations R (K, 3, 3), and their votes (H,).

    favour: (K,) multiplies each rotation's votes. axes: a Manhattan frame.
    """
    rotations = compose(R, np.zeros(3))
    scores, rotation, shifts = _tally(rotations, *voting, np.ascontiguousarray(axes.T), cell)
    scores *= favour.astype(np.float32).take(rotation)
    best = np.argpartition(-scores, most)[:most] if most < len(scores) else np.arange(len(scores))
    return compose(R[rotation[best]], shifts[best]), scores[best]


@kernel
def _tally(
    rotations: Doubles3, source: Floats2, target: Floats2, weights: Floats, axes: Doubles2, cell: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each bin that got a vote: its score, its rotation's index, and its votes' mean translation."""
    count, bins = len(weights), 0
    scores, rotation = np.empty(2 * count * len(rotations), np.float32), np.empty(2 * count * len(rotations), np.int32)
    shifts, normals = np.empty((len(scores), 3), np.float32), np.empty((6, count), np.float32).T
    sides, facing, voting = np.empty((count, 3), np.float32), np.empty(count, np.bool_), np.empty(count + 1, np.uint32)
    keys, sums = np.empty(2 * count, np.int64), np.empty((2 * count, 6), np.float32)
    for i in range(count):
        for axis in range(3):
            normals[i, axis], normals[i, axis + 3] = source[i, axis + 3], target[i, axis + 3]
            sides[i, axis] = weights[i] * dot(at(axes, axis), at(target, i, 3)) ** 2
    for r in range(len(rotations)):
        R, voters, used = rows_of(rotations[r]), 0, 0
        for i in range(count):
            facing[i] = dot(rotate(R, at(normals, i)), at(normals, i, 3)) > np.float32(VOTE_FACING)
        for i in range(count):
            voting[voters] = i
            voters += facing[i]
        table = np.full(slots_for(4 * voters), EMPTY, np.int32)
        for i in voting[:voters]:
            t = sub(at(target, i), rotate(R, at(source, i)))
            # Two grids, half a cell apart, so that no peak is split by a cell's edge.
            for grid in range(2):
                key = grid
                for axis in range(3):
                    key = key << 20 | math.floor(t[axis] / cell + grid / 2) & 0xFFFFF
                slot = slot_of(key, table, keys)
                if table[slot] == EMPTY:
                    table[slot], keys[used] = used, key
                    for c in range(6):
                        sums[used, c] = 0
                    used += 1
                for axis in range(3):
                    sums[np.uint32(table[slot]), axis] += sides[i, axis]
                    sums[np.uint32(table[slot]), axis + 3] += weights[i] * t[axis]
        for b in range(used):
            # Votes from surfaces that face different ways fix a translation; any number from one plane do not.
            x, y, z = at(sums, b)
            scores[bins + b], rotation[bins + b] = math.sqrt(x) + math.sqrt(y) + math.sqrt(z), r
            for axis in range(3):
                shifts[bins + b, axis] = sums[b, axis + 3] / max(x + y + z, np.float32(1e-30))
        bins += used
    return scores[:bins], rotation[:bins], shifts[:bins]
