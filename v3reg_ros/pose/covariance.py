"""How far, and which way, each pose may be off."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from v3reg_ros.geometry.se3 import skew
from v3reg_ros.pose.constants import GAP_NOISE

# Rotations are weighed against translations at this distance, in voxels.
_LEVER = 10.0
# A direction with no information is given this little, per squared voxel.
_LEAST = 1e-3


@dataclass(frozen=True)
class Uncertainty:
    """The shape of each pose's error, before a calibration sets its size.

    shape: (H, 6, 6) the inverse information of a twist about the overlap's `centre` (H, 3), in the target's axes.
    weakest: (H,) the information in the least constrained direction, per squared voxel.
    predicted_rmse: (H,) in voxels, by which errors of that shape move the source's points.
    """

    shape: np.ndarray
    centre: np.ndarray
    weakest: np.ndarray
    predicted_rmse: np.ndarray

    @classmethod
    def of(
        cls, T: np.ndarray, information: np.ndarray, centre: np.ndarray, extent: np.ndarray, voxel: float
    ) -> Uncertainty:
        """T: (H, 4, 4). information: (parts, H, 6, 6). extent: (4, 4) of the source's points."""
        units = np.array([voxel] * 3 + [1 / _LEVER] * 3)
        # Where colour sits off depth, slopes disagree and give less than no information. That takes none from shape.
        strengths, axes = np.linalg.eigh(information * units * units[:, None])
        strengths, axes = np.linalg.eigh((axes * strengths.clip(0)[..., None, :] @ axes.swapaxes(2, 3)).sum(0))
        strengths, axes = np.maximum(strengths, _LEAST), axes * units[:, None]
        shape = axes / strengths[:, None] @ axes.swapaxes(1, 2)
        # A twist turns the points' three main axes, and both turns and shifts their mean.
        levers = (T @ extent)[:, :3].swapaxes(1, 2) - extent[3, :, None] * centre[:, None]
        shifted = np.broadcast_to(extent[3, :, None, None] * np.eye(3), (len(T), 4, 3, 3))
        motion = np.concatenate([shifted, -skew(levers)], axis=-1).reshape(len(T), 12, 6)
        return cls(shape, centre, strengths[:, 0], np.sqrt((motion @ shape * motion).sum((1, 2))) / voxel)


class Viewing(NamedTuple):
    """How two frames see their overlap. area: in points a voxel apart. voxel, range: metres. overlap: its share."""

    area: Any
    voxel: Any
    range: Any
    overlap: Any


def sized(shape: np.ndarray, viewing: Viewing, noise: Mapping[str, float]) -> np.ndarray:
    """Covariances (..., 6, 6) from their shapes, given the numbers of a `calibration.Noise`.

    Noise averages out over the area. A sensor's own errors, such as bent depth and colour that sits off it, do not.
    They grow with range, and cancel only as far as both frames see the same.
    """
    area, voxel, distance, overlap = map(np.asarray, viewing)
    unshared = (1 - overlap) ** noise["fade"]
    warp = unshared * (noise["warp"] * distance / (GAP_NOISE * voxel)) ** 2
    shift = (noise["translation"] * voxel) ** 2 + unshared * (noise["shift"] * distance) ** 2
    turn = noise["rotation"] ** 2 + unshared * noise["turn"] ** 2
    floors = np.stack([shift] * 3 + [turn] * 3, -1)[..., None] * np.eye(6)
    return (noise["scale"] * (area + 1) ** -noise["shrink"] + warp)[..., None, None] * shape + floors
