"""Writing files whole or not at all, and keeping native libraries off the terminal."""

import ctypes
import io
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from v3reg_ros.runtime.errors import naming


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once the block has succeeded and the disk holds all of it.

    Write it with Python's own files, since native writers often pass over a full disk. Errors name `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a device: name a file")
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}{path.suffix.lower()}")
    try:
        with naming(path, draft):
            yield draft
            _sync(draft)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
            _sync(target.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def silenced() -> Iterator[io.StringIO]:
    """Collect what is printed in the block, by Python or by native code."""
    printed = io.StringIO()
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    with tempfile.TemporaryFile() as sink, redirect_stdout(printed):
        try:
            for stream in saved:
                os.dup2(sink.fileno(), stream)
            yield printed
        finally:
            ctypes.CDLL(None).fflush(None)
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)
            sink.seek(0)
            printed.write(sink.read().decode(errors="replace"))
