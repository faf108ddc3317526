"""Symmetric aliases: poses that a symmetric scene cannot tell from a given one.

Seen from its other side, a bare box looks the same. The true pose then overlaps less than the false one, and is
seldom proposed, so it is looked for here. No score of the false pose alone can show that.
"""

import numpy as np

from v3reg_ros.geometry.se3 import compose, skew
from v3reg_ros.pose.constants import DOUBT, SURFACE_TOLERANCE
from v3reg_ros.pose.contact import color_rows, contacts
from v3reg_ros.pose.correlation import PATCH
from v3reg_ros.pose.evidence import Evidence, contradicted_share
from v3reg_ros.pose.free_space import sight
from v3reg_ros.pose.pair import Pair

# From here an alias is as plausible as the pose.
PLAUSIBLE = 1 / 3
_LEVEL = 0.9  # cosine
_OFF_THE_PLANE = 1.5  # voxels
_OUTLIERS = 0.02
_SAMPLES, _SCALE = 600, 1.5
_TOLERANCE, _GUESSED_TOLERANCE = 0.055, 0.25  # share in free space
_SIMILAR = 0.3  # share of the seen surface whose intensity does not differ
_AREA = 150.0
# A flat patch tells sides apart from the first of these correlations, and in full from the second.
_CHANCE, _CLEAR = 0.3, 0.5
# This many such patches leave no alias plausible.
_TELLING_PATCHES = 3.3


def alias_plausibility(T: np.ndarray, pair: Pair, shared: np.ndarray, marks: float) -> float:
    """1 where a pose (4, 4), turned about what stands on the overlap's main plane, still covers much surface, and
    neither free space nor intensity is against it.

    shared: (n,) the source's dense points in the overlap. marks: from `shared_marks`.
    """
    unmarked = 1 - (1 - PLAUSIBLE) * marks / _TELLING_PATCHES
    if unmarked <= 0 or (turns := _turns(pair, shared)) is None:
        return 0.0
    aliases, a, b, voxel = T @ turns, pair.source.coarse, pair.target.coarse, pair.voxel
    tolerance = SURFACE_TOLERANCE * voxel * _SCALE
    found = contacts(aliases, a, b, min(_SAMPLES, len(a.points)), _SAMPLES, pair.source.area(voxel), tolerance)
    # Any floor fits itself turned, so without free space every pose would have an alias.
    seen = sight(aliases, pair, _SAMPLES // 3, 1, _SCALE, guess=True)
    # Free space from a guessed viewpoint hardly counts against an alias that leaves little hidden.
    guessed = (pair.kind == "without_origin") & (seen.hidden < found.upright / 2)
    contradicted = contradicted_share(seen.violation, found.touching)
    clear = np.exp(-np.square(contradicted / np.where(guessed, _GUESSED_TOLERANCE, _TOLERANCE)))
    colors = color_rows(aliases, a, b, found, voxel, tolerance)
    similar = (1 - colors.unlike / (colors.seen + DOUBT)) / _SIMILAR
    return unmarked * min(float((found.upright * clear * similar.clip(0, 1)).max()) / _AREA, 1.0)


def shared_marks(evidence: Evidence, pose: int) -> float:
    """How many flat patches hold the same mark in both images, which shows that both saw the same side."""
    if "patches" not in evidence.tables:
        return 0.0
    rows = evidence.tables["patches"].rows[pose].view(PATCH)
    both_ways = np.minimum(rows["agreed_weak"], rows["agreed_strong"]) / 2
    return float((((both_ways - _CHANCE) / (_CLEAR - _CHANCE)).clip(0, 1) * (1.5 - 2 * rows["rough"]).clip(0, 1)).sum())


def _turns(pair: Pair, shared: np.ndarray) -> np.ndarray | None:
    """(3, 4, 4) by one, two and three right angles about what stands on the overlap's main plane, if anything does."""
    frame, layer = pair.source.directions.frame, pair.source.dense
    local, level = frame.T @ layer.points.take(shared, 0).T, np.abs(frame.T @ layer.normals.take(shared, 0).T) > _LEVEL
    main = level.sum(1).argmax()
    if not len(floor := np.sort(local[main, level[main]])):
        return None
    standing = np.sort(local[:, np.abs(local[main] - floor[(len(floor) - 1) // 2]) > _OFF_THE_PLANE * pair.voxel])
    if (count := standing.shape[1]) <= 2 * _OUTLIERS * len(shared):
        return None
    centre = frame @ standing[:, [int(count * _OUTLIERS), int(count * (1 - _OUTLIERS))]].mean(1)
    quarter = np.outer(frame[:, main], frame[:, main]) + skew(frame[:, main])
    turns = np.array([quarter, quarter @ quarter, quarter.T])
    return compose(turns, centre - turns @ centre)
