"""A depth camera's bend: the smooth error in disparity that makes its flat walls curved, the more so the further."""

import numpy as np

# Six terms of a quadratic across the image, which grow with depth, and a change of scale that offsets them.
TERMS = 6
NO_BEND = np.zeros(TERMS + 1)
# Metres. A depth camera sees little beyond it.
_FURTHEST_MEDIAN = 8.0


def is_depth_image(points: np.ndarray, origin: np.ndarray | None) -> bool:
    """Whether points (N, 3) are in the optical frame of the depth camera that measured them."""
    if origin is None or origin.any() or not len(points):
        return False
    in_front = (np.abs(points[:, :2]).max(axis=1) < 3 * points[:, 2]).all()
    return bool(in_front and np.median(points[::16, 2]) < _FURTHEST_MEDIAN)


def terms(points: np.ndarray) -> np.ndarray:
    """(N, TERMS) the relative change in each point's range, for a unit of each term."""
    x, y, z = points[:, 0], points[:, 1], np.maximum(points[:, 2], 1e-3)
    return np.stack([z, x, y, x * x / z, y * y / z, x * y / z], axis=1)


def straightened(points: np.ndarray, bend: np.ndarray) -> np.ndarray:
    return points * (1 + terms(points) @ bend[:TERMS] + bend[TERMS]).astype(points.dtype)[:, None]
