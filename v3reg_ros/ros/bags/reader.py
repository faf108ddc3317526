"""A rosbag2 or ROS 1 bag as a stream of ROS 2 messages."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import yaml
import zstandard
from rclpy.serialization import deserialize_message
from rosbags.typesys import Stores, get_typestore
from rosidl_runtime_py.utilities import get_message

from v3reg_ros.ros.bags.salvage import Record
from v3reg_ros.ros.bags.storage import ROS1_SUFFIXES, Storage

TF = "tf2_msgs/msg/TFMessage"
IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO, CLOUD = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/PointCloud2"
IMU = "sensor_msgs/msg/Imu"
POSES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)
_KNOWN = {kind: kind for kind in (TF, *IMAGES, CAMERA_INFO, CLOUD, IMU, *POSES)} | {"tf/msg/tfMessage": TF}
_STORAGE = re.compile(r".*\.(mcap|db3|bag)(\.zstd|\.active)?")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def is_bag(path: Path) -> bool:
    return path.is_file() or path.is_dir() and bool(_storage_files(path))


class Bag:
    """types, counts: of each topic that holds messages of a type that is of use here. Topics start with a slash."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ValueError(f"{path} does not exist: give a rosbag2 folder, or a .mcap, .db3 or .bag file")
        self.path, self._fault = path, ""
        folder = path.parent if path.name == "metadata.yaml" else path
        files = _storage_files(folder) if folder.is_dir() else [path]
        ros1 = any(file.suffix in ROS1_SUFFIXES for file in files)
        self._typestore = get_typestore(Stores.ROS2_HUMBLE) if ros1 else None
        files, expected = self._listed(folder, files) if folder.is_dir() and not ros1 else (files, Counter())
        with ExitStack() as stack:
            self._storages = [Storage(file, stack) for file in files]
            if not any(storage.counts for storage in self._storages):
                cause = next((storage.fault for storage in self._storages), "it has no .mcap, .db3 or .bag file")
                raise ValueError(f"{path} is not a bag, or nothing of it can be read: {cause or 'it is empty'}")
            self._stack = stack.pop_all()
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        for (topic, kind), count in sum((storage.counts for storage in self._storages), Counter()).items():
            if kind in _KNOWN:
                self.types[absolute(topic)] = _KNOWN[kind]
                self.counts[absolute(topic)] += count
        if missing := (expected - self.counts).total():
            self._fault = self._fault or f"{missing} messages that metadata.yaml counts are missing"

    @property
    def damage(self) -> str:
        """What is wrong with the bag, if it is not whole. Reading can reveal it."""
        faults = [f"{storage.path.name}: {storage.fault}" for storage in self._storages if storage.fault]
        fault = " ".join(next(iter(faults), self._fault).split())
        return fault and f"{self.path} is cut short or damaged ({fault}), and is read as far as it goes"

    def close(self) -> None:
        self._stack.close()

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The topics' messages in the order of recording, serialised as ROS 2 does."""
        topics = {topic for topic in topics if topic in self.types}
        for storage in self._storages:
            for topic, _, time, data in storage.records(lambda topic: absolute(topic) in topics):
                kind = self.types[topic := absolute(topic)]
                try:
                    if self._typestore:
                        data = bytes(self._typestore.ros1_to_cdr(data, kind))
                    # rosbag2 can compress each message, and says so only in the metadata, which is written last.
                    elif data[:4] == _ZSTD_MAGIC:
                        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
                except Exception:
                    self._fault = f"broken messages on {topic} are left out"
                    continue
                yield Record(topic, kind, time, data)

    def decode(self, record: Record) -> Any | None:
        """The message, or None if it is damaged."""
        try:
            return deserialize_message(record.data, get_message(record.type))
        except (RuntimeError, TypeError, ValueError, MemoryError):
            self._fault = f"broken messages on {record.topic} are left out"
            return None

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """Each message's topic, the nanosecond of its recording, and the message."""
        for record in self.records(topics):
            if (message := self.decode(record)) is not None:
                yield record.topic, record.time, message

    def first(self, topic: str) -> Any | None:
        messages: Any = self.messages([topic])
        with closing(messages):
            return next((message for _, _, message in messages), None)

    def _listed(self, folder: Path, files: list[Path]) -> tuple[list[Path], Counter[str]]:
        """The files that metadata.yaml lists, or else all, and its count for each topic of use."""
        expected: Counter[str] = Counter()
        try:
            metadata = yaml.safe_load((folder / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
            listed = [folder / Path(name).name for name in metadata["relative_file_paths"]]
            for entry in metadata["topics_with_message_count"]:
                if entry["topic_metadata"]["type"] in _KNOWN:
                    expected[absolute(entry["topic_metadata"]["name"])] += entry["message_count"]
        except (AttributeError, FileNotFoundError, KeyError, TypeError, yaml.YAMLError):
            self._fault = "metadata.yaml is missing or broken"
            return files, expected
        return [file for file in listed if file.is_file()] or files, expected


def absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


def _storage_files(folder: Path) -> list[Path]:
    """In the order of recording, where part 10 follows part 9. A part that is there unpacked too counts once."""
    found = {path for path in folder.iterdir() if _STORAGE.fullmatch(path.name)}
    files = (path for path in found if path.with_suffix("") not in found)
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))
