"""Which work runs on which core.

Outside the backbone, the operations are too small for a second thread to help, and idle OpenMP workers spin on a core
that another frame could use. So they run on the caller's thread alone, while the backbone has the other cores.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import cv2
import torch
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")


@contextmanager
def limited(count: int) -> Iterator[None]:
    """Let this thread's operations use `count` threads."""
    # Asking makes PyTorch set up a new thread now, which would otherwise undo the limit.
    torch.get_num_threads()
    with _openmp().limit(limits=count):
        yield


def stop_other_pools() -> None:
    """Put OpenCV and NumPy on one thread, for the whole process. Their idle workers spin too."""
    cv2.setNumThreads(1)
    ThreadpoolController().select(threading_layer="pthreads").limit(limits=1)


def beside(work: Callable[[], Result], available: int) -> Future[Result]:
    """Start work on all but one of the available threads. With only one, it is done on return."""

    def run() -> Result:
        with limited(max(1, available - 1)), torch.inference_mode():
            return work()

    future = _helper(os.getpid()).submit(run)
    if available == 1:
        wait([future])
    return future


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """One for each process, because a fork leaves the thread behind."""
    return ThreadPoolExecutor(1, f"v3reg backbone {process}")
