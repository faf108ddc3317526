"""A thread that works on the newest items, so that latency cannot build up."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from v3reg_ros.runtime.threads import limited

NICENESS = 8
# An urgent item may wait this many seconds behind a newer one, so that a short stall loses no frame.
_BACKLOG, _MOST_WAITING = 0.15, 5


class Worker:
    """dropped: how many items gave way to a newer one. A worker that is not `urgent` gives way to other threads."""

    def __init__(
        self, name: str, work: Callable[[Any], None], on_error: Callable[[Exception], None], urgent: bool
    ) -> None:
        self._work, self._on_error, self._urgent = work, on_error, urgent
        self._changed = threading.Condition()
        self._waiting: deque[tuple[float, Any]] = deque()
        self._working = self._stopping = False
        self.dropped = 0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, item: Any = None) -> None:
        with self._changed:
            self._waiting.append((time.monotonic(), item))
            self._drop_stale()
            self._changed.notify()

    @property
    def busy(self) -> bool:
        with self._changed:
            return self._working or bool(self._waiting)

    def stop(self) -> None:
        """Finish the item in hand, and no other."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _drop_stale(self) -> None:
        oldest = time.monotonic() - _BACKLOG * self._urgent
        while len(self._waiting) > _MOST_WAITING or len(self._waiting) > 1 and self._waiting[0][0] <= oldest:
            self._waiting.popleft()
            self.dropped += 1

    @limited(1)
    def _run(self) -> None:
        # On Linux, this concerns the calling thread alone.
        os.nice(0 if self._urgent else NICENESS)
        while True:
            with self._changed:
                self._working = False
                self._changed.wait_for(lambda: self._waiting or self._stopping)
                if self._stopping:
                    return
                self._drop_stale()
                item, self._working = self._waiting.popleft()[1], True
            try:
                self._work(item)
            except Exception as error:
                self._on_error(error)
