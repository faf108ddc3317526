"""Telling the room from something that stands close in front of the sensor, and may move."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from v3reg_ros.frame import Frame

_SAMPLES = 1000
# With a smaller share of the points, the refiner's robust kernel is enough.
_LEAST_SHARE = 0.3
_LEAST_BACKGROUND = 0.05
# The share of the variance that lies between two layers. Evenly spread ranges, as on a floor, give 0.75.
_LAYERED = 0.78


def background_of(frame: Frame) -> Frame | None:
    """The frame without its near layer, if it has a large one. Otsu's threshold on log range finds the layers."""
    if frame.origin is None or len(frame.points) < _SAMPLES:
        return None
    offsets = frame.points - frame.origin.astype(frame.points.dtype)
    squares = np.einsum("ij,ij->i", offsets, offsets)
    sample = squares[:: len(squares) // _SAMPLES]
    sample = np.sort(sample[sample > 0])
    if len(sample) < _SAMPLES / 10:
        return None
    levels = np.log(sample, dtype=np.float64)
    levels -= levels.mean()
    near = np.arange(1, len(levels)) / len(levels)
    between = (np.cumsum(levels)[:-1] / len(levels)) ** 2 / (near * (1 - near))
    split = int(between.argmax())
    if between[split] <= _LAYERED * levels.var() or not _LEAST_SHARE < near[split] < 1 - _LEAST_BACKGROUND:
        return None
    far = squares > sample[split]
    return replace(frame, points=frame.points[far], semantics=None if frame.semantics is None else frame.semantics[far])
