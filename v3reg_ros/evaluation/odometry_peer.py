"""Open3D's RGB-D odometry, as the peer of tracking: its hybrid term, with its default settings."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import open3d as o3d

from v3reg_ros.datasets import Sample
from v3reg_ros.evaluation.speed import motion

_odometry: Any = o3d.pipelines.odometry
_FURTHEST = 4.0  # metres: its odometry's own default


def odometry_against(target: Sample) -> Callable[[Sample, np.ndarray], tuple[bool, np.ndarray]]:
    """A function from a source and a prior (4, 4) to whether it succeeded, and T_target_source."""
    assert target.depth is not None and target.intrinsics is not None
    height, width = target.depth.shape
    key, camera = _rgbd(target), o3d.camera.PinholeCameraIntrinsic(width, height, target.intrinsics)
    term = _odometry.RGBDOdometryJacobianFromHybridTerm()
    return lambda source, prior: _odometry.compute_rgbd_odometry(_rgbd(source), key, camera, prior, term)[:2]


def open3d_odometry(target: Sample) -> Callable[[Sample], tuple[bool, dict[str, float]]]:
    """To be timed, from the same prior as ours."""
    follow = odometry_against(target)
    return lambda source: (follow(source, motion(source, target))[0], {})


def _rgbd(sample: Sample) -> Any:
    """Open3D needs colour aligned to depth."""
    assert sample.color is not None and sample.depth is not None and sample.intrinsics is not None
    color, scale = sample.color, 1e3 if sample.depth.dtype.kind == "u" else 1
    if sample.color_intrinsics is not None:
        to_depth = sample.intrinsics @ np.linalg.inv(sample.color_intrinsics)
        color = cv2.warpPerspective(color, to_depth, sample.depth.shape[::-1])
    images = [o3d.geometry.Image(np.ascontiguousarray(image)) for image in (color, sample.depth)]
    return o3d.geometry.RGBDImage.create_from_color_and_depth(images[0], images[1], scale, _FURTHEST)
