"""Rigid transforms as 4x4 numpy arrays. `T_a_b` takes points in frame b to frame a."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

# Calibration files print rotations to as few as three decimals.
_ROTATION_TOLERANCE = 0.01


def transform_points(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply T (4, 4) to points (N, 3), keeping their precision."""
    T = T.astype(points.dtype)
    return points @ T[:3, :3].T + T[:3, 3]


def invert(T: np.ndarray) -> np.ndarray:
    """The inverse of rigid transforms (..., 4, 4)."""
    inverse = np.zeros_like(T)
    inverse[..., :3, :3] = T[..., :3, :3].swapaxes(-1, -2)
    inverse[..., :3, 3:] = -inverse[..., :3, :3] @ T[..., :3, 3:]
    inverse[..., 3, 3] = 1
    return inverse


def rotation_angle(T: np.ndarray) -> float:
    """The angle by which T (4, 4) turns, in radians."""
    R = T[:3, :3]
    return float(np.arctan2(np.linalg.norm(R - R.T) / np.sqrt(2), np.trace(R) - 1))


def adjoint(T_a_b: np.ndarray) -> np.ndarray:
    """The (6, 6) map from a twist in frame b to the same twist in frame a, translation first."""
    R, t = T_a_b[:3, :3], T_a_b[:3, 3]
    return np.block([[R, np.cross(t, R, axisb=0, axisc=0)], [np.zeros((3, 3)), R]])


def as_rigid(matrix: ArrayLike, name: str) -> np.ndarray:
    """A 4x4 or 3x4 matrix as an exact float64 rigid transform. `name` goes in the error."""
    given = np.asarray(matrix, dtype=np.float64)
    if given.shape not in ((4, 4), (3, 4)):
        raise ValueError(f"{name} has shape {given.shape}: give a 4x4 rigid transform")
    if not np.isfinite(given).all():
        raise ValueError(f"{name} holds NaN or infinity: give a 4x4 rigid transform")
    if len(given) == 4 and not np.allclose(given[3], [0, 0, 0, 1], atol=1e-4):
        raise ValueError(f"{name}'s last row is {given[3]}, not 0 0 0 1: is it transposed?")
    U, stretch, Vt = np.linalg.svd(given[:3, :3])
    if np.abs(stretch - 1).max() > _ROTATION_TOLERANCE or np.linalg.det(U @ Vt) < 0:
        raise ValueError(f"{name} scales, shears or mirrors: give a rotation and a translation")
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = U @ Vt, given[:3, 3]
    return T


def motion_of(twist: np.ndarray) -> np.ndarray:
    """The transform (4, 4) after one second of a twist (6,): translation first, in the moving frame."""
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_rotvec(twist[3:]).as_matrix(), _arc(twist[3:]) @ twist[:3]
    return T


def twist_of(T: np.ndarray) -> np.ndarray:
    """The inverse of `motion_of`."""
    turn = Rotation.from_matrix(T[:3, :3]).as_rotvec()
    return np.concatenate([np.linalg.solve(_arc(turn), T[:3, 3]), turn])


def move_covariance(T_a_b: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The covariance (6, 6) of a twist in frame b, as that of the same twist in frame a."""
    carry = adjoint(T_a_b)
    return carry @ covariance @ carry.T


def _arc(turn: np.ndarray) -> np.ndarray:
    """The (3, 3) map from a twist's translation to the chord of the arc that it follows."""
    angle, skew = np.linalg.norm(turn), np.cross(np.eye(3), turn)
    cubic = (angle - np.sin(angle)) / angle**3 if angle > 1e-3 else 1 / 6
    return np.eye(3) + 0.5 * np.sinc(angle / (2 * np.pi)) ** 2 * skew + cubic * skew @ skew
