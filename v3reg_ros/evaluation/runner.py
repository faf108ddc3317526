"""Running methods over a benchmark's pairs."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from v3reg_ros.datasets.cache import digest
from v3reg_ros.evaluation.benchmark import Benchmark, Problem
from v3reg_ros.evaluation.estimators import INLIER_RADIUS, score_matches
from v3reg_ros.evaluation.journal import Answer, Journal
from v3reg_ros.evaluation.methods import Method
from v3reg_ros.evaluation.metrics import PoseError
from v3reg_ros.frame import Frame
from v3reg_ros.runtime.errors import one_line

_PREPARED_FRAMES = 64


@dataclass(frozen=True, eq=False)
class Trial:
    """One method on one pair. resumed: the answer is from an earlier run."""

    answer: Answer
    error: PoseError
    resumed: bool


@dataclass(frozen=True, eq=False)
class Outcome:
    """What became of the benchmark's pair at `index`: a trial for each method, or else why there is none."""

    index: int
    overlap: float | None = None
    trials: dict[str, Trial] = field(default_factory=dict)
    missing: str = ""

    @property
    def dropped(self) -> bool:
        """It overlaps less than the protocol asks."""
        return not self.trials and not self.missing


class Runner:
    """with_matches: also score the matches of a method that returns them."""

    def __init__(
        self, benchmark: Benchmark, methods: Sequence[Method], journal: Journal, with_matches: bool = False
    ) -> None:
        self.benchmark, self.methods, self.journal, self.with_matches = benchmark, methods, journal, with_matches
        self._prepared: dict[str, OrderedDict[str, tuple[Any, float]]] = {}

    def run(self, index: int) -> Outcome:
        try:
            problem = self.benchmark.pairs[index].load()
        except (OSError, ValueError) as error:
            return Outcome(index, missing=one_line(error))
        if problem.overlap < self.benchmark.min_overlap:
            return Outcome(index, problem.overlap)
        return Outcome(index, problem.overlap, {method.name: self._trial(method, problem) for method in self.methods})

    def _trial(self, method: Method, problem: Problem) -> Trial:
        # Poses are judged anew in each run, but matches are too many to keep, so their scores depend on the truth.
        scored = self.with_matches and method.has_matches
        truth = (problem.truth.round(6) + 0.0, problem.information) if scored else ()
        key = digest(method.name, method.identity, *problem.digests, *truth)
        earlier = self.journal.find(key)
        answer = earlier or self._answer(method, problem, scored)
        if earlier is None:
            self.journal.add(key, answer)
        return Trial(answer, problem.error(answer.T_target_source), resumed=earlier is not None)

    def _answer(self, method: Method, problem: Problem, scored: bool) -> Answer:
        if method.name not in self._prepared:
            self._prepared[method.name] = OrderedDict()
            # The first call pays for thread pools and kernels, which no later frame does.
            method.align(method.prepare(problem.source), method.prepare(problem.target))
        target, _ = self._prepare(method, problem.target, problem.digests[1])
        source, describing = self._prepare(method, problem.source, problem.digests[0])
        start = time.perf_counter()
        estimate = method.align(source, target)
        aligning = time.perf_counter() - start
        rest = max(aligning - sum(estimate.stages.values()), 0)
        stages = {"describe": describing, **estimate.stages, "other" if estimate.stages else "align": rest}
        matches = []
        if scored and estimate.correspondences is not None:
            matches = score_matches(estimate.correspondences, problem, INLIER_RADIUS[self.benchmark.preset])
        verdict = bool(estimate.accepted), estimate.confidence, estimate.reason
        return Answer(estimate.T_target_source, *verdict, stages, torch.get_num_threads(), matches)

    def _prepare(self, method: Method, frame: Frame, key: str) -> tuple[Any, float]:
        """A frame's description and the seconds that it took. Recent ones are kept."""
        recent = self._prepared[method.name]
        if key not in recent:
            start = time.perf_counter()
            recent[key] = method.prepare(frame), time.perf_counter() - start
            if len(recent) > _PREPARED_FRAMES:
                recent.popitem(last=False)
        recent.move_to_end(key)
        return recent[key]
