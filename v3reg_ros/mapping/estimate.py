"""What the tracker gives back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.query import Fix
from v3reg_ros.mapping.state import State


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where the base is. T_odom_base never jumps. T_map_odom is None in a segment that has not met the map.

    covariance: (6, 6) of the pose relative to its keyframe, as a twist in the base's frame.
    velocity, velocity_covariance: the base's twist a second; None unless the frame before was posed too.
    """

    T_odom_base: np.ndarray
    T_map_odom: np.ndarray | None
    covariance: np.ndarray
    velocity: np.ndarray | None = None
    velocity_covariance: np.ndarray | None = None

    @property
    def T_map_base(self) -> np.ndarray | None:
        return None if self.T_map_odom is None else self.T_map_odom @ self.T_odom_base


@dataclass(frozen=True, eq=False)
class Update:
    """What came of one observation. Without an estimate, `fix` is the best of the rejected attempts.

    places: how many places in the map a frame without an estimate fits. They wait for later frames.
    """

    observation: Observation
    state: State
    estimate: Estimate | None
    fix: Fix | None
    timings: dict[str, float]
    places: int = 0
