"""The conventions of ROS for poses, and undoing the motion within a scan."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

# From a camera's optical axes (z forward, y down) to its body's (x forward, z up).
T_BODY_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def from_quaternion(numbers: ArrayLike) -> np.ndarray:
    """The transform (4, 4) of x, y, z, qx, qy, qz, qw."""
    numbers = np.asarray(numbers, dtype=np.float64)
    if not np.isfinite(numbers).all() or not numbers[3:].any():
        raise ValueError(f"{numbers.tolist()} is not a position and a quaternion")
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_quat(numbers[3:]).as_matrix(), numbers[:3]
    return T


def to_quaternion(T: np.ndarray) -> np.ndarray:
    """x, y, z, qx, qy, qz, qw of a transform (4, 4)."""
    return np.concatenate([T[:3, 3], Rotation.from_matrix(T[:3, :3]).as_quat()])


def deskew(points: np.ndarray, delays: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """Where points (N, 3) were at one moment, given how many seconds (N,) after it each was measured.

    velocity: (6,) the sensor's twist a second. The series is good to 0.2% for a turn of 0.2 rad.
    """
    linear, angular = velocity.astype(points.dtype).reshape(2, 3)
    spin = np.cross(angular, np.eye(3, dtype=points.dtype))
    delays = delays.astype(points.dtype)[:, None]
    flow = points @ spin + linear
    return points + delays * (flow + delays / 2 * (flow @ spin))
