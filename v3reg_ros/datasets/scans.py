"""LiDAR scans as the KITTI protocols prepare them: paired, cropped, turned, and with refined truth."""

import numpy as np
import open3d as o3d
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.cache import cached, digest
from v3reg_ros.datasets.cloud_files import to_open3d
from v3reg_ros.datasets.pair_lists import ListedPair
from v3reg_ros.datasets.sequence import Sequence
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import transform_points

SPLITS = {"train": ("00", "01", "02", "03", "04", "05"), "val": ("06", "07"), "test": ("08", "09", "10")}
_PAIR_DISTANCE = 10.0
_LOOK_AHEAD = 100
# The published test set leaves this pair out, which gives its 555.
_LEFT_OUT = ("kitti-08", "000015", "000058")
_ICP_VOXEL = 0.2
_ICP_RADII = (1.0, 0.4, 0.2)


def consecutive_pairs(sequence: Sequence) -> list[ListedPair]:
    """The papers' pairs: each scan with the last one within 10 m of it, going on from the scan after that.

    The distance is between camera 0's positions. The LiDAR's differ by centimetres in a bend, which is enough to
    move a pair by one scan, and every pair after it.
    """
    point = (*sequence.reference, 1.0)
    posed = [(name, T[:3] @ point) for name, T in zip(sequence.names, sequence.poses, strict=True) if T is not None]
    pairs, start = [], 0
    while start < len(posed):
        ahead = posed[start : start + _LOOK_AHEAD]
        distances = np.array([np.linalg.norm(position - ahead[0][1]) for _, position in ahead])
        step = max(int(np.argmax(distances > _PAIR_DISTANCE)) - 1, 0)
        if step and (sequence.name, ahead[0][0], ahead[step][0]) != _LEFT_OUT:
            pairs.append(ListedPair(ahead[step][0], ahead[0][0], "10m", distance=float(distances[step])))
        start += step + 1
    return pairs


def crop_to_views(frame: Frame) -> Frame:
    """Only the points that fall in an image."""
    if not frame.views:
        raise ValueError("there is no image to crop the scan to: add the camera's folder, or use whole scans")
    inside = [
        project(transform_points(view.T_camera_sensor, frame.points), view.intrinsics, view.image.shape)[1]
        for view in frame.views
    ]
    return Frame(frame.points[np.any(inside, axis=0)], frame.views, frame.origin)


def random_heading(random: np.random.Generator) -> np.ndarray:
    """A turn (4, 4) about z by any angle."""
    T = np.eye(4)
    T[:3, :3] = Rotation.from_euler("z", random.uniform(-np.pi, np.pi)).as_matrix()
    return T


def refine_truth(source: np.ndarray, target: np.ndarray, T_target_source: np.ndarray) -> np.ndarray:
    """The pose after point-to-plane ICP between two whole scans (N, 3)."""

    def refine() -> np.ndarray:
        icp = o3d.pipelines.registration
        moving, fixed = (to_open3d(points).voxel_down_sample(_ICP_VOXEL) for points in (source, target))
        fixed.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(5 * _ICP_VOXEL, 20))
        T = T_target_source
        for radius in _ICP_RADII:
            # The robust loss keeps other traffic from dragging the pose along.
            method = icp.TransformationEstimationPointToPlane(icp.TukeyLoss(radius / 2))
            T = icp.registration_icp(
                moving, fixed, radius, T, method, icp.ICPConvergenceCriteria(1e-5, 1e-5)
            ).transformation
        return np.array(T)

    return cached("truth", digest(_ICP_VOXEL, _ICP_RADII, source, target, T_target_source.round(6) + 0.0), refine)
