"""RGBD-ZeroMatch (V3Reg, section 2.1.1): a source whose shared points are thinned to a chosen share."""

import numpy as np

from v3reg_ros.datasets.clouds import INDOOR_RADIUS, near
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import transform_points

LEVELS = (0.2, 0.15, 0.1, 0.05, 0.01)
BASE_OVERLAP = (0.2, 0.3)
_TOLERANCE = 0.001


def shared_points(source: Frame, target: Frame, T_target_source: np.ndarray) -> np.ndarray:
    """(N,) which source points have a target point within 5 cm."""
    return near(transform_points(T_target_source, source.points), target.points, INDOOR_RADIUS)


def thin_overlap(source: Frame, shared: np.ndarray, level: float, random: np.random.Generator) -> Frame:
    """The source with all of its own points, and so many of the shared ones that they are `level` of the whole.

    A frame holds no depth image, so nothing is left from which a removed point could come back.
    """
    own = int((~shared).sum())
    count = round(level * own / (1 - level))
    if count > shared.sum() or not own or abs(count / (count + own) - level) > _TOLERANCE:
        raise ValueError(f"{shared.sum()} shared points of {len(shared)} cannot make an overlap of {level:.0%}")
    keep = ~shared
    keep[random.permutation(np.flatnonzero(shared))[:count]] = True
    return Frame(source.points[keep], source.views, source.origin)
