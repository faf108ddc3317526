"""Symmetric aliases: poses that a symmetric scene cannot tell from a given one.

Seen from its other side, a bare box looks the same. The true pose then overlaps less than the false one, and is
seldom proposed, so it is looked for here.
"""

import numpy as np

from v3reg_ros.geometry.se3 import compose, skew
from v3reg_ros.pose.constants import DOUBT
from v3reg_ros.pose.features import contradiction
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.verification import verify

_LEVEL = 0.9  # cosine
_OFF_THE_PLANE = 1.5  # voxels
_OUTLIERS = 0.02
_TOLERANCE, _GUESSED_TOLERANCE = 0.055, 0.25  # share in free space
_SIMILAR = 0.3  # share of the seen surface whose intensity does not differ
_AREA = 150.0


def alias_plausibility(T: np.ndarray, pair: Pair, shared: np.ndarray) -> float:
    """1 where a pose (4, 4), turned about what stands on the overlap's main plane, still covers much surface, and
    neither free space nor intensity is against it. shared: (n,) the source's dense points in the overlap.
    """
    frame, layer = pair.source.directions.frame, pair.source.dense
    local, level = frame.T @ layer.points.take(shared, 0).T, np.abs(frame.T @ layer.normals.take(shared, 0).T) > _LEVEL
    main = level.sum(1).argmax()
    if not len(floor := np.sort(local[main, level[main]])):
        return 0.0
    standing = np.sort(local[:, np.abs(local[main] - floor[(len(floor) - 1) // 2]) > _OFF_THE_PLANE * pair.voxel])
    if (count := standing.shape[1]) <= 2 * _OUTLIERS * len(shared):
        return 0.0
    centre = frame @ standing[:, [int(count * _OUTLIERS), int(count * (1 - _OUTLIERS))]].mean(1)
    quarter = np.outer(frame[:, main], frame[:, main]) + skew(frame[:, main])
    turns = np.array([quarter, quarter @ quarter, quarter.T])
    # Any floor fits itself turned, so without free space every pose would have an alias.
    aliases = verify(T @ compose(turns, centre - turns @ centre), pair, False, 600, 1.5, guess=True)
    e = aliases.contact
    # Free space from a guessed viewpoint hardly counts against an alias that leaves little hidden.
    guessed = (pair.kind == "without_origin") & (aliases.hidden < e["upright"] / 2)
    clear = np.exp(-np.square(contradiction(aliases) / np.where(guessed, _GUESSED_TOLERANCE, _TOLERANCE)))
    similar = (1 - (e["texture"] - e["same_texture"]) / (e["seen"] + DOUBT)) / _SIMILAR
    return min(float((e["upright"] * clear * similar.clip(0, 1)).max()) / _AREA, 1.0)
