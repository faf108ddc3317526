"""The node's topics. All but odometry are built only while someone listens."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, PoseWithCovariance, PoseWithCovarianceStamped, Twist
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.evaluation.match_picture import draw_matches
from v3reg_ros.frame import View
from v3reg_ros.geometry.se3 import invert, move_covariance, transform_points
from v3reg_ros.mapping.query import Fix
from v3reg_ros.mapping.tracker import Estimate, Tracker, Update
from v3reg_ros.ros.messages.clouds import cloud_message
from v3reg_ros.ros.messages.conversions import pose_of, stamp_of, vector_of
from v3reg_ros.ros.messages.drawings import correspondence_markers, keyframe_markers
from v3reg_ros.ros.messages.images import image_message
from v3reg_ros.ros.settings import NodeConfig

TOPICS = {
    "odometry": Odometry,
    "pose": PoseWithCovarianceStamped,
    "path": Path,
    "aligned_cloud": PointCloud2,
    "keyframe_cloud": PointCloud2,
    "map": PointCloud2,
    "correspondences": MarkerArray,
    "keyframes": MarkerArray,
    "match_image": Image,
}
_UNKNOWN_VARIANCE = 1e6
# A segment's first pose is exact by definition, and filters cannot take a variance of zero.
_LEAST_VARIANCE = 1e-9
_PATH_POSES = 1000
_MAP_POINTS = 500_000


class Outputs:
    def __init__(self, node: Node, config: NodeConfig) -> None:
        self._config = config
        self.publishers = {
            name: node.create_publisher(kind, f"~/{name}", 10 if name in ("odometry", "pose") else 1)
            for name, kind in TOPICS.items()
        }
        self._shown: dict[str, tuple] = {}

    def publish_pose(self, estimate: Estimate, stamp: int) -> None:
        publisher = self.publishers["pose"]
        if publisher.get_subscription_count() and (T_map_base := estimate.T_map_base) is not None:
            header = Header(stamp=stamp_of(stamp), frame_id=self._config.map_frame)
            publisher.publish(
                PoseWithCovarianceStamped(header=header, pose=_uncertain(T_map_base, estimate.covariance))
            )

    def publish_odometry(self, estimate: Estimate, stamp: int) -> None:
        config = self._config
        frame, pose = config.odom_frame, estimate.T_odom_base
        if config.tf_mode == "map_to_odom":
            # The pose in `odom` is the robot's own, and no news to it.
            if estimate.T_map_base is None:
                return
            frame, pose = config.map_frame, estimate.T_map_base
        message = Odometry(header=Header(stamp=stamp_of(stamp), frame_id=frame), child_frame_id=config.base_frame)
        message.pose = _uncertain(pose, estimate.covariance)
        message.twist.covariance = (_UNKNOWN_VARIANCE * np.eye(6)).ravel()
        if estimate.velocity is not None and estimate.velocity_covariance is not None:
            linear, angular = map(vector_of, estimate.velocity.reshape(2, 3))
            message.twist.twist = Twist(linear=linear, angular=angular)
            message.twist.covariance = estimate.velocity_covariance.ravel()
        self.publishers["odometry"].publish(message)

    def show_frame(self, update: Update, stamp: int) -> None:
        """The clouds and matches of one frame."""
        frame, fix, estimate = update.observation.frame, update.fix, update.estimate
        in_map = estimate is not None and estimate.T_map_base is not None
        header = Header(stamp=stamp_of(stamp), frame_id=self._config.map_frame if in_map else self._config.odom_frame)
        if fix and len(fix.registration.correspondences) and frame.views and fix.keyframe.frame.views:
            self._offer("match_image", lambda: image_message(header, _match_picture(frame.views[0], fix)))
        if estimate is None:
            return
        T_base = estimate.T_odom_base if estimate.T_map_base is None else estimate.T_map_base
        T_sensor = T_base @ update.observation.T_base_sensor

        def aligned_cloud() -> PointCloud2:
            cloud = Cloud.from_frame(frame)
            colors = np.full(cloud.points.shape, 255, np.uint8) if cloud.colors is None else cloud.colors
            return cloud_message(header, transform_points(T_sensor, cloud.points), colors)

        self._offer("aligned_cloud", aligned_cloud)
        if fix:
            keyframe, matches = fix.keyframe, fix.registration.correspondences
            T_keyframe = T_sensor @ invert(fix.registration.T_target_source)
            self._offer(
                "keyframe_cloud",
                lambda: cloud_message(
                    header, transform_points(T_keyframe, np.asarray(keyframe.points)), np.asarray(keyframe.colors)
                ),
            )
            if len(matches):
                self._offer(
                    "correspondences",
                    lambda: correspondence_markers(header, matches, T_sensor, T_keyframe, keyframe.median_range),
                )

    def show_map(self, tracker: Tracker, stamp: int) -> None:
        """The path, the map and its keyframes, where they have changed or have a new listener."""
        header, keyframes = Header(stamp=stamp_of(stamp), frame_id=self._config.map_frame), tracker.map
        version = (keyframes.identity, keyframes.changes)

        def path() -> Path:
            with tracker.lock:
                stamps, poses = keyframes.trajectory(_PATH_POSES)
            headers = (Header(stamp=stamp_of(round(when * 1e9)), frame_id=header.frame_id) for when in stamps)
            posed = [PoseStamped(header=own, pose=pose_of(T)) for own, T in zip(headers, poses, strict=True)]
            return Path(header=header, poses=posed)

        def markers() -> MarkerArray:
            with tracker.lock:
                return keyframe_markers(header, keyframes)

        self._offer("path", path, (version, stamp))
        # Without the lock, since it may read from disk.
        self._offer("map", lambda: cloud_message(header, *keyframes.cloud(_MAP_POINTS)), version)
        self._offer("keyframes", markers, version)

    def _offer(self, name: str, build: Callable[[], Any], version: tuple | None = None) -> None:
        listeners = self.publishers[name].get_subscription_count()
        if listeners and (version is None or self._shown.get(name) != (version, listeners)):
            self.publishers[name].publish(build())
        self._shown[name] = version, listeners


def _uncertain(pose: np.ndarray, covariance: np.ndarray) -> PoseWithCovariance:
    """ROS wants a pose's covariance about the parent frame's axes."""
    axes = pose.copy()
    axes[:3, 3] = 0
    turned = move_covariance(axes, covariance) + _LEAST_VARIANCE * np.eye(6)
    return PoseWithCovariance(pose=pose_of(pose), covariance=turned.ravel())


def _match_picture(view: View, fix: Fix) -> np.ndarray:
    matches = fix.registration.correspondences
    return draw_matches((view, fix.keyframe.frame.unpack().views[0]), matches.source, matches.target, matches.inliers)
