"""Errors as the one line that a user sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def one_line(error: BaseException) -> str:
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    return " ".join(text.split())


@contextmanager
def naming(path: Path, draft: Path | None = None) -> Iterator[None]:
    """Make errors name `path` where they name its draft, or no file at all, as on a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and str(error.filename) != str(draft):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
