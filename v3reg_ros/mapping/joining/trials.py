"""Choosing pairs of keyframes by their looks, and registering them on all cores."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.cache import EncodingCache
from v3reg_ros.mapping.joining.claims import Claim
from v3reg_ros.mapping.joining.together import frame_of
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.query import Fix
from v3reg_ros.mapping.retrieval import similarities
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.registrar import Registrar

Item = TypeVar("Item")
Result = TypeVar("Result")
# Called with what is being done, how much of it is done, and out of how much.
Progress = Callable[[str, int, int], None]
# A source, a target, and a guess at the source's pose in the target's segment.
Trial = tuple[Keyframe, Keyframe, np.ndarray | None]
# A round tries about so many pairs for a segment at most, and for all segments at least.
_PAIRS = 8
# A quarter of the memory holds encodings, of about 3 MB each. No pose is dropped.
CONFIG = MappingConfig(memory=4096, trajectory_length=100_000_000)


def no_progress(stage: str, done: int, total: int) -> None:
    pass


def on_all_cores(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The results in order. Items that have not begun are dropped when the caller stops, as on Ctrl-C."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def cache_for(registrar: Registrar) -> EncodingCache:
    """Every core has a pair of its own, so none is spare to help with another's."""
    alone = copy.copy(registrar)
    alone.spare_threads = 0
    return EncodingCache(alone, CONFIG.cache_bytes)


class Trials:
    """claims: the surest registration of each pair that was tried, and those with several keyframes together."""

    def __init__(self, keyframes: Sequence[Keyframe], cache: EncodingCache) -> None:
        self._keyframes, self._cache = keyframes, cache
        self._rows = {keyframe: row for row, keyframe in enumerate(keyframes)}
        descriptors = np.array([each.descriptor for each in keyframes])
        self._similarity = similarities(descriptors, descriptors)
        self.claims: dict[tuple, Claim] = {}
        self.count = 0

    def by_looks(self) -> list[Trial]:
        """For each segment but the largest, its untried pairs with other segments that look most alike."""
        segments = np.array([each.segment for each in self._keyframes])
        numbers, sizes = np.unique(segments, return_counts=True)
        trials: list[Trial] = []
        for number in np.delete(numbers, sizes.argmax()):
            rows = np.flatnonzero(segments == number)
            similarity = np.where(segments == number, -np.inf, self._similarity[rows])
            for _ in range(max(min(len(rows), _PAIRS), _PAIRS // (len(numbers) - 1))):
                row, column = divmod(int(similarity.argmax()), similarity.shape[1])
                if np.isinf(similarity[row, column]):
                    break
                trials.append((self._keyframes[rows[row]], self._keyframes[column], None))
                self._mark(*trials[-1][:2])
                # The next pair should be of another place.
                similarity[row] -= 2
                similarity[:, column] -= 2
                similarity[row, column] = -np.inf
        return trials

    def run(self, trials: Sequence[Trial]) -> list[Claim]:
        found = list(on_all_cores(self._register, trials))
        for claim in found:
            self._mark(claim.source, claim.target)
            known = self.claims.get(_key(claim.source, claim.target))
            if known is None or claim.confidence > known.confidence:
                self.claims[_key(claim.source, claim.target)] = claim
        self.count += len(found)
        return found

    def run_together(self, source: Keyframe, targets: Sequence[Keyframe], guess: np.ndarray) -> None:
        if (key := (source.id, *sorted(each.id for each in targets))) not in self.claims:
            prior = invert(targets[0].pose) @ guess
            found = self._cache.registrar.register(self._cache.get(source), frame_of(targets), prior)
            self.claims[key] = Claim.of(source, Fix(targets[0], found), together=True)
            self.count += 1

    def _register(self, trial: Trial) -> Claim:
        source, target, guess = trial
        prior = None if guess is None else invert(target.pose) @ guess
        found = self._cache.registrar.register(self._cache.get(source), self._cache.get(target), prior)
        return Claim.of(source, Fix(target, found))

    def _mark(self, first: Keyframe, second: Keyframe) -> None:
        rows = [self._rows[first], self._rows[second]]
        self._similarity[rows, rows[::-1]] = -np.inf


def _key(first: Keyframe, second: Keyframe) -> tuple[int, int]:
    return min(first.id, second.id), max(first.id, second.id)
