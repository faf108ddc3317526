"""The ATE of Open3D's RGB-D odometry, frame to frame with its default settings, on a posed recording."""

import argparse
import statistics
import time
from pathlib import Path

import cv2
import numpy as np
import open3d as o3d

from v3reg_ros.datasets import Sample, open_sequence
from v3reg_ros.evaluation.trajectory import Errors, Trajectory


def as_rgbd(sample: Sample) -> o3d.geometry.RGBDImage:
    """Open3D needs colour aligned to depth."""
    color, (height, width) = sample.color, sample.depth.shape
    if sample.color_intrinsics is not None:
        color = cv2.warpPerspective(color, sample.intrinsics @ np.linalg.inv(sample.color_intrinsics), (width, height))
    scale = 1000.0 if sample.depth.dtype == np.uint16 else 1.0
    return o3d.geometry.RGBDImage.create_from_color_and_depth(*map(o3d.geometry.Image, (color, sample.depth)), scale, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use one frame in so many")
    args = parser.parse_args()
    sequence, odometry = open_sequence(args.folder), o3d.pipelines.odometry
    poses, truths, seconds, pose, before = {}, {}, [], np.eye(4), None
    for sample in map(sequence.load, range(0, len(sequence), args.every)):
        start, image = time.perf_counter(), as_rgbd(sample)
        camera = o3d.camera.PinholeCameraIntrinsic(*sample.depth.shape[::-1], sample.intrinsics)
        if before is not None:
            jacobian = odometry.RGBDOdometryJacobianFromHybridTerm()
            pose = pose @ odometry.compute_rgbd_odometry(image, before, camera, np.eye(4), jacobian)[1]
            seconds.append(time.perf_counter() - start)
        poses[sample.stamp], truths[sample.stamp], before = pose, sample.T_world_sensor, image
    errors = Errors.of(Trajectory.of(poses), Trajectory.of(truths))
    print(f"{len(poses)} frames: ATE {errors.ate:.3f} m, median {1e3 * statistics.median(seconds):.0f} ms a frame")


if __name__ == "__main__":
    main()
