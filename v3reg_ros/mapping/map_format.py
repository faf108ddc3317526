"""The safetensors layout, read and written an array at a time. The library would hold the whole file in memory."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from v3reg_ros.mapping.array_file import Array, ArrayFile, StoredArray

FORMAT = "v3reg_ros map"
VERSION = 2
_DTYPES = {"F64": "float64", "F32": "float32", "I64": "int64", "I16": "int16", "U8": "uint8"}
_CODES = {np.dtype(name): code for code, name in _DTYPES.items()}
_START = b'{"__metadata__"'
_LONGEST_HEADER = 100_000_000


@dataclass(frozen=True)
class MapFile:
    """An open map. Its `crc32` also serves as the name of its revision."""

    file: ArrayFile
    header: dict[str, str]
    _entries: dict[str, Any]
    _start: int

    @classmethod
    def open(cls, path: Path) -> MapFile:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is a folder or a device: name a file")
        file = ArrayFile(os.open(path, os.O_RDONLY), str(path))
        header: dict[str, str] = {}
        if file.read(8, 8 + len(_START)) == _START:
            start = 8 + min(int.from_bytes(file.read(0, 8), "little"), _LONGEST_HEADER)
            try:
                entries = json.loads(file.read(8, start))
                header = dict(entries.pop("__metadata__"))
                if start + max(entry["data_offsets"][1] for entry in entries.values()) != file.size:
                    raise ValueError("its size is wrong")
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise ValueError(f"{path} is cut short or damaged: restore it from a copy") from error
        if header.get("format") != FORMAT:
            raise ValueError(f"{path} is not a v3reg_ros map: give a file that save_map wrote")
        if header.get("version") not in [str(version) for version in range(1, VERSION + 1)]:
            raise ValueError(f"{path} is a map of version {header.get('version')}, not {VERSION}: update v3reg_ros")
        return cls(file, header, entries, start)

    @property
    def revision(self) -> str:
        return self.header.get("crc32", "")

    def arrays(self) -> dict[str, StoredArray]:
        """All of them, checked and left on disk."""
        arrays, checksum = {}, zlib.crc32(self.header["manifest"].encode())
        for name, entry in sorted(self._entries.items()):
            start, end = (self._start + max(offset, 0) for offset in entry["data_offsets"])
            contents = self.file.read(start, end)
            array = np.frombuffer(contents, _DTYPES[entry["dtype"]]).reshape(entry["shape"])
            arrays[name] = StoredArray(self.file, start, end, array.dtype, array.shape, zlib.crc32(contents))
            checksum = zlib.crc32(contents, checksum)
        if f"{checksum:08x}" != self.revision:
            raise ValueError("its checksum is wrong")
        return arrays


def write_map(file: BinaryIO, header: Mapping[str, str], arrays: Mapping[str, Array]) -> str:
    """Returns the revision. header: with a `manifest`."""
    entries, end = {}, 0
    for name in sorted(arrays):
        array, start = arrays[name], end
        end += array.nbytes
        entries[name] = {"dtype": _CODES[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
    blank = "?" * 8
    metadata = {"crc32": blank, "format": FORMAT, "version": str(VERSION), **header}
    text = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    checksum = zlib.crc32(header["manifest"].encode())
    for name in entries:
        file.write(contents := np.asarray(arrays[name]).tobytes())
        checksum = zlib.crc32(contents, checksum)
    file.seek(8 + text.index(blank.encode()))
    file.write(b"%08x" % checksum)
    return f"{checksum:08x}"
