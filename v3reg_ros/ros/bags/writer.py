"""A recording as a rosbag2 that Humble and Jazzy both play. It needs no ROS."""

from __future__ import annotations

import os
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from v3reg_ros.datasets.sequence import Sample
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.motion import T_BODY_OPTICAL, to_quaternion

TRUTH_TOPIC = "/ground_truth"
_TYPES = get_typestore(Stores.ROS2_HUMBLE)
_NEVER = QosTime(0, 0)
_FLOAT32 = 7
_DRAFT = ".unfinished-bag-"


@dataclass(frozen=True)
class Naming:
    """A rig's topics and frames. Without `depth_info`, depth is aligned to colour."""

    color: str
    ranging: str
    camera: str
    sensor: str
    base: str = "base_link"
    depth_info: bool = False


NAMINGS = {
    "3dmatch": Naming("/color/image", "/depth/image", "color_optical_frame", "depth_optical_frame", depth_info=True),
    "tum": Naming(
        "/camera/rgb/image_color",
        "/camera/depth/image",
        "openni_rgb_optical_frame",
        "openni_rgb_optical_frame",
        "openni_camera",
    ),
    "kitti": Naming("/kitti/camera_color_left/image_raw", "/kitti/velo/pointcloud", "camera_color_left", "velo_link"),
}


def write_bag(
    samples: Iterable[Sample],
    path: Path,
    rig: str,
    storage: str = "sqlite3",
    progress: Callable[[], None] = lambda: None,
) -> None:
    """Write the bag whole or not at all. The truth goes to `TRUTH_TOPIC`, never to /tf."""
    if path.exists():
        raise ValueError(f"{path} exists already: name a new folder for the bag")
    if storage == "sqlite3" and re.search(r"[?#]|%[0-9a-fA-F]{2}", str(path)):
        raise ValueError(f"SQLite reads the ?, # or % in {path} as part of a URI: name another folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=path.parent) as folder:
            draft = Path(folder, path.name)
            # Humble cannot read the metadata of version 9.
            with Writer(draft, version=8, storage_plugin=StoragePlugin[storage.upper()]) as writer:
                _write(samples, writer, NAMINGS[rig], progress)
            for file in draft.iterdir():
                with file.open("rb") as written:
                    os.fsync(written.fileno())
            draft.rename(path)
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}: check that the disk has room for the bag") from error
    except OSError as error:
        # A fault in reading the recording names that file already.
        if error.errno is None or error.filename is not None and _DRAFT not in str(error.filename):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def _write(samples: Iterable[Sample], writer: Writer, names: Naming, progress: Callable[[], None]) -> None:
    connections: dict[str, Any] = {}
    for index, sample in enumerate(samples):
        if not index:
            # To tf2, a stamp of zero means "the latest".
            shift = 0.0 if sample.stamp > 0 else 1.0 - sample.stamp
        stamp = round((sample.stamp + shift) * 1e6) * 1000
        for order, (topic, message) in enumerate(_messages(sample, stamp, names, first=not index)):
            kind = message.__msgtype__
            if topic not in connections:
                qos = [_qos(latched=topic == "/tf_static")]
                connections[topic] = writer.add_connection(topic, kind, typestore=_TYPES, offered_qos_profiles=qos)
            writer.write(connections[topic], stamp + order, _TYPES.serialize_cdr(message, kind))
        progress()


