"""Time spent in each stage of one call."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._start = time.perf_counter()
        self._stages: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a block or a function. What a stage within it takes is not counted twice."""
        start = time.perf_counter() - sum(self._stages.values())
        yield
        if self._device.type == "cuda":
            # Waiting for the whole device would break a graph that another thread is recording.
            torch.cuda.current_stream(self._device).synchronize()
        self._stages[name] += time.perf_counter() - sum(self._stages.values()) - start

    def timings(self) -> dict[str, float]:
        """Seconds for each stage, and the "total" so far."""
        return {**self._stages, "total": time.perf_counter() - self._start}
