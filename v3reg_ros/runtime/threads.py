"""Which work runs on which core.

Outside the backbone, operations are too small to share, and idle OpenMP workers spin on a core that other work could
use. So each runs on one thread, and independent work runs side by side.
"""

import ctypes
import os
import platform
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import cv2
import torch
from threadpoolctl import ThreadpoolController

First = TypeVar("First")
Second = TypeVar("Second")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Thread(threading.local):
    """Each caller has its own helper, which inherits its priority."""

    spare = 0

    def __init__(self) -> None:
        # By process, because a fork leaves the thread behind.
        self.helpers: defaultdict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1, "v3reg helper"))


_thread = _Thread()


@contextmanager
def limited(count: int) -> Iterator[None]:
    """Let this thread's operations use `count` threads."""
    # Asking makes PyTorch set up a new thread now, which would otherwise undo the limit.
    torch.get_num_threads()
    with _openmp().limit(limits=count):
        yield


@contextmanager
def inference(spare: int) -> Iterator[None]:
    """Work without gradients on this thread alone, except that `both` may use `spare` more."""
    earlier, _thread.spare = _thread.spare, spare
    try:
        with torch.inference_mode(), limited(1):
            yield
    finally:
        _thread.spare = earlier


def both(first: Callable[[], First], second: Callable[[], Second], wide: bool = False) -> tuple[First, Second]:
    """Two results. The second comes from a helper thread, if one is spare and free. wide: it may use all spare ones."""
    if not (spare := _thread.spare):
        return first(), second()

    elsewhere = os.sched_getaffinity(0) - {_libc().sched_getcpu()} if sys.platform == "linux" else set()

    def helped() -> Second:
        # Threads that pass the GIL back and forth look like one task to Linux, which then keeps them on one core.
        if elsewhere:
            os.sched_setaffinity(0, elsewhere)
        with torch.inference_mode(), limited(spare if wide else 1):
            return second()

    future = _thread.helpers[os.getpid()].submit(helped)
    try:
        result = first()
    except BaseException:
        wait([] if future.cancel() else [future])
        raise
    return result, second() if future.cancel() else future.result()


def stop_other_pools() -> None:
    """Put OpenCV and NumPy on one thread, for the whole process. Their idle workers spin too."""
    cv2.setNumThreads(1)
    ThreadpoolController().select(threading_layer="pthreads").limit(limits=1)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, for the whole process: the node and the command do, and the library never."""
    # By default glibc hands each large freed block back to the kernel, and the next frame faults it in again.
    if platform.libc_ver()[0] == "glibc":
        _libc().mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc().mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@cache
def _libc() -> ctypes.CDLL:
    """Its calls keep the GIL."""
    return ctypes.PyDLL(None)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