def _messages(sample: Sample, stamp: int, names: Naming, first: bool) -> Iterator[tuple[str, Any]]:
    T_base_sensor = np.eye(4) if sample.depth is None else T_BODY_OPTICAL
    if first:
        transforms = [_transform(stamp, names.base, names.sensor, T_base_sensor)]
        if names.camera != names.sensor:
            T_camera_sensor = np.eye(4) if sample.T_camera_sensor is None else sample.T_camera_sensor
            transforms.append(_transform(stamp, names.sensor, names.camera, invert(T_camera_sensor)))
        yield "/tf_static", _new("tf2_msgs/TFMessage", transforms)
    if sample.T_world_sensor is not None:
        yield TRUTH_TOPIC, _odometry(stamp, names.base, sample.T_world_sensor @ invert(T_base_sensor))
    if sample.color is not None:
        header = _header(stamp, names.camera)
        K = sample.intrinsics if sample.color_intrinsics is None else sample.color_intrinsics
        yield _info_topic(names.color), _camera_info(header, K, sample.color.shape)
        yield names.color, _image(header, sample.color, "rgb8" if sample.color.ndim == 3 else "mono8")
    header = _header(stamp, names.sensor)
    if sample.depth is not None:
        if names.depth_info:
            yield _info_topic(names.ranging), _camera_info(header, sample.intrinsics, sample.depth.shape)
        metres = sample.depth.dtype.kind == "f"
        yield names.ranging, _image(header, sample.depth.astype("<f4" if metres else "<u2"), ("16UC1", "32FC1")[metres])
    elif sample.points is not None:
        fields = [_new("sensor_msgs/PointField", axis, 4 * index, _FLOAT32, 1) for index, axis in enumerate("xyz")]
        count, data = len(sample.points), _bytes(sample.points.astype("<f4"))
        yield (
            names.ranging,
            _new("sensor_msgs/PointCloud2", header, 1, count, fields, False, 12, 12 * count, data, True),
        )


def _new(kind: str, *fields: Any) -> Any:
    return _TYPES.types[kind.replace("/", "/msg/")](*fields)


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _info_topic(image_topic: str) -> str:
    return f"{image_topic.rpartition('/')[0]}/camera_info"


def _header(stamp: int, frame: str) -> Any:
    return _new("std_msgs/Header", _new("builtin_interfaces/Time", *divmod(stamp, 10**9)), frame)


def _image(header: Any, pixels: np.ndarray, encoding: str) -> Any:
    return _new("sensor_msgs/Image", header, *pixels.shape[:2], encoding, 0, pixels[0].nbytes, _bytes(pixels))


def _camera_info(header: Any, K: Any, shape: tuple[int, ...]) -> Any:
    K = np.asarray(K, dtype=np.float64)
    matrices = np.zeros(5), K.ravel(), np.eye(3).ravel(), np.hstack([K, np.zeros((3, 1))]).ravel()
    whole = _new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return _new("sensor_msgs/CameraInfo", header, *shape[:2], "plumb_bob", *matrices, 0, 0, whole)


def _transform(stamp: int, parent: str, child: str, T: np.ndarray) -> Any:
    numbers = to_quaternion(T)
    parts = _new("geometry_msgs/Vector3", *numbers[:3]), _new("geometry_msgs/Quaternion", *numbers[3:])
    return _new(
        "geometry_msgs/TransformStamped", _header(stamp, parent), child, _new("geometry_msgs/Transform", *parts)
    )


def _odometry(stamp: int, child: str, T: np.ndarray) -> Any:
    numbers, still = to_quaternion(T), _new("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    parts = _new("geometry_msgs/Point", *numbers[:3]), _new("geometry_msgs/Quaternion", *numbers[3:])
    pose = _new("geometry_msgs/PoseWithCovariance", _new("geometry_msgs/Pose", *parts), np.zeros(36))
    twist = _new("geometry_msgs/TwistWithCovariance", _new("geometry_msgs/Twist", still, still), np.zeros(36))
    return _new("nav_msgs/Odometry", _header(stamp, "world"), child, pose, twist)


def _qos(latched: bool) -> Qos:
    durability = QosDurability.TRANSIENT_LOCAL if latched else QosDurability.VOLATILE
    return Qos(
        QosHistory.KEEP_LAST,
        10,
        QosReliability.RELIABLE,
        durability,
        _NEVER,
        _NEVER,
        QosLiveliness.AUTOMATIC,
        _NEVER,
        False,
    )
