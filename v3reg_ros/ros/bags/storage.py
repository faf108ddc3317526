"""One storage file of a bag, whole or damaged.

It is read without metadata.yaml, since rosbags passes over a topic whose QoS there differs from the file's.
A damaged file makes the libraries fail in any number of ways, so all their exceptions are caught.
"""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import zstandard
from rosbags import rosbag1, rosbag2

from v3reg_ros.ros.bags.salvage import Record, ends_within_a_page, salvage

ROS1_SUFFIXES = (".bag", ".active")


class Storage:
    """counts: of each topic and type. fault: why the file is not whole, if it is not. Reading can reveal it."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self.fault = path, ""
        self._plain = self._decompressed(stack) if path.suffix == ".zstd" else path
        self._index: Any = None
        self.counts: Counter[tuple[str, str]] = Counter()
        # A file that may not be read is not a damaged one.
        self._plain.open("rb").close()
        try:
            self._index = _indexed(self._plain, stack)
        except Exception as error:
            self._note(error)
        for connection in self._index.connections if self._index else ():
            self.counts[connection.topic, connection.msgtype] += connection.msgcount
        if not self._index:
            self.counts = Counter(record[:2] for record in self.records(lambda _: True))

    def records(self, wanted: Callable[[str], bool]) -> Iterator[Record]:
        """The messages of the wanted topics, as far as they can be read."""
        missing = sum(count for (topic, _), count in self.counts.items() if wanted(topic))
        try:
            for record in self._by_index(wanted) if self._index else salvage(self._plain):
                if wanted(record.topic):
                    missing -= 1
                    yield record
        except Exception as error:
            self._note(error)
        if missing > 0:
            self._note(f"{missing} messages that its index counts are missing")

    def _note(self, fault: Exception | str) -> None:
        self.fault = self.fault or str(fault) or type(fault).__name__

    def _decompressed(self, stack: ExitStack) -> Path:
        plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), self.path.stem)
        with self.path.open("rb") as source:
            try:
                with plain.open("wb") as sink:
                    zstandard.ZstdDecompressor().copy_stream(source, sink)
            except zstandard.ZstdError as error:
                self._note(error)
            except OSError as error:
                raise OSError(f"{self.path} cannot be unpacked in {tempfile.gettempdir()}: {error.strerror}") from error
        return plain

    def _by_index(self, wanted: Callable[[str], bool]) -> Iterator[Record]:
        connections = [each for each in self._index.connections if wanted(each.topic)]
        for connection, time, data in self._index.messages(connections) if connections else ():
            yield Record(connection.topic, connection.msgtype, time, data)


def _indexed(path: Path, stack: ExitStack) -> Any:
    """An open reader, or None for an MCAP that was recorded without an index."""
    if path.suffix == ".db3" and ends_within_a_page(path):
        raise EOFError("it ends within a page")
    reader: Any = stack.enter_context(rosbag1.Reader(path) if path.suffix in ROS1_SUFFIXES else rosbag2.Reader(path))
    if path.suffix in ROS1_SUFFIXES:
        in_chunks = sum(sum(chunk.connection_counts.values()) for chunk in reader.chunk_infos)
        if in_chunks != sum(connection.msgcount for connection in reader.connections):
            raise ValueError("its index does not match its chunks")
    return None if path.suffix == ".mcap" and not any(each.channel_count for each in reader.storage.chunks) else reader
