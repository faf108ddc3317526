"""A rosbag2 or ROS 1 bag as a stream of ROS 2 messages."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rclpy.serialization import deserialize_message
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from rosidl_runtime_py.utilities import get_message

from v3reg_ros.ros.bags.salvage import Record, salvage

TF = "tf2_msgs/msg/TFMessage"
IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO, CLOUD = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/PointCloud2"
POSES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)
_KNOWN = {kind: kind for kind in (TF, *IMAGES, CAMERA_INFO, CLOUD, *POSES)} | {"tf/msg/tfMessage": TF}
_STORAGE = re.compile(r".*\.(mcap|db3|bag)(\.zstd)?")


def is_bag(path: Path) -> bool:
    return path.is_file() or path.is_dir() and bool(_storage_files(path))


class Bag:
    """types, counts: of each topic that holds messages of a type that is of use here. Topics start with a slash.

    damage: what is wrong with the bag, if it is not whole. Reading can reveal it.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ValueError(f"{path} does not exist: give a rosbag2 folder, or a .mcap, .db3 or .bag file")
        self.path, self.damage = path, ""
        if path.is_file() and path.suffix != ".bag" and (path.parent / "metadata.yaml").exists():
            # Only the metadata says how the files are compressed.
            path = path.parent if path.name == "metadata.yaml" or _storage_files(path.parent) == [path] else path
        self._files = _storage_files(path) if path.is_dir() else [path]
        self._ros1 = any(file.suffix == ".bag" for file in self._files)
        self._typestore = get_typestore(Stores.ROS2_HUMBLE) if self._ros1 else None
        self._stack = ExitStack()
        self._readers: list[Any] = []
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        try:
            readers: list[Any] = [*map(rosbag1.Reader, self._files)] if self._ros1 else [rosbag2.Reader(path)]
            self._readers = [self._stack.enter_context(reader) for reader in readers]
            found = [(each.topic, each.msgtype, each.msgcount) for reader in readers for each in reader.connections]
        except PermissionError:
            raise
        # A damaged file makes the library fail in any number of ways.
        except Exception as error:
            self._readers = []
            found = [(*key, count) for key, count in Counter(record[:2] for record in self._salvaged()).items()]
            if not found:
                self.close()
                raise ValueError(f"{path} is not a bag, or nothing of it can be read: {error}") from error
            self.damage = f"{path} is cut short or damaged, and is read as far as it goes"
        for topic, kind, count in found:
            if kind in _KNOWN and count:
                self.types[absolute(topic)] = _KNOWN[kind]
                self.counts[absolute(topic)] += count

    def close(self) -> None:
        self._stack.close()

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The topics' messages in the order of recording, serialised as ROS 2 does."""
        try:
            for topic, _, time, data in self._indexed(topics) if self._readers else self._salvaged():
                if (topic := absolute(topic)) in topics and topic in self.types:
                    cdr = self._typestore.ros1_to_cdr(data, self.types[topic]) if self._typestore else data
                    yield Record(topic, self.types[topic], time, bytes(cdr))
        except Exception as error:
            self.damage = f"{self.path} is damaged ({error}), and is read only up to there"

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """Each message's topic, the nanosecond of its recording, and the message."""
        for record in self.records(topics):
            try:
                message = deserialize_message(record.data, get_message(record.type))
            except (RuntimeError, ValueError, MemoryError):
                self.damage = f"{self.path} holds damaged messages on {record.topic}, which are left out"
                continue
            yield record.topic, record.time, message

    def first(self, topic: str) -> Any | None:
        messages: Any = self.messages([topic])
        with closing(messages):
            return next((message for _, _, message in messages), None)

    def _indexed(self, topics: Collection[str]) -> Iterator[Record]:
        for reader in self._readers:
            wanted = [each for each in reader.connections if absolute(each.topic) in topics]
            for connection, time, data in reader.messages(wanted) if wanted else ():
                yield Record(connection.topic, connection.msgtype, time, data)

    def _salvaged(self) -> Iterator[Record]:
        for file in self._files:
            yield from salvage(file)


def absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


def _storage_files(folder: Path) -> list[Path]:
    """In the order of recording, where part 10 follows part 9."""
    files = (path for path in folder.iterdir() if _STORAGE.fullmatch(path.name))
    return sorted(files, key=lambda path: (len(path.name), path.name))
