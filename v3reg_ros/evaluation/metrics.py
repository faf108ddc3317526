"""How far a pose is from the truth, and the rules that call it right."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.geometry.se3 import invert, rotation_angle, transform_points

# Depth cameras' truth is itself centimetres off, so an RMSE up to this many times the limit proves nothing.
DOUBT = 1.5


@dataclass(frozen=True)
class PoseError:
    """rotation: degrees (RRE). translation: metres (RTE). rmse: metres, over the source's points.
    official_rmse: 3DMatch's estimate of the RMSE over the shared points, where `gt.info` gives one.
    """

    rotation: float
    translation: float
    rmse: float
    official_rmse: float | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> PoseError:
        """JSON has null for the infinite error of a pose that is not a number."""
        return _NO_POSE if fields["rotation"] is None else cls(**fields)


_NO_POSE = PoseError(math.inf, math.inf, math.inf, math.inf)


def pose_error(
    estimate: np.ndarray, truth: np.ndarray, points: np.ndarray, information: np.ndarray | None = None
) -> PoseError:
    """estimate, truth: T_target_source. points: (N, 3) of the source. information: (6, 6) from `gt.info`."""
    if not np.isfinite(estimate).all():
        return _NO_POSE
    residual = invert(truth) @ estimate
    points = points.astype(np.float64) if len(points) else np.zeros((1, 3))
    rmse = math.sqrt(np.square(transform_points(residual, points) - points).sum(axis=1).mean())
    official = None
    if information is not None and information[0, 0] > 0:
        quaternion = Rotation.from_matrix(residual[:3, :3]).as_quat()
        error = np.concatenate([residual[:3, 3], math.copysign(1, quaternion[3]) * quaternion[:3]])
        official = math.sqrt(max(error @ information @ error / information[0, 0], 0))
    return PoseError(math.degrees(rotation_angle(residual)), float(np.linalg.norm(residual[:3, 3])), rmse, official)


@dataclass(frozen=True)
class Rule:
    """A pose is right when each of the named errors is under its limit."""

    name: str
    text: str
    limits: dict[str, float]

    def excess(self, error: PoseError) -> float:
        """The largest error as a multiple of its limit.

        An error that cannot be measured is at its limit: doubtful, and a miss, as in the benchmark's own scripts.
        """
        errors = ((getattr(error, name), limit) for name, limit in self.limits.items())
        return max(1.0 if value is None else value / limit for value, limit in errors)

    def right(self, error: PoseError) -> bool:
        return self.excess(error) < 1

    def doubtful(self, error: PoseError) -> bool:
        return "rotation" not in self.limits and 1 <= self.excess(error) < DOUBT


RMSE_RULE = Rule("rmse", "the source's points within 0.2 m RMSE", {"rmse": 0.2})
OFFICIAL_RULE = Rule("official", "3DMatch's 0.2 m RMSE, from gt.info", {"official_rmse": 0.2})
V3REG_RULE = Rule("v3reg", "within 5 degrees and 0.6 m", {"rotation": 5.0, "translation": 0.6})
KITTI_RULE = Rule("kitti", "within 5 degrees and 2 m", {"rotation": 5.0, "translation": 2.0})
