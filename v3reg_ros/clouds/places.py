"""The places in a map that explain a scan best."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.clouds.cloud_map import CloudMap
from v3reg_ros.clouds.fitting import Fit, align
from v3reg_ros.clouds.relief import Relief
from v3reg_ros.clouds.voting import balanced
from v3reg_ros.geometry.se3 import apply
from v3reg_ros.geometry.working_frame import at_most

_PROPOSED, _REFINED = 600, 60
# In voxels: the RMS distance under which two poses are one place.
SAME_PLACE = 4.0
_BLOCKED_WEIGHT, _LIKENESS_WEIGHT = 0.5, 0.4
_MARGIN, _RELATIVE_MARGIN = 0.1, 0.15


@dataclass(frozen=True)
class Place:
    """T: (4, 4) between the level frames. explained: the share of the scan that lies on the map.
    score: that share, less for free-space violations and more for colours that agree.
    """

    T: np.ndarray
    explained: float
    score: float


def find_places(
    scan: Relief,
    viewpoint: np.ndarray,
    has_origin: bool,
    cloud_map: CloudMap,
    prior: np.ndarray | None = None,
    level: bool = False,
) -> list[Place]:
    """Different places, best first. A prior (4, 4) competes as an equal. level: as in `Grid.vote`."""
    if not scan.standing.any():
        return []
    T = cloud_map.grid.vote(scan, viewpoint, _PROPOSED, level)
    if len(T):
        some = icp_sample(scan, 150)
        T = align(align(T, some, cloud_map.coarse, 4), some, cloud_map.fine, 3)
        order = np.argsort(-_score(Fit.of(T, balanced(scan, 300), None, cloud_map.fine, cloud_map.relief.tints)))
        T = T[order[distinct(T[order], scan)]]
    more = icp_sample(scan, 600)
    if prior is not None:
        T = np.concatenate([T, align(prior[None], more, cloud_map.coarse, 6)])
    if not len(T):
        return []
    T = align(T, more, cloud_map.fine, 8)
    fit = Fit.of(T, balanced(scan, 1500), viewpoint if has_origin else None, cloud_map.fine, cloud_map.relief.tints)
    order = np.argsort(-(scores := _score(fit)), kind="stable")
    return [Place(T[i], float(fit.explained[i]), float(scores[i])) for i in order[distinct(T[order], scan)]]


def stands_out(scores: list[float]) -> bool:
    """Whether the first of some scores, which are about 1 at most, is clearly above the rest."""
    return scores[0] - max(scores[1:], default=0.0) >= max(_MARGIN, _RELATIVE_MARGIN * scores[0])


def apart(first: np.ndarray, second: np.ndarray, scan: Relief) -> np.ndarray:
    """The RMS distance in voxels between where poses (..., 4, 4) put a scan."""
    offsets = apply(first - second, at_most(32, scan.points))
    return np.sqrt(np.square(offsets).sum(axis=-1).mean(axis=-1)) / scan.voxel


def distinct(T: np.ndarray, scan: Relief) -> list[int]:
    """Those of some poses (H, 4, 4) that are not the same place as an earlier one, `_REFINED` at most."""
    kept: list[int] = []
    left = np.arange(len(T))
    while len(left) and len(kept) < _REFINED:
        kept.append(int(left[0]))
        left = left[apart(T[left], T[left[0]], scan) > SAME_PLACE]
    return kept


def icp_sample(scan: Relief, count: int) -> Relief:
    """For ICP, which needs the ground too."""
    standing = np.flatnonzero(scan.standing)
    if scan.ground is None:
        return balanced(scan, count)
    return scan.part(np.concatenate([at_most(count, standing), at_most(count // 3, np.flatnonzero(~scan.standing))]))


def _score(fit: Fit) -> np.ndarray:
    return fit.explained * (1 + _LIKENESS_WEIGHT * fit.likeness) - _BLOCKED_WEIGHT * fit.blocked
