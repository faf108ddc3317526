"""A thread that always works on the newest item, so that latency cannot build up."""

import os
import threading
from collections.abc import Callable
from typing import Any

from v3reg_ros.runtime.threads import limited

NICENESS = 8


class Worker:
    """dropped: how many items a newer one replaced before their turn came. One that is not `urgent` gives way."""

    def __init__(
        self, name: str, work: Callable[[Any], None], on_error: Callable[[Exception], None], urgent: bool
    ) -> None:
        self._work, self._on_error, self._urgent = work, on_error, urgent
        self._changed = threading.Condition()
        self._waiting: list[Any] = []
        self._working = self._stopping = False
        self.dropped = 0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, item: Any = None) -> None:
        with self._changed:
            self.dropped += len(self._waiting)
            self._waiting = [item]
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
                item, self._working = self._waiting.pop(), True
            try:
                self._work(item)
            except Exception as error:
                self._on_error(error)
