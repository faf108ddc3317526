"""Background work that stands aside while a pose is being found.

Two threads of small PyTorch operations hand Python's lock back and forth at each one, and both take twice as long.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Seconds, about one tracked frame. Poses that follow each other without a gap must not stop the map from growing.
_LONGEST_WAIT = 0.02


class _Thread(threading.local):
    clear_road: threading.Event | None = None


_thread = _Thread()


class Precedence:
    """Between one thread's `urgent` work and other threads' `patient` work."""

    def __init__(self) -> None:
        self._clear_road = threading.Event()
        self._clear_road.set()

    @contextmanager
    def urgent(self) -> Iterator[None]:
        self._clear_road.clear()
        try:
            yield
        finally:
            self._clear_road.set()

    @contextmanager
    def patient(self) -> Iterator[None]:
        _thread.clear_road = self._clear_road
        try:
            yield
        finally:
            _thread.clear_road = None


def give_way() -> None:
    """In patient work, wait for the urgent work to end. Every stage of a registration starts with this."""
    if _thread.clear_road is not None:
        _thread.clear_road.wait(_LONGEST_WAIT)
