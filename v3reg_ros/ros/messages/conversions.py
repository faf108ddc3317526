"""Stamps, poses and transforms, between messages and numbers."""

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from std_msgs.msg import Header

from v3reg_ros.mapping.motion import from_quaternion, to_quaternion


def nanoseconds_of(stamp: Time) -> int:
    return stamp.sec * 10**9 + stamp.nanosec


def seconds_of(stamp: Time) -> float:
    return stamp.sec + stamp.nanosec / 1e9


def stamp_of(nanoseconds: int) -> Time:
    return Time(sec=nanoseconds // 10**9, nanosec=nanoseconds % 10**9)


def frame_of(header: Header) -> str:
    """ROS 1 wrote frames with a leading slash, which tf2 refuses."""
    return header.frame_id.lstrip("/")


def matrix_of(pose: Pose | Transform) -> np.ndarray:
    p, q = (pose.position, pose.orientation) if isinstance(pose, Pose) else (pose.translation, pose.rotation)
    return from_quaternion([p.x, p.y, p.z, q.x, q.y, q.z, q.w])


def point_of(position: np.ndarray) -> Point:
    x, y, z = position.tolist()
    return Point(x=x, y=y, z=z)


def vector_of(vector: np.ndarray) -> Vector3:
    x, y, z = vector.tolist()
    return Vector3(x=x, y=y, z=z)


def pose_of(T: np.ndarray) -> Pose:
    x, y, z, w = to_quaternion(T)[3:].tolist()
    return Pose(position=point_of(T[:3, 3]), orientation=Quaternion(x=x, y=y, z=z, w=w))


def transform_of(T_parent_child: np.ndarray, parent: str, child: str, nanoseconds: int) -> TransformStamped:
    transform = Transform(translation=vector_of(T_parent_child[:3, 3]), rotation=pose_of(T_parent_child).orientation)
    header = Header(stamp=stamp_of(nanoseconds), frame_id=parent)
    return TransformStamped(header=header, child_frame_id=child, transform=transform)
