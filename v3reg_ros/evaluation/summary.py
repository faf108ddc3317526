"""A run's outcomes as the figures that are reported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from v3reg_ros.datasets.drawing import DISJOINT
from v3reg_ros.evaluation.benchmark import Benchmark, Pair
from v3reg_ros.evaluation.estimators import BUDGETS, ESTIMATORS, MATCHED
from v3reg_ros.evaluation.metrics import Rule
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.evaluation.runner import Outcome, Trial

OVERLAP_EDGES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
CONFIDENCE_EDGES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.0)

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Case:
    pair: Pair
    overlap: float
    trial: Trial


@dataclass(frozen=True)
class Bin:
    """The share of right poses among those whose overlap or confidence is from `low` to `high`, `mean` on average."""

    low: float
    high: float
    mean: float
    right: Rate


@dataclass(frozen=True)
class Recall:
    """Under one rule, over the pairs that overlap. rotation, translation: the mean errors of the right poses."""

    overall: Rate
    bands: dict[str, Rate]
    scenes: dict[str, dict[str, Rate]]
    scene_mean: float | None
    overlaps: list[Bin]
    rotation: float | None
    translation: float | None


@dataclass(frozen=True)
class Verdicts:
    """precision: accepted poses that are right. kept: right poses that are accepted.
    false: pairs with no overlap for which a wrong pose was accepted.
    doubtful: poses too near the limit to call, which precision and calibration leave out.
    """

    precision: Rate
    kept: Rate
    false: Rate
    doubtful: int
    reasons: dict[str, int]
    calibration: list[Bin]
    calibration_error: float | None


@dataclass(frozen=True)
class Matches:
    """At one budget. count: matches on average. recall: by estimator and rule."""

    count: float
    inlier_ratio: float
    feature_matching_recall: Rate
    recall: dict[str, dict[str, Rate]]


@dataclass(frozen=True)
class Summary:
    """One method's figures. recall: by rule. seconds: percentiles. stages: median seconds."""

    recall: dict[str, Recall]
    verdicts: Verdicts
    seconds: dict[str, float]
    stages: dict[str, float]
    matches: dict[int, Matches]


def cases_of(benchmark: Benchmark, outcomes: list[Outcome], method: str) -> list[Case]:
    return [Case(benchmark.pairs[it.index], it.overlap or 0.0, it.trials[method]) for it in outcomes if it.trials]


def summarize(benchmark: Benchmark, cases: list[Case]) -> Summary:
    overlapping = [case for case in cases if case.pair.band != DISJOINT]
    answers = [case.trial.answer for case in cases]
    stages = dict.fromkeys(name for answer in answers for name in answer.stages)
    return Summary(
        {rule.name: _recall(overlapping, rule) for rule in benchmark.rules},
        _verdicts(cases, benchmark.rules[0]),
        {f"p{rank}": float(np.percentile([answer.seconds for answer in answers], rank)) for rank in (50, 90, 99)},
        {name: float(np.median([answer.stages.get(name, 0.0) for answer in answers])) for name in stages},
        _matches([case for case in overlapping if case.trial.answer.matches], benchmark.rules),
    )


def _recall(cases: list[Case], rule: Rule) -> Recall:
    def right(case: Case) -> bool:
        return rule.right(case.trial.error)

    def by_band(group: list[Case]) -> dict[str, Rate]:
        return {band: _rate(part, right) for band, part in _grouped(group, lambda case: case.pair.band).items()}

    scenes = _grouped(cases, lambda case: case.pair.scene)
    return Recall(
        _rate(cases, right),
        by_band(cases),
        {scene: by_band(group) for scene, group in scenes.items()},
        _mean(float(np.mean([right(case) for case in group])) for group in scenes.values()),
        _binned(cases, lambda case: case.overlap, OVERLAP_EDGES, rule),
        _mean(case.trial.error.rotation for case in cases if right(case)),
        _mean(case.trial.error.translation for case in cases if right(case)),
    )


def _verdicts(cases: list[Case], rule: Rule) -> Verdicts:
    def right(case: Case) -> bool:
        return rule.right(case.trial.error)

    def accepted(case: Case) -> bool:
        return case.trial.answer.accepted

    clear = [case for case in cases if not rule.doubtful(case.trial.error)]
    scored = [case for case in clear if case.trial.answer.confidence is not None]
    bins = _binned(scored, lambda case: case.trial.answer.confidence or 0.0, CONFIDENCE_EDGES, rule)
    return Verdicts(
        _rate(list(filter(accepted, clear)), right),
        _rate(list(filter(right, cases)), accepted),
        _rate([case for case in cases if case.pair.band == DISJOINT], lambda case: accepted(case) and not right(case)),
        len(cases) - len(clear),
        dict(Counter(case.trial.answer.reason for case in cases if case.trial.answer.reason).most_common()),
        bins,
        sum(abs(it.right.count - it.mean * it.right.total) for it in bins) / len(scored) if scored else None,
    )


def _matches(cases: list[Case], rules: tuple[Rule, ...]) -> dict[int, Matches]:
    found = {}
    for place, budget in enumerate(BUDGETS if cases else ()):
        scores = [case.trial.answer.matches[place] for case in cases]
        distinct = _distinct(cases)
        found[budget] = Matches(
            float(np.mean([score.count for score in scores])),
            float(np.mean([score.inlier_ratio for score in scores])),
            Rate.of((score.inlier_ratio > MATCHED for score in scores), distinct),
            {
                name: {rule.name: Rate.of((rule.right(it.errors[name]) for it in scores), distinct) for rule in rules}
                for name in ESTIMATORS
            },
        )
    return found


def _binned(cases: list[Case], measure: Callable[[Case], float], edges: tuple[float, ...], rule: Rule) -> list[Bin]:
    groups = _grouped(cases, lambda case: int(np.searchsorted(edges[1:-1], measure(case), side="right")))
    return [
        Bin(
            edges[place],
            edges[place + 1],
            float(np.mean([measure(case) for case in group])),
            _rate(group, lambda case: rule.right(case.trial.error)),
        )
        for place, group in sorted(groups.items())
    ]


def _rate(cases: list[Case], holds: Callable[[Case], bool]) -> Rate:
    return Rate.of(map(holds, cases), _distinct(cases))


def _distinct(cases: list[Case]) -> int:
    return len({(case.pair.scene, case.pair.source, case.pair.target) for case in cases})


def _grouped(cases: list[Case], key: Callable[[Case], Key]) -> dict[Key, list[Case]]:
    groups: dict[Key, list[Case]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return groups


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return float(np.mean(listed)) if listed else None
