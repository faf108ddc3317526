"""Rigid transforms as 4x4 matrices. `T_a_b` takes points in frame b to frame a."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

# A NumPy array, or within the network a tensor.
Array = TypeVar("Array", bound=Any)

# Calibration files print rotations to as few as three decimals.
_ROTATION_TOLERANCE = 0.01


def apply(T: Array, points: Array) -> Array:
    """Move points (..., N, 3) by transforms (..., 4, 4)."""
    return points @ T[..., :3, :3].swapaxes(-1, -2) + T[..., None, :3, 3]


def transform_points(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply T (4, 4) to a point (3,) or points (N, 3), keeping their precision."""
    return apply(T.astype(points.dtype), points).reshape(points.shape)


def compose(R: Array, t: Array) -> Array:
    """Transforms (..., 4, 4) from rotations (..., 3, 3) and translations (..., 3)."""
    T: Any = (np.zeros if isinstance(R, np.ndarray) else R.new_zeros)((*R.shape[:-2], 4, 4))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = R, t, 1
    return T


def invert(T: Array) -> Array:
    """The inverse of rigid transforms (..., 4, 4)."""
    R = T[..., :3, :3].swapaxes(-1, -2)
    return compose(R, -(R @ T[..., :3, 3:])[..., 0])


def procrustes(source: Array, target: Array, weights: Array, linalg: Any = np.linalg) -> Array:
    """The T_target_source of least weighted squared error (eq. 14). For tensors, give `torch.linalg`.

    source, target: (..., N, 3), or (N, 3) shared by the batch. weights: (..., N).
    """
    shares = (weights / (weights.sum(-1)[..., None] + 1e-12))[..., None, :]
    source_mean, target_mean = shares @ source, shares @ target
    U, _, Vt = linalg.svd(((target - target_mean).swapaxes(-1, -2) * shares) @ (source - source_mean))
    # Flipping the weakest axis turns a mirror image into the nearest rotation.
    R = U @ Vt - 2 * (linalg.det(U @ Vt) < 0)[..., None, None] * (U[..., 2:] @ Vt[..., 2:, :])
    return compose(R, (target_mean - source_mean @ R.swapaxes(-1, -2))[..., 0, :])


def extent_of(points: np.ndarray) -> np.ndarray:
    """(4, 4) the main axes of points (N, 3), each as long as their spread along it, and their mean."""
    columns = np.ascontiguousarray(points.T, dtype=np.float64)
    mean = columns.mean(1)
    variances, axes = np.linalg.eigh(columns @ columns.T / len(points) - np.outer(mean, mean))
    return compose(axes * np.sqrt(variances.clip(0)), mean)


def skew(vectors: np.ndarray) -> np.ndarray:
    """The matrices (..., 3, 3) that take the cross product with vectors (..., 3)."""
    return vectors[..., [[0, 2, 1], [2, 0, 0], [1, 0, 0]]] * [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]


def rotation_angle(T: np.ndarray) -> float:
    """The angle by which T (4, 4) turns, in radians."""
    R = T[:3, :3]
    return float(np.arctan2(np.linalg.norm(R - R.T) / np.sqrt(2), np.trace(R) - 1))


def adjoint(T_a_b: np.ndarray) -> np.ndarray:
    """The (6, 6) map from a twist in frame b to the same twist in frame a, translation first."""
    R, matrix = T_a_b[:3, :3], np.zeros((6, 6))
    matrix[:3, :3], matrix[:3, 3:], matrix[3:, 3:] = R, skew(T_a_b[:3, 3]) @ R, R
    return matrix


def as_rigid(matrix: ArrayLike, name: str) -> np.ndarray:
    """A 4x4 or 3x4 matrix as an exact float64 rigid transform. `name` goes in the error."""
    given = np.asarray(matrix, dtype=np.float64)
    if given.shape not in ((4, 4), (3, 4)):
        raise ValueError(f"{name} has shape {given.shape}: give a 4x4 rigid transform")
    if not np.isfinite(given).all():
        raise ValueError(f"{name} holds NaN or infinity: give a 4x4 rigid transform")
    if len(given) == 4 and np.abs(given[3] - [0, 0, 0, 1]).max() > 1e-4:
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


def move_twist(T_a_b: np.ndarray, twist: np.ndarray) -> np.ndarray:
    """A twist (6,) in frame b, as the same twist in frame a."""
    return adjoint(T_a_b) @ twist


def move_covariance(T_a_b: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The covariance (6, 6) of a twist in frame b, as that of the same twist in frame a."""
    carry = adjoint(T_a_b)
    return carry @ covariance @ carry.T


def _arc(turn: np.ndarray) -> np.ndarray:
    """The (3, 3) map from a twist's translation to the chord of the arc that it follows."""
    angle, cross = np.linalg.norm(turn), skew(turn)
    cubic = (angle - np.sin(angle)) / angle**3 if angle > 1e-3 else 1 / 6
    return np.eye(3) + 0.5 * np.sinc(angle / (2 * np.pi)) ** 2 * cross + cubic * cross @ cross
