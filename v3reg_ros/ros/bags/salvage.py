"""Reading a storage file from its start, where it has no index, as when it was cut short."""

from __future__ import annotations

import bz2
import io
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
from mcap.reader import NonSeekingReader

_LARGEST_RECORD = 1 << 30
_ROS1_MESSAGE, _ROS1_CHUNK, _ROS1_CONNECTION = b"\x02", b"\x05", b"\x07"


class Record(NamedTuple):
    """One serialised message, and the nanosecond at which it was recorded."""

    topic: str
    type: str
    time: int
    data: bytes


def salvage(path: Path) -> Iterator[Record]:
    """The messages of one .mcap, .db3 or .bag file. It raises at the place where the file stops making sense."""
    with path.open("rb") as file:
        if path.suffix == ".db3":
            # SQLite fills a page that was cut with zeros, which would pass for the end of the last message.
            yield from (whole for whole, _ in pairwise(_sqlite(path))) if ends_within_a_page(path) else _sqlite(path)
        elif path.suffix == ".mcap":
            yield from _mcap(file)
        elif file.read(13) == b"#ROSBAG V2.0\n":
            yield from _ros1(file, {})


def ends_within_a_page(path: Path) -> bool:
    """Whether an SQLite file does. Its header gives the size of a page, where 1 stands for 65,536."""
    with path.open("rb") as file:
        page = int.from_bytes(file.read(18)[16:], "big")
    return bool(path.stat().st_size % (page if page > 1 else 1 << 16))


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
        # Without this, SQLite refuses a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        topics = {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
        for key, time, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            yield Record(*topics[key], time, data)


def _mcap(file: BinaryIO) -> Iterator[Record]:
    for schema, channel, message in NonSeekingReader(file, validate_crcs=True).iter_messages(log_time_order=False):
        yield Record(channel.topic, schema.name if schema else "", message.log_time, message.data)


def _ros1(stream: BinaryIO, connections: dict[bytes, tuple[str, str]]) -> Iterator[Record]:
    while size := stream.read(4):
        header = _ros1_fields(_take(stream, int.from_bytes(size, "little")))
        data = _sized(stream, partly=header["op"] == _ROS1_CHUNK)
        if header["op"] == _ROS1_CONNECTION:
            kind = _ros1_fields(data)["type"].decode().replace("/", "/msg/")
            connections[header["conn"]] = header["topic"].decode(), kind
        elif header["op"] == _ROS1_MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header["time"])
            yield Record(*connections[header["conn"]], seconds * 10**9 + nanoseconds, data)
        elif header["op"] == _ROS1_CHUNK:
            yield from _ros1(_inflate(data, header["compression"].decode()), connections)


def _ros1_fields(data: bytes) -> dict[str, bytes]:
    stream, fields = io.BytesIO(data), {}
    while stream.tell() < len(data):
        name, _, value = _sized(stream).partition(b"=")
        fields[name.decode()] = value
    return fields


def _take(stream: BinaryIO, size: int, partly: bool = False) -> bytes:
    data = stream.read(size) if size <= _LARGEST_RECORD else b""
    if len(data) < size and not partly:
        raise EOFError
    return data


def _sized(stream: BinaryIO, partly: bool = False) -> bytes:
    return _take(stream, int.from_bytes(_take(stream, 4), "little"), partly)


def _inflate(data: bytes, compression: str) -> BinaryIO:
    if compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(data)
    elif compression == "bz2":
        data = bz2.BZ2Decompressor().decompress(data)
    return io.BytesIO(data)
