"""Bags of any messages, in every format."""

from contextlib import closing

from rclpy.serialization import serialize_message
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from v3reg_ros.ros.bags.reader import Bag

TYPES = get_typestore(Stores.ROS2_HUMBLE)
FORMS = ["sqlite3", "sqlite3 file", "sqlite3 message", "mcap", "mcap storage", "ros1", "ros1 lz4", "ros1 bz2"]


def write(path, records, form="sqlite3"):
    """Records are a topic, a type, a time and CDR bytes."""
    storage, _, compression = form.partition(" ")
    if storage == "ros1":
        path = path.with_suffix(".bag")
        writer, types = rosbag1.Writer(path), get_typestore(Stores.ROS1_NOETIC)
        types.register({name: TYPES.fielddefs[name] for name in ["tf2_msgs/msg/TFMessage"]})
        writer.chunk_threshold = 1 << 17
        if compression:
            writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
    else:
        writer, types = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()]), TYPES
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for topic, kind, time, data in records:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=types)
            writer.write(connections[topic], time, TYPES.cdr_to_ros1(data, kind) if storage == "ros1" else data)
    return path


def record(topic, message, seconds=100.0):
    kind = f"{type(message).__module__.partition('.')[0]}/msg/{type(message).__name__}"
    # The middleware may pad a message's end, which ROS 1's form does not keep.
    data = TYPES.serialize_cdr(TYPES.deserialize_cdr(serialize_message(message), kind), kind)
    return topic, kind, round(seconds * 1e9), bytes(data)


def everything(path):
    with closing(Bag(path)) as bag:
        return list(bag.records(bag.types)), bag.damage
