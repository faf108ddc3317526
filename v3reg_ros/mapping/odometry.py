"""The smooth pose in `odom`, and what the motion so far says of the next frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.geometry.se3 import invert, motion_of, move_covariance, rotation_angle, twist_of
from v3reg_ros.mapping.keyframe_map import Waypoint
from v3reg_ros.mapping.observation import Observation

# After a longer gap, in seconds, the last velocity says nothing.
_LONGEST_GAP = 1.0
# Standard deviations, in shares of the range and in radians: of any prediction, of an unknown speed a second, of a
# measured one, and of the acceleration.
_LEAST, _SPEED, _SPEED_NOISE, _ACCELERATION = 0.01, 0.5, 0.03, 0.5
# Of the robot's own odometry, as a share of the way.
_SLIP = 0.05


@dataclass(frozen=True, eq=False)
class Prediction:
    """gap: seconds since the frame before, if that was posed and is recent. elapsed: since the last pose.
    way: metres that the robot's own odometry has counted since a pose with no free direction; None without it.
    coasted: seconds since that pose. moving: whether a velocity or odometry went into it.
    """

    T_odom_sensor: np.ndarray
    gap: float | None = None
    elapsed: float = np.inf
    way: float | None = None
    coasted: float = np.inf
    moving: bool = False

    def deviation(self, median_range: float, seconds: float) -> float:
        """As a share of the range, after so many seconds on the prediction alone."""
        if self.way is not None:
            return _LEAST + _SLIP * self.way / median_range
        return _LEAST + (_SPEED_NOISE * seconds + _ACCELERATION * seconds**2 / 2 if self.moving else _SPEED * seconds)


@dataclass(frozen=True, eq=False)
class Last:
    """The last frame with a pose. founded: it began a segment. fixed_at, way: as `Prediction` counts from."""

    observation: Observation
    waypoint: Waypoint
    founded: bool
    T_odom_sensor: np.ndarray
    covariance: np.ndarray
    overlap: float
    fixed_at: float
    way: float


class Odometry:
    """velocity: (6,) the sensor's twist a second, if the last two frames were posed."""

    def __init__(self) -> None:
        self.last: Last | None = None
        self.velocity: np.ndarray | None = None

    def predict(self, observation: Observation, tracking: bool) -> Prediction:
        """By the robot's odometry or else at constant velocity, with the gyroscope's turn where there is one."""
        last, T_base_sensor = self.last, observation.T_base_sensor
        given = None if observation.T_odom_base is None else observation.T_odom_base @ T_base_sensor
        if last is None:
            start = observation.level.upright(T_base_sensor) if observation.level else np.eye(4)
            return Prediction(start @ T_base_sensor if given is None else given)
        elapsed = observation.stamp - last.observation.stamp
        gap = elapsed if tracking and 0 < elapsed <= _LONGEST_GAP else None
        motion, counted = observation.motion_since(last.observation)
        way = (
            last.way + float(np.linalg.norm(motion[:3, 3]) + rotation_angle(motion))
            if counted and motion is not None
            else None
        )
        moving = counted or bool(gap and self.velocity is not None)
        if not counted:
            steady = motion_of(self.velocity * gap) if gap and self.velocity is not None else np.eye(4)
            if motion is not None:
                steady[:3, :3] = motion[:3, :3]
            motion = steady
        predicted = last.T_odom_sensor @ motion if given is None else given
        elapsed = elapsed if elapsed > 0 else np.inf
        return Prediction(predicted, gap, elapsed, way, abs(observation.stamp - last.fixed_at), moving)

    def advance(self, last: Last, motion: np.ndarray | None, gap: float | None) -> tuple[np.ndarray | None, ...]:
        """Take the next pose, and return the base's twist a second and its covariance, where those are known.

        motion: (4, 4) of the sensor since the last pose, where it was followed and not searched for.
        """
        before, self.last, self.velocity = self.last, last, None
        if not gap or before is None or motion is None:
            return None, None
        self.velocity, T_base_sensor = twist_of(motion) / gap, last.observation.T_base_sensor
        velocity = twist_of(before.observation.T_base_sensor @ motion @ invert(T_base_sensor)) / gap
        return velocity, move_covariance(T_base_sensor, last.covariance + before.covariance) / gap**2
