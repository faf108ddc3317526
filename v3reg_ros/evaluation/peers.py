"""Other methods, with their authors' recommended settings, to run on the same pairs."""

from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import open3d as o3d
from scipy.spatial import KDTree

from v3reg_ros.datasets.cache import digest
from v3reg_ros.datasets.cloud_files import to_open3d
from v3reg_ros.evaluation.methods import Estimate, Method
from v3reg_ros.frame import Frame, View
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.runtime.outputs import silenced

_VOXELS = {"indoor": 0.05, "outdoor": 0.3}
_FAILED = Estimate(np.eye(4), accepted=False)
_registration: Any = o3d.pipelines.registration


class Open3DFpfh:
    """FPFH, RANSAC and point-to-plane ICP, as in Open3D's tutorial. It has no verdict, so it accepts every pose."""

    name, has_matches = "open3d", False

    def __init__(self, voxel: float) -> None:
        self.voxel, self.identity = voxel, digest(Path(__file__), voxel, o3d.__version__)

    def prepare(self, frame: Frame) -> tuple[Any, Any, Any] | None:
        if len(frame.points) < 3:
            return None
        whole = to_open3d(frame.points)
        coarse, fine = whole.voxel_down_sample(self.voxel), whole.voxel_down_sample(0.4 * self.voxel)
        for cloud in (coarse, fine):
            cloud.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(2 * self.voxel, 30))
        if frame.origin is not None:
            coarse.orient_normals_towards_camera_location(frame.origin)
        search = o3d.geometry.KDTreeSearchParamHybrid(5 * self.voxel, 100)
        return coarse, _registration.compute_fpfh_feature(coarse, search), fine

    def align(self, source: tuple[Any, Any, Any] | None, target: tuple[Any, Any, Any] | None) -> Estimate:
        if source is None or target is None:
            return _FAILED
        o3d.utility.random.seed(0)
        with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
            rough = _registration.registration_ransac_based_on_feature_matching(
                source[0], target[0], source[1], target[1], True, *_ransac_settings(1.5 * self.voxel, 100_000)
            )
            planes = _registration.TransformationEstimationPointToPlane()
            fine = _registration.registration_icp(source[2], target[2], 0.4 * self.voxel, rough.transformation, planes)
        return Estimate(np.array(fine.transformation), accepted=rough.fitness > 0)


class KissMatcher:
    """KISS-Matcher's defaults for the voxel size. Its interface describes both clouds anew for each pair."""

    name, has_matches = "kiss-matcher", False
    _MIN_INLIERS = 5

    def __init__(self, voxel: float) -> None:
        if util.find_spec("kiss_matcher") is None:
            raise ValueError("KISS-Matcher is not installed: pip install 'v3reg_ros[bench]'")
        self.library = import_module("kiss_matcher")
        self.voxel, self.identity = voxel, digest(Path(__file__), voxel, metadata.version("kiss-matcher"))

    def prepare(self, frame: Frame) -> np.ndarray:
        return frame.points.astype(np.float32)

    def align(self, source: np.ndarray, target: np.ndarray) -> Estimate:
        if min(len(source), len(target)) < 100:
            return _FAILED
        with silenced():
            matcher = self.library.KISSMatcher(self.library.KISSMatcherConfig(self.voxel))
            solution = matcher.estimate(source, target)
        T = np.eye(4)
        T[:3, :3], T[:3, 3] = solution.rotation, solution.translation
        return Estimate(T, accepted=solution.valid and matcher.get_num_final_inliers() >= self._MIN_INLIERS)


class SiftDepth:
    """RootSIFT with Lowe's ratio test, lifted to the points that the images show, and RANSAC."""

    name, has_matches = "sift", False
    _RATIO = 0.8
    _MIN_INLIERS = 15

    def __init__(self, voxel: float) -> None:
        self.voxel, self.identity = voxel, digest(Path(__file__), voxel, cv2.__version__, o3d.__version__)

    def prepare(self, frame: Frame) -> list[tuple[np.ndarray, np.ndarray]]:
        described = (self._describe(frame.points, view) for view in frame.views)
        return [found for found in described if found is not None]

    def align(
        self, source: list[tuple[np.ndarray, np.ndarray]], target: list[tuple[np.ndarray, np.ndarray]]
    ) -> Estimate:
        # Image by image, since the same corner in two views of a fragment would fail the ratio test.
        matches = np.array(
            [
                (source_points[best.queryIdx], target_points[best.trainIdx])
                for source_points, source_descriptors in source
                for target_points, target_descriptors in target
                for best, second in cv2.BFMatcher().knnMatch(source_descriptors, target_descriptors, k=2)
                if best.distance < self._RATIO * second.distance
            ]
        ).reshape(-1, 2, 3)
        T = ransac(matches[:, 0], matches[:, 1], 1.5 * self.voxel, 100_000)
        inliers = np.linalg.norm(transform_points(T, matches[:, 0]) - matches[:, 1], axis=1) < 1.5 * self.voxel
        return Estimate(T, accepted=int(inliers.sum()) >= self._MIN_INLIERS)

    @staticmethod
    def _describe(points: np.ndarray, view: View) -> tuple[np.ndarray, np.ndarray] | None:
        grey = cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY)
        keypoints, descriptors = cv2.SIFT.create().detectAndCompute(grey, None)
        in_camera = transform_points(view.T_camera_sensor, points.astype(np.float64))
        pixels, inside = project(in_camera, view.intrinsics, grey.shape)
        if len(keypoints) < 2 or inside.sum() < 2:
            return None
        corners = np.array([keypoint.pt for keypoint in keypoints])
        gaps, nearest = KDTree(pixels[inside]).query(corners)
        rays = np.column_stack([corners, np.ones(len(corners))]) @ np.linalg.inv(view.intrinsics).T
        lifted = transform_points(invert(view.T_camera_sensor), rays * in_camera[inside][nearest, 2:])
        # Further from a point than the points' own spacing, a corner lies in a hole of the depth.
        solid = gaps < np.sqrt(grey.size / inside.sum())
        roots = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1e-9))
        return (lifted[solid], roots[solid]) if solid.sum() >= 2 else None


def make_peer(name: str, preset: str) -> Method:
    peers: dict[str, Any] = {peer.name: peer for peer in (Open3DFpfh, KissMatcher, SiftDepth)}
    return peers[name](_VOXELS[preset])


def ransac(source: np.ndarray, target: np.ndarray, radius: float, iterations: int) -> np.ndarray:
    """Open3D's T_target_source from matched points (M, 3); the identity when there are too few."""
    if len(source) < 3:
        return np.eye(4)
    matches = o3d.utility.Vector2iVector(np.repeat(np.arange(len(source), dtype=np.int32)[:, None], 2, axis=1))
    o3d.utility.random.seed(0)
    found = _registration.registration_ransac_based_on_correspondence(
        to_open3d(source), to_open3d(target), matches, *_ransac_settings(radius, iterations)
    )
    return np.array(found.transformation)


def _ransac_settings(radius: float, iterations: int) -> tuple[Any, ...]:
    checks = [
        _registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        _registration.CorrespondenceCheckerBasedOnDistance(radius),
    ]
    rigid = _registration.TransformationEstimationPointToPoint(False)
    return radius, rigid, 3, checks, _registration.RANSACConvergenceCriteria(iterations, 0.999)
