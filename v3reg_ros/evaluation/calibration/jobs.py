"""Searching many trials, in several processes, with each one's records kept on disk."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch

from v3reg_ros.datasets.cache import digest
from v3reg_ros.evaluation.calibration.records import FORMAT, Records, join, record
from v3reg_ros.evaluation.calibration.trials import Trial
from v3reg_ros.model.weights import read_tensors, write_tensors
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.threads import keep_freed_memory, stop_other_pools


@dataclass(frozen=True)
class Job:
    """make: gives its trials, from the arguments that `partial` bound. role: "train", "hold out" or "check"."""

    name: str
    role: str
    make: partial[list[Trial]]


@dataclass(frozen=True)
class Searcher:
    """What a process needs to search on its own. identity: a digest of the registrar that these settings give."""

    preset: str
    weights: str | None
    calibration: str | None
    identity: str
    folder: Path

    def run(self, jobs: Sequence[Job], workers: int, seconds: float) -> Iterator[tuple[Job, Records]]:
        """Each job with its records, in order. After some seconds, only those on disk and those that check."""
        search: Callable[[Job], Path] = partial(self._search, deadline=time.time() + seconds)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _settle_in) as pool:
            try:
                for job, path in zip(jobs, (pool.map if workers > 1 else map)(search, jobs), strict=True):
                    if path.exists():
                        yield job, {name: values.numpy() for name, values in read_tensors(path, FORMAT)[0].items()}
            finally:
                pool.shutdown(cancel_futures=True)

    def _search(self, job: Job, deadline: float) -> Path:
        path = self.folder / f"{digest(self.identity, job.make.func.__name__, *map(_stamp, job.make.args))}.safetensors"
        if not path.exists() and (time.time() < deadline or job.role == "check"):
            registrar = searching(self.preset, self.weights, self.calibration)
            found = join(record(registrar, trial) for trial in job.make())
            write_tensors(path, {name: torch.from_numpy(values) for name, values in found.items()}, FORMAT, {})
        return path


@cache
def searching(preset: str, weights: str | None, calibration: str | None) -> Registrar:
    """The pose stage runs on the CPU, and takes most of the time, so the network does too."""
    overrides = {"pose.calibration": calibration} if calibration else {}
    return Registrar.from_preset(preset, "cpu", weights, overrides=overrides)


def _settle_in() -> None:
    torch.set_num_threads(1)
    stop_other_pools()
    keep_freed_memory()


def _stamp(argument: object) -> object:
    """A file or folder counts by the names, sizes and times of all that it holds."""
    if not isinstance(argument, Path):
        return argument
    files = sorted(filter(Path.is_file, [argument, *argument.rglob("*")]))
    return [(str(it.relative_to(argument)), it.stat().st_size, it.stat().st_mtime_ns) for it in files]
