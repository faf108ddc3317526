"""Open3D's RGB-D odometry, as the peer of tracking."""

from collections.abc import Callable
from typing import Any

import numpy as np
import open3d as o3d

from v3reg_ros.datasets import Sample
from v3reg_ros.evaluation.speed import motion

_odometry: Any = o3d.pipelines.odometry


def open3d_odometry(target: Sample) -> Callable[[Sample], tuple[bool, dict[str, float]]]:
    """The hybrid photometric and geometric term with its default settings, from the same prior as ours."""
    assert target.depth is not None and target.intrinsics is not None
    height, width = target.depth.shape
    key, camera = _rgbd(target), o3d.camera.PinholeCameraIntrinsic(width, height, target.intrinsics)

    def run(source: Sample) -> tuple[bool, dict[str, float]]:
        term = _odometry.RGBDOdometryJacobianFromHybridTerm()
        return _odometry.compute_rgbd_odometry(_rgbd(source), key, camera, motion(source, target), term)[0], {}

    return run


def _rgbd(sample: Sample) -> Any:
    assert sample.color is not None and sample.depth is not None
    color, depth = (o3d.geometry.Image(np.ascontiguousarray(image)) for image in (sample.color, sample.depth))
    return o3d.geometry.RGBDImage.create_from_color_and_depth(
        color, depth, 1e3 if sample.depth.dtype.kind == "u" else 1
    )
