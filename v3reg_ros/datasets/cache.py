"""Arrays that are slow to compute, kept on disk under a digest of all that they came from."""

import hashlib
import io
import logging
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from v3reg_ros.runtime.outputs import written_whole

_VERSION = 1

logger = logging.getLogger(__name__)


def digest(*parts: object) -> str:
    """Arrays and files count by their content, and anything else by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode() + part.tobytes())
        else:
            state.update(part.read_bytes() if isinstance(part, Path) else repr(part).encode())
        state.update(b"\0")
    return state.hexdigest()[:24]


def cached(kind: str, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """What `compute` gave the last time for this key. A damaged entry is computed again."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "v3reg_ros" / f"{kind}-v{_VERSION}" / f"{key}.npy"
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        array = compute()
    try:
        contents = io.BytesIO()
        np.save(contents, array, allow_pickle=False)
        with written_whole(path) as draft:
            draft.write_bytes(contents.getvalue())
    except OSError as error:
        logger.warning("%s cannot be kept (%s): set XDG_CACHE_HOME to a folder with room", path, error.strerror)
    return array
