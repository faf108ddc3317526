"""A benchmark: pairs that load on demand, and the rules that judge them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from v3reg_ros.datasets.cache import digest
from v3reg_ros.datasets.clouds import INDOOR_VOXEL, thin
from v3reg_ros.evaluation.metrics import PoseError, Rule, pose_error
from v3reg_ros.frame import Frame


@dataclass(frozen=True, eq=False)
class Problem:
    """Two frames and the true T_target_source. information: (6, 6) from 3DMatch's `gt.info`."""

    source: Frame
    target: Frame
    truth: np.ndarray
    overlap: float
    information: np.ndarray | None = None

    def error(self, estimate: np.ndarray) -> PoseError:
        return pose_error(estimate, self.truth, self._voxels, self.information)

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Of all that the source and the target hold."""
        return _digest(self.source), _digest(self.target)

    @cached_property
    def _voxels(self) -> np.ndarray:
        # Voxels weigh surfaces by their area, where pixels would favour what is near.
        return thin(self.source.points, INDOOR_VOXEL)


@dataclass(frozen=True, eq=False)
class Pair:
    """load: raises ValueError or OSError when a frame is missing or damaged. seed: of a repeated construction."""

    scene: str
    band: str
    source: str
    target: str
    load: Callable[[], Problem]
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.scene}: {self.source} onto {self.target}"


@dataclass(frozen=True, eq=False)
class Benchmark:
    """rules: the first decides precision and calibration. min_overlap: pairs below it are dropped.
    notes: what a reader must know to compare the figures.
    """

    title: str
    preset: str
    pairs: list[Pair]
    rules: tuple[Rule, ...]
    notes: tuple[str, ...] = ()
    min_overlap: float = 0.0
    has_images: bool = True


def _digest(frame: Frame) -> str:
    # Rounding keeps the last bits of a matrix product, which differ between processors, out of the digest.
    views = [part for it in frame.views for part in (it.image, it.intrinsics, it.T_camera_sensor.round(6) + 0.0)]
    return digest(frame.points, None if frame.origin is None else frame.origin.round(6) + 0.0, *views)
