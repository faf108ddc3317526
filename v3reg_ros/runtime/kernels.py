"""Numba kernels: compiled for the types in their annotations and no others, and cached on disk."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# A kernel's arrays are C-contiguous. Each is named by its dimensions, then the element types that it may have.
Floats = Annotated[np.ndarray, 1, np.float32]
Floats2 = Annotated[np.ndarray, 2, np.float32]
Floats3 = Annotated[np.ndarray, 3, np.float32]
Doubles = Annotated[np.ndarray, 1, np.float64]
Doubles2 = Annotated[np.ndarray, 2, np.float64]
Doubles3 = Annotated[np.ndarray, 3, np.float64]
Reals2 = Annotated[np.ndarray, 2, np.float32, np.float64]
Ints = Annotated[np.ndarray, 1, np.int64]
Ints2 = Annotated[np.ndarray, 2, np.int64]

# Full fastmath would assume away the infinities that range maps hold.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy"}
_PACKAGE = Path(__file__).parent.parent
_kernels: list[_Kernel] = []
_compiling = threading.RLock()


def inlined(function: Function) -> Function:
    """A part of kernels. It makes no arrays, and so counts no references. Called from Python, it runs as Python."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def kernel(function: Function) -> Function:
    """Compiled code that Python calls, by position. It releases the GIL."""
    _kernels.append(made := _Kernel(function))
    return cast(Function, update_wrapper(made, function))


def compile_kernels() -> None:
    """Load or compile every kernel that has been imported, so that no later call waits for one."""
    for each in _kernels:
        each.ready()


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        return (self.compiled or self.ready())(*arguments)

    def ready(self) -> Callable[..., Any]:
        with _compiling:
            if self.compiled is None:
                hints = get_type_hints(self.function, include_extras=True)
                signatures = itertools.product(*(_types(hint) for name, hint in hints.items() if name != "return"))
                folder = _cache_root() / _version(Path(inspect.getfile(self.function)))
                config: Any = numba.config
                theirs, config.CACHE_DIR = config.CACHE_DIR, str(folder)
                try:
                    with event.install_listener("numba:compile", _Announcer()):
                        self.compiled = numba.njit(list(signatures), nogil=True, cache=True, **_OPTIONS)(self.function)
                finally:
                    config.CACHE_DIR = theirs
            return self.compiled


def _types(hint: Any, readonly: bool = True) -> list[Any]:
    """Numba's types for a number, an array, or a named tuple of those."""
    if hasattr(hint, "__metadata__"):
        dimensions, *elements = hint.__metadata__
        return [numba.types.Array(numba.from_dtype(np.dtype(it)), dimensions, "C", readonly) for it in elements]
    if issubclass(hint, tuple):
        fields = get_type_hints(hint, include_extras=True).values()
        return [numba.types.BaseTuple.from_types([_types(field, readonly=False)[0] for field in fields], hint)]
    return [numba.typeof(hint())]


@cache
def _cache_root() -> Path:
    """Never beside the code, which may be read-only. Where nothing else can be written, it lasts for this process."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or home) / "v3reg_ros" / "kernels"
    if os.access(next(folder for folder in (root, *root.parents) if os.path.exists(folder)), os.W_OK):
        return root
    logging.getLogger("v3reg").warning("v3reg: %s is read-only: set NUMBA_CACHE_DIR, or every start compiles", root)
    return Path(_scratch().name)


_scratch = cache(tempfile.TemporaryDirectory)


@cache
def _version(path: Path) -> str:
    """A digest of a module and all of ours that it imports. Numba notices changes only in a kernel's own file."""
    text = path.read_text(encoding="utf-8")
    imported = re.findall(r"^(?:from|import) v3reg_ros\.([\w.]+)", text, re.MULTILINE)
    versions = [_version(_PACKAGE / f"{name.replace('.', '/')}.py") for name in imported]
    return hashlib.sha256("".join([text, numba.__version__, *versions]).encode()).hexdigest()[:16]


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        _announce()

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    logging.getLogger("v3reg").warning("v3reg: compiling for this machine, which takes about a minute, once")
