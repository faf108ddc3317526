"""Reading what is left of a bag that was cut short, and so has no index, from its start."""

from __future__ import annotations

import bz2
import io
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
import zstandard
from mcap.exceptions import McapError
from mcap.reader import NonSeekingReader

# What a reader meets at the place where the file stops making sense.
BREAKS: tuple[type[Exception], ...] = (EOFError, KeyError, OSError, RuntimeError, ValueError)
BREAKS += (McapError, sqlite3.Error, struct.error, zstandard.ZstdError)
_LARGEST_RECORD = 1 << 30
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ROS1_MESSAGE, _ROS1_CHUNK, _ROS1_CONNECTION = b"\x02", b"\x05", b"\x07"


class Record(NamedTuple):
    """One serialised message, and the nanosecond at which it was recorded."""

    topic: str
    type: str
    time: int
    data: bytes


def salvage(path: Path) -> Iterator[Record]:
    """The messages of one .mcap, .db3 or .bag file, perhaps under .zstd, as far as they are whole."""
    try:
        if path.suffix == ".zstd":
            yield from _decompressed(path)
        elif path.suffix == ".db3":
            yield from _sqlite(path)
        else:
            with path.open("rb") as file:
                if path.suffix == ".mcap":
                    yield from _mcap(file)
                elif path.suffix == ".bag" and file.read(13) == b"#ROSBAG V2.0\n":
                    yield from _ros1(file, {})
    except BREAKS:
        return


def _decompressed(path: Path) -> Iterator[Record]:
    with tempfile.TemporaryDirectory() as folder:
        inner = Path(folder, path.stem)
        with path.open("rb") as source, inner.open("wb") as sink:
            zstandard.ZstdDecompressor().copy_stream(source, sink)
        yield from salvage(inner)


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
        # Without this, SQLite refuses a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        topics = {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
        for key, time, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            yield Record(*topics[key], time, _unwrap(data))


def _mcap(file: BinaryIO) -> Iterator[Record]:
    for schema, channel, message in NonSeekingReader(file, validate_crcs=True).iter_messages(log_time_order=False):
        yield Record(channel.topic, schema.name if schema else "", message.log_time, _unwrap(message.data))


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
    if compression == "zstd":
        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
    elif compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(data)
    elif compression == "bz2":
        data = bz2.BZ2Decompressor().decompress(data)
    return io.BytesIO(data)


def _unwrap(data: bytes) -> bytes:
    """rosbag2 can compress each message, and says so only in the metadata, which is written last."""
    return _inflate(data, "zstd").read() if data[:4] == _ZSTD_MAGIC else data
