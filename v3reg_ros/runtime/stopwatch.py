"""Time spent in each stage of one call."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._stages: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a block or a function. What a stage within it takes is not counted twice."""
        start = time.perf_counter() - sum(self._stages.values())
        yield
        self._stages[name] += time.perf_counter() - sum(self._stages.values()) - start

    def timings(self) -> dict[str, float]:
        """Seconds for each stage, and the "total" so far."""
        return {**self._stages, "total": time.perf_counter() - self._start}
