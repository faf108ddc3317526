"""Writing files whole or not at all, and keeping native libraries off the terminal."""

import ctypes
import io
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A draft beside `path` that takes its place only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix.lower()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
