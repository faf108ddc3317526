"""What gravity, or a flat floor, says about a pose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.geometry.se3 import compose, skew

# How far a wheeled robot rocks and rises on a floor that counts as flat, in radians and metres.
_FLOOR_TILT, _FLOOR_HEIGHT = 0.02, 0.02
# A pose is ruled out when it tilts by this many standard deviations, and by this many radians more.
_DEVIATIONS, _LEEWAY = 4.0, 0.1
# Likewise when it leaves the floor by this share of the range.
_OFF_THE_FLOOR = 0.15


@dataclass(frozen=True, eq=False)
class Level:
    """up: (3,) a unit vector in the sensor's frame, good to `deviation` radians.
    height: of the sensor in the map, for a robot that stays on one floor.
    """

    up: np.ndarray
    deviation: float
    height: float | None = None
    SIZE: ClassVar[int] = 5

    @classmethod
    def on_floor(cls, T_base_sensor: np.ndarray) -> Level:
        return cls(T_base_sensor[2, :3].copy(), _FLOOR_TILT, float(T_base_sensor[2, 3]))

    @classmethod
    def from_array(cls, numbers: np.ndarray) -> Level:
        *up, deviation, height = numbers.tolist()
        if len(up) != 3 or not (deviation > 0 and abs(np.linalg.norm(up) - 1) < 1e-3):
            raise ValueError("a keyframe's level is not a direction and a deviation")
        return cls(np.array(up), deviation, height if np.isfinite(height) else None)

    def as_array(self) -> np.ndarray:
        return np.array([*self.up, self.deviation, np.nan if self.height is None else self.height])

    def allows(self, pose: np.ndarray, median_range: float) -> bool:
        """Whether the sensor can have this pose (4, 4) in a level map."""
        upright = pose[2, :3] @ self.up > np.cos(min(_DEVIATIONS * self.deviation + _LEEWAY, np.pi))
        return bool(upright and (self.height is None or abs(pose[2, 3] - self.height) < _OFF_THE_FLOOR * median_range))

    def upright(self, T_base_sensor: np.ndarray) -> np.ndarray:
        """The T_map_base (4, 4) with no shift and the least turn that makes the map level."""
        up = T_base_sensor[:3, :3] @ self.up
        axis = np.cross(up, (0, 0, 1.0))
        sine = np.linalg.norm(axis)
        turn = np.arctan2(sine, up[2]) * (axis / sine if sine > 1e-9 else np.array([1.0, 0, 0]))
        return compose(Rotation.from_rotvec(turn).as_matrix(), np.zeros(3))

    @staticmethod
    def linearise(levels: np.ndarray, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For levels (N, SIZE) at poses (N, 4, 4): whitened errors (N, 3), and their slopes (N, 3, 6) in a twist."""
        up, deviation, height, R = levels[:, :3], levels[:, 3:4], levels[:, 4], poses[:, :3, :3]
        errors, slopes = np.zeros((len(levels), 3)), np.zeros((len(levels), 3, 6))
        errors[:, :2] = (R @ up[..., None])[:, :2, 0] / deviation
        slopes[:, :2, 3:] = -(R @ skew(up))[:, :2] / deviation[..., None]
        errors[:, 2] = np.nan_to_num(poses[:, 2, 3] - height) / _FLOOR_HEIGHT
        slopes[:, 2, :3] = R[:, 2] * np.isfinite(height)[:, None] / _FLOOR_HEIGHT
        return errors, slopes


def flattened(T_map_base: np.ndarray) -> np.ndarray:
    """Poses (..., 4, 4) with their x, y and heading alone."""
    heading = np.arctan2(T_map_base[..., 1, 0] - T_map_base[..., 0, 1], T_map_base[..., 0, 0] + T_map_base[..., 1, 1])
    flat = np.broadcast_to(np.eye(4), T_map_base.shape).copy()
    flat[..., 0, 0] = flat[..., 1, 1] = np.cos(heading)
    flat[..., 0, 1], flat[..., 1, 0], flat[..., :2, 3] = -np.sin(heading), np.sin(heading), T_map_base[..., :2, 3]
    return flat
