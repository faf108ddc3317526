"""The descriptor by which a frame finds the keyframes that it is worth registering with."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from v3reg_ros.frame import Frame

if TYPE_CHECKING:
    from v3reg_ros.encoding import Encoding

_RANGE_BINS = np.geomspace(0.3, 100, 33)
_HEIGHT_BINS = np.sinh(np.linspace(-2.5, 3, 13))
# With a camera, shape only breaks ties. Without one, it is all there is.
_SHAPE_WEIGHT = 0.1


def similarities(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(Q, K) cosines between descriptors (Q, C) and (K, C), about the mean of those that are known.

    What all of them share, such as one camera's noise or one floor, tells none from another.
    """
    mean = known.mean(axis=0)
    a, b = (it / np.maximum(np.linalg.norm(it, axis=1, keepdims=True), 1e-9) for it in (queries - mean, known - mean))
    return a @ b.T


def describe(frame: Frame, encoding: Encoding) -> np.ndarray:
    """A unit vector: the pooled DINO tokens, and a histogram of range and height that ignores a LiDAR's heading."""
    points = encoding.points
    counts = np.histogram2d(np.linalg.norm(points, axis=1), points[:, 2], (_RANGE_BINS, _HEIGHT_BINS))[0].ravel()
    shape = _SHAPE_WEIGHT * np.sqrt(counts / max(counts.sum(), 1))
    descriptor = np.concatenate([encoding.descriptor * bool(frame.views), shape])
    return (descriptor / max(float(np.linalg.norm(descriptor)), 1e-9)).astype(np.float32)
