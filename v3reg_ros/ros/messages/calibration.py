"""What a camera_info says, as the undistorted pinhole camera that the registrar needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from sensor_msgs.msg import CameraInfo

from v3reg_ros.geometry.se3 import as_rigid

_FISHEYE = ("equidistant", "fisheye")
# How many coefficients each model has. ROS 1 drivers often leave the name out.
_COEFFICIENTS = {"": 14, "plumb_bob": 14, "rational_polynomial": 14} | dict.fromkeys(_FISHEYE, 4)


@dataclass(frozen=True, eq=False)
class Calibration:
    """intrinsics: (3, 3) of the image as published, after binning and cropping. size: its width and height.

    distortion: empty when there is none.
    T_camera_frame: (4, 4) from the frame that the image's header names to the camera.
    """

    intrinsics: np.ndarray
    size: tuple[int, int]
    model: str
    distortion: np.ndarray
    T_camera_frame: np.ndarray

    @classmethod
    def of(cls, info: CameraInfo, rectified: bool, stereo_offset: bool) -> Calibration:
        K, P = np.array(info.k).reshape(3, 3), np.array(info.p).reshape(3, 4)
        if not (K[0, 0] > 0 or P[0, 0] > 0):
            raise ValueError("camera_info has neither K nor P: calibrate the camera")
        by_projection = P[0, 0] > 0 and (rectified or not K[0, 0] > 0)
        intrinsics = (P[:, :3] if by_projection else K).copy()
        distortion = np.trim_zeros(np.array(() if rectified or by_projection else info.d, dtype=np.float64), "b")
        if len(distortion):
            count = _COEFFICIENTS.get(info.distortion_model, 0)
            if len(distortion) > count or not np.isfinite(distortion).all():
                raise ValueError(
                    f"distortion model '{info.distortion_model}' with {len(distortion)} coefficients is not "
                    "supported: subscribe to the rectified image"
                )
            distortion = np.pad(distortion, (0, count - len(distortion)))
        T_camera_frame = np.eye(4)
        if stereo_offset and by_projection:
            R = np.array(info.r).reshape(3, 3)
            baseline = np.linalg.solve(intrinsics, P[:, 3:])
            T_camera_frame = as_rigid(np.hstack([R if R.any() else np.eye(3), baseline]), "camera_info's R")
        roi, binning = info.roi, np.array([max(info.binning_x, 1), max(info.binning_y, 1)])
        intrinsics[:2, 2] += 0.5 - np.array([roi.x_offset, roi.y_offset])
        intrinsics[:2] /= binning[:, None]
        intrinsics[:2, 2] -= 0.5
        size = int((roi.width or info.width) // binning[0]), int((roi.height or info.height) // binning[1])
        return cls(intrinsics, size, info.distortion_model, distortion, T_camera_frame)

    def undistort(self, image: np.ndarray, name: str, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        """The image as a pinhole camera with `intrinsics` would have seen it. `name` goes in the error."""
        height, width = image.shape[:2]
        # One version of kitti2bag swaps the width and the height.
        excusable = [] if len(self.distortion) else [(0, 0), (height, width)]
        if self.size not in [(width, height), *excusable]:
            raise ValueError(
                f"{name} is {width}x{height} but its camera_info says {self.size[0]}x{self.size[1]}: "
                f"subscribe to the {name} image's own camera_info"
            )
        if not len(self.distortion):
            return image
        return cv2.remap(image, self._sources[0], self._sources[1], interpolation)

    @cached_property
    def _sources(self) -> tuple[np.ndarray, np.ndarray]:
        K = self.intrinsics
        if self.model in _FISHEYE:
            return cv2.fisheye.initUndistortRectifyMap(K, self.distortion, np.eye(3), K, self.size, cv2.CV_32FC1)
        return cv2.initUndistortRectifyMap(K, self.distortion, np.eye(3), K, self.size, cv2.CV_32FC1)


def fingerprint(info: CameraInfo) -> tuple:
    """All of a camera_info but its header."""
    numbers = np.concatenate([info.k, info.p, info.r, info.d]).tobytes()
    roi = info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height
    return numbers, roi, info.distortion_model, info.width, info.height, info.binning_x, info.binning_y
