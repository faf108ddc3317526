"""The pinhole camera, with OpenCV's axes and pixel centres at whole numbers."""

import numpy as np
from numpy.typing import ArrayLike


def as_intrinsics(matrix: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """A float64 (3, 3) camera matrix, checked against its image's (height, width)."""
    K = np.asarray(matrix, dtype=np.float64)
    if K.shape != (3, 3):
        raise ValueError(f"{name} has shape {K.shape}: give the 3x3 camera matrix")
    if not np.isfinite(K).all() or K[0, 0] <= 0 or K[1, 1] <= 0:
        raise ValueError(f"{name} has no positive focal length: calibrate the camera")
    if np.abs(K[2] - [0, 0, 1]).max() > 1e-5:
        raise ValueError(f"{name}'s last row is {K[2]}, not 0 0 1: is it transposed?")
    height, width = shape[:2]
    if not (0 < K[0, 2] < width and 0 < K[1, 2] < height) or K[0, 0] < width / 20:
        raise ValueError(
            f"{name} (focal length {K[0, 0]:g}, centre {K[0, 2]:g}, {K[1, 2]:g}) does not fit a "
            f"{width}x{height} image: give the calibration for this size, in pixels"
        )
    return K


def unproject(depth: np.ndarray, K: np.ndarray, stride: int = 1) -> np.ndarray:
    """The (N, 3) float32 points of every `stride`-th pixel that has a depth.

    depth: (H, W) float metres or uint16 millimetres; 0, 65535, NaN and infinity are holes.
    """
    first = stride // 2
    millimetres = depth.dtype.kind == "u"
    z = depth[first::stride, first::stride].astype(np.float32)
    valid = np.flatnonzero((z > 0) & (z < (65535 if millimetres else np.inf)))
    points = np.empty((*z.shape, 3), np.float32)
    x = (np.arange(first, depth.shape[1], stride) - K[0, 2]) / K[0, 0]
    y = (np.arange(first, depth.shape[0], stride) - K[1, 2]) / K[1, 1]
    z *= np.float32(0.001 if millimetres else 1)
    with np.errstate(invalid="ignore"):
        points[..., 0], points[..., 1], points[..., 2] = z * x.astype(z.dtype), z * y.astype(z.dtype)[:, None], z
    return points.reshape(-1, 3).take(valid, axis=0)


def project(points: np.ndarray, K: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Pixels (N, 2) of camera-frame points (N, 3), and which fall inside a (height, width) image."""
    pixels = points @ K[:2].T / np.maximum(points[:, 2:], 1e-6)
    inside = (pixels >= -0.5) & (pixels < np.array([shape[1], shape[0]]) - 0.5)
    return pixels, inside.all(axis=1) & (points[:, 2] > 0)
