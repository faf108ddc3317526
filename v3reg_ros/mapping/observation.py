"""What the tracker is given."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.motion import deskew

# Metres. No sensor is this far from its own frame's origin, so such points are in some world's coordinates.
_FAR = 250.0


@dataclass(frozen=True, eq=False)
class Observation:
    """A frame in its sensor's coordinates, at `stamp` seconds. T_odom_base is the robot's own odometry, if any.

    delays: (N,) seconds after the stamp at which each point was measured, for a scan that is not deskewed yet.
    T_wheels_base: (4, 4) by an odometry that only serves as a prior, in any fixed frame.
    R_gyro_base: (3, 3) likewise, by a gyroscope. level: which way is up.
    """

    frame: Frame
    stamp: float
    T_base_sensor: np.ndarray = field(default_factory=lambda: np.eye(4))
    T_odom_base: np.ndarray | None = None
    delays: np.ndarray | None = None
    T_wheels_base: np.ndarray | None = None
    R_gyro_base: np.ndarray | None = None
    level: Level | None = None

    def __post_init__(self) -> None:
        if self.delays is not None and self.delays.shape != (len(self.frame.points),):
            raise ValueError(f"the delays have shape {self.delays.shape}: give one for each finite point")

    @property
    def nbytes(self) -> int:
        return self.frame.points.nbytes + sum(view.image.nbytes for view in self.frame.views)

    def motion_since(self, earlier: Observation) -> tuple[np.ndarray | None, bool]:
        """The sensor's motion (4, 4) by the robot's other sensors, if any, and whether they know its translation."""
        pairs = (earlier.T_odom_base, self.T_odom_base), (earlier.T_wheels_base, self.T_wheels_base)
        motion = next((invert(then) @ now for then, now in pairs if then is not None and now is not None), None)
        counted = motion is not None
        # A clock that has jumped back starts the gyroscope's sum anew.
        if earlier.R_gyro_base is not None and self.R_gyro_base is not None and self.stamp > earlier.stamp:
            motion = np.eye(4) if motion is None else motion
            motion[:3, :3] = earlier.R_gyro_base.T @ self.R_gyro_base
        return None if motion is None else invert(earlier.T_base_sensor) @ motion @ self.T_base_sensor, counted

    def deskewed(self, velocity: np.ndarray | None) -> Observation:
        """velocity: (6,) the sensor's twist a second, if it is known."""
        if self.delays is None or velocity is None:
            return self
        frame = replace(self.frame, points=deskew(self.frame.points, self.delays, velocity))
        return replace(self, frame=frame, delays=None)

    def centred(self) -> Observation:
        """The same about its sensor, if it is georeferenced. Keyframes hold small numbers, and poses the large ones."""
        frame, shift = self.frame, np.eye(4)
        if frame.origin is not None:
            shift[:3, 3] = frame.origin
        elif len(frame.points):
            shift[:3, 3] = np.median(frame.points[:: len(frame.points) // 512 + 1], axis=0)
        if np.linalg.norm(shift[:3, 3]) < _FAR:
            return self
        views = tuple(replace(view, T_camera_sensor=view.T_camera_sensor @ shift) for view in frame.views)
        points, origin = (frame.points - shift[:3, 3]).astype(np.float32), None if frame.origin is None else np.zeros(3)
        frame = replace(frame, points=points, views=views, origin=origin)
        return replace(self, frame=frame, T_base_sensor=self.T_base_sensor @ shift)
