"""From a bundle of messages, their calibration and TF to the tracker's observation."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
from sensor_msgs.msg import CameraInfo

from v3reg_ros.frame import Frame, View
from v3reg_ros.geometry.se3 import invert, motion_of, twist_of
from v3reg_ros.mapping.motion import from_quaternion
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.ros.messages.aids import Aid, Aids
from v3reg_ros.ros.messages.calibration import Calibration, fingerprint
from v3reg_ros.ros.messages.clouds import decode_cloud
from v3reg_ros.ros.messages.conversions import frame_of, nanoseconds_of
from v3reg_ros.ros.messages.images import decode_color, decode_depth
from v3reg_ros.ros.messages.intake import Bundle, Stream
from v3reg_ros.ros.messages.more_cameras import MoreCameras
from v3reg_ros.ros.messages.topics import is_rectified, kind_of
from v3reg_ros.ros.messages.transforms import LATEST, NotYet, Transforms
from v3reg_ros.ros.settings import NodeConfig

_NAME_HINTS = {"color": ("color", "rgb"), "depth": ("depth",)}
# The robot's velocity is taken over this many nanoseconds before the frame.
_VELOCITY_SPAN = 10**8
# The cosine of 45 degrees.
_UPRIGHT = 0.7


class Assembler:
    """warnings: doubts about the set-up that do not stop a frame, by what they concern."""

    def __init__(self, config: NodeConfig, transforms: Transforms, streams: Mapping[str, Stream]) -> None:
        self._config, self._transforms, self._streams = config, transforms, streams
        self._infos: dict[str, CameraInfo] = {}
        self._calibrations: dict[tuple[str, bool], tuple[tuple, Calibration]] = {}
        self._optical_frames: dict[tuple[str, str], str] = {}
        self.warnings: dict[str, str] = {}
        self.aids, self.more_cameras = Aids(config, transforms, self.warnings), MoreCameras(config)
        self._topics, self._more_roles, self._aided = config.subscriptions, list(config.more_cameras), bool(config.aids)

    def hear(self, role: str, info: CameraInfo) -> None:
        self._infos[role] = info

    def assemble(self, bundle: Bundle, velocity: np.ndarray | None = None, patient: bool = False) -> Observation:
        """velocity: (6,) the sensor's last twist a second. Raises NotYet, or a ValueError that names the topic.

        patient: also raise NotYet for the image of a further camera that may still come.
        """
        config, stamp = self._config, bundle.stamp
        sensor, depth_camera = frame_of(bundle.ranging.header), None
        camera = color_camera = None
        if bundle.color is not None:
            camera = config.camera_frame or self._optical(frame_of(bundle.color.header), "color")
            aligned = sensor == frame_of(bundle.color.header)
            rectified = is_rectified(
                config, self._streams["color"].topic, self._streams[config.range_role].topic, aligned
            )
            color_camera = self._calibration("color_info", rectified["color"])
            if config.sensor == "rgbd":
                info = "depth_info" if self._has_own_camera(bundle) else "color_info"
                depth_camera = self._calibration(info, rectified["depth"])
                sensor = camera if aligned else self._optical(sensor, "depth")
        T_base_sensor = self._transforms.lookup(config.base_frame, sensor, stamp)
        T_odom_base = None
        if config.tf_mode == "map_to_odom":
            T_odom_base = self._transforms.lookup(config.odom_frame, config.base_frame, stamp)
        images = self._more_images(stamp, patient)
        views: tuple[View, ...] = ()
        if camera is not None and color_camera is not None:
            T_camera_sensor = color_camera.T_camera_frame @ self._extrinsic(camera, sensor, stamp)
            if depth_camera is not None:
                T_camera_sensor = T_camera_sensor @ invert(depth_camera.T_camera_frame)
                T_base_sensor = T_base_sensor @ invert(depth_camera.T_camera_frame)
            with _blaming(config.topics.color):
                image = color_camera.undistort(decode_color(bundle.color), "colour")
                views = (View(image, color_camera.intrinsics, T_camera_sensor),)
        with _blaming(self._topics[config.range_role]):
            if depth_camera is not None:
                frame, delays = self._depth_frame(bundle.ranging, depth_camera, views[0]), None
            else:
                points, delays = self._scan(bundle)
                frame = Frame(points, views, np.zeros(3))
        if (delays is not None or images) and config.tf_mode == "map_to_odom":
            velocity = self._robot_velocity(sensor, stamp, velocity)
        aid = self.aids.at(stamp / 1e9, T_base_sensor) if self._aided else Aid()
        velocity = aid.velocity(velocity)
        if images:
            frame = dataclasses.replace(frame, views=views + self._more_views(images, sensor, stamp, velocity))
        priors = aid.T_wheels_base, aid.R_gyro_base, aid.level
        return Observation(frame, stamp / 1e9, T_base_sensor, T_odom_base, delays, *priors).deskewed(velocity)

    def _more_images(self, stamp: int, patient: bool) -> dict[str, Any]:
        images = {}
        for role in self._more_roles:
            try:
                images[role] = self.more_cameras.nearest(role, stamp, patient)
            except NotYet:
                raise
            except ValueError as error:
                self.warnings[role] = f"{self._topics[role]} is not used: {error}"
        return images

    def _more_views(
        self, images: Mapping[str, Any], sensor: str, stamp: int, velocity: np.ndarray | None
    ) -> tuple[View, ...]:
        views = []
        for role, image in images.items():
            try:
                rectified = is_rectified(self._config, self._topics[role], "", False)["color"]
                camera = self._calibration(f"{role}_info", rectified)
                frame = self._optical(frame_of(image.header), role)
                T_camera_sensor = camera.T_camera_frame @ self._transforms.lookup(frame, sensor, stamp)
                # The scan is moved to the first camera's stamp, and this image was taken a little before or after.
                if velocity is not None and self._config.deskew:
                    lead = (nanoseconds_of(image.header.stamp) - stamp) / 1e9
                    T_camera_sensor = T_camera_sensor @ motion_of(-velocity * lead)
                views.append(View(camera.undistort(decode_color(image), "colour"), camera.intrinsics, T_camera_sensor))
                self.warnings.pop(role, None)
            except ValueError as error:
                self.warnings[role] = f"{self._topics[role]} is not used: {error}"
        return tuple(views)

    def _depth_frame(self, message: Any, camera: Calibration, view: View) -> Frame:
        depth = camera.undistort(decode_depth(message, self._config.depth_scale), "depth", cv2.INTER_NEAREST)
        frame = Frame.from_rgbd(view.image, depth, camera.intrinsics, view.intrinsics, view.T_camera_sensor)
        if self._config.min_range:
            return dataclasses.replace(frame, points=frame.points[self._in_range(frame.points)])
        return frame

    def _scan(self, bundle: Bundle) -> tuple[np.ndarray, np.ndarray | None]:
        """Its points (N, 3), and where they need deskewing, each one's seconds (N,) after the bundle's stamp."""
        points, delays = decode_cloud(bundle.ranging, self._config.max_points, self._config.time_offset)
        kept = self._in_range(points)
        points = points.compress(kept, axis=0)
        lead = (nanoseconds_of(bundle.ranging.header.stamp) - bundle.stamp) / 1e9
        if not self._config.deskew or (delays is None and not lead):
            return points, None
        return points, np.full(len(points), lead) if delays is None else delays[kept] + lead

    def _in_range(self, points: np.ndarray) -> np.ndarray:
        """Which points are real. A ray with no return comes as NaN or zero, which deskewing would move."""
        with np.errstate(all="ignore"):
            squares = np.einsum("ij,ij->i", points, points)
            return (squares > self._config.min_range**2) & (squares < np.inf)

    def _robot_velocity(self, sensor: str, stamp: int, otherwise: np.ndarray | None) -> np.ndarray | None:
        try:
            before, now = (
                self._transforms.lookup(self._config.odom_frame, sensor, when)
                for when in (max(stamp - _VELOCITY_SPAN, 1), stamp)
            )
        except NotYet:
            return otherwise
        return twist_of(invert(before) @ now) / (_VELOCITY_SPAN / 1e9)

    def _extrinsic(self, camera: str, sensor: str, stamp: int) -> np.ndarray:
        if self._config.camera_extrinsic:
            return from_quaternion(self._config.camera_extrinsic)
        return self._transforms.lookup(camera, sensor, stamp)

    def _has_own_camera(self, bundle: Bundle) -> bool:
        """Aligned depth is in the colour camera's frame, and may come beside the unaligned camera's calibration."""
        frame = frame_of(bundle.ranging.header)
        if "depth_info" not in self._config.inputs:
            return False
        if frame != frame_of(bundle.color.header):
            return True
        return "depth_info" in self._infos and frame_of(self._infos["depth_info"].header) in (frame, "")

    def _calibration(self, role: str, rectified: bool) -> Calibration:
        if role not in self._infos:
            raise NotYet(f"no camera_info on {self._topics[role]}")
        info = self._infos[role]
        key = fingerprint(info)
        if (role, rectified) not in self._calibrations or self._calibrations[role, rectified][0] != key:
            with _blaming(self._topics[role]):
                self._calibrations[role, rectified] = key, Calibration.of(info, rectified, self._config.stereo_offset)
        return self._calibrations[role, rectified][1]

    def _optical(self, frame: str, role: str) -> str:
        """The frame to use for an image whose header may name the camera's body, where x and not z is forward."""
        if "optical" in frame or not frame:
            return frame
        if (frame, role) not in self._optical_frames:
            subject = role if role == kind_of(role) else f"{role} frame"
            problem = f"{self._topics[role]} is in frame '{frame}', which is not an optical frame"
            if likely := self._transforms.optical_frame(frame, _NAME_HINTS[kind_of(role)]):
                self._optical_frames[frame, role] = likely
                self.warnings[subject] = f"{problem}: using '{likely}'; set camera_frame, or mend the driver"
            elif frame.endswith("link") and self._may_be_body(frame):
                likely = f"{frame.removesuffix('link')}optical_frame"
                self.warnings[subject] = (
                    f"{problem} by its name: publish one, and set camera_frame, likely to '{likely}'"
                )
        return self._optical_frames.get((frame, role), frame)

    def _may_be_body(self, link: str) -> bool:
        """`camera_link` is a body by convention. Others are if their z points up: an Azure Kinect's are optical."""
        if link.rpartition("/")[2] == "camera_link":
            return True
        base = self._config.base_frame
        return self._transforms.connects(base, link) and self._transforms.lookup(base, link, LATEST)[2, 2] > _UPRIGHT


@contextmanager
def _blaming(topic: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{topic}: {error}") from error
