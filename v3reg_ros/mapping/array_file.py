"""Arrays that stay in a file until they are asked for."""

from __future__ import annotations

import errno
import os
import tempfile
import weakref
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


class ArrayFile:
    """It stays open while any of its arrays is in use, so they outlive the file's name."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.descriptor, self.name = descriptor, name
        self.size = os.fstat(descriptor).st_size
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def temporary(cls, folder: Path) -> ArrayFile:
        """A file with no name, which even a process that is killed does not leave behind."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            return cls(os.dup(file.fileno()), str(folder))

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self.descriptor, max(min(end, self.size) - start, 0), start)

    def append(self, array: Array) -> StoredArray:
        contents, start = np.asarray(array).tobytes(), self.size
        if os.pwrite(self.descriptor, contents, start) < len(contents):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.name)
        self.size += len(contents)
        return StoredArray(self, start, self.size, array.dtype, array.shape, zlib.crc32(contents))


@dataclass(frozen=True, eq=False, slots=True)
class StoredArray:
    """`np.asarray` reads it. A memory map would count as the process's memory, and crash it if the file were cut."""

    file: ArrayFile
    start: int
    end: int
    dtype: np.dtype
    shape: tuple[int, ...]
    crc32: int

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return self.end - self.start

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        contents = self.file.read(self.start, self.end)
        if zlib.crc32(contents) != self.crc32:
            raise ValueError(f"a keyframe in {self.file.name} was damaged while in use: load the map again")
        return np.frombuffer(contents, self.dtype).reshape(self.shape).astype(dtype or self.dtype)


Array = np.ndarray | StoredArray
