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
        start = time.perf_counter()
        yield
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self._stages[name] += time.perf_counter() - start

    def timings(self) -> dict[str, float]:
        """Seconds for each stage, and the "total" so far."""
        return {**self._stages, "total": time.perf_counter() - self._start}
