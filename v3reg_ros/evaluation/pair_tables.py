"""A pair benchmark's figures as tables, for the terminal and the report."""

from v3reg_ros.evaluation.benchmark import Benchmark
from v3reg_ros.evaluation.estimators import ESTIMATORS, INLIER_RADIUS, MATCHED
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.evaluation.report import Table
from v3reg_ros.evaluation.runner import Outcome
from v3reg_ros.evaluation.summary import Summary

Row = list[str | Rate]


def recall_tables(benchmark: Benchmark, summaries: dict[str, Summary]) -> list[Table]:
    tables = []
    for rule in benchmark.rules:
        recalls = {method: summary.recall[rule.name] for method, summary in summaries.items()}
        first = next(iter(recalls.values()))
        pooled, averaged = len(first.bands) > 1, len(first.scenes) > 1
        rows: list[Row] = [
            [
                method,
                *recall.bands.values(),
                *[recall.overall] * pooled,
                *[_shown(recall.scene_mean, 100, ".1f", "%")] * averaged,
                _shown(recall.rotation, 1, ".2f"),
                _shown(recall.translation, 100, ".1f"),
            ]
            for method, recall in recalls.items()
        ]
        columns = ["method", *first.bands, *["overall"] * pooled, *["scene mean"] * averaged, "RRE deg", "RTE cm"]
        note = "Best poses that are right, accepted or not: count and 95% interval. Errors are means over those."
        tables.append(Table(f"Recall: {rule.text}", columns, rows, note))
    return tables


def scene_tables(benchmark: Benchmark, summaries: dict[str, Summary]) -> list[Table]:
    recalls = {method: summary.recall[benchmark.rules[0].name] for method, summary in summaries.items()}
    first = next(iter(recalls.values()))
    rows: list[Row] = [
        [scene, method, *(recall.scenes[scene].get(band, "-") for band in first.bands)]
        for scene in first.scenes
        for method, recall in recalls.items()
    ]
    return [Table("Recall by scene", ["scene", "method", *first.bands], rows, labels=2)] * (len(first.scenes) > 1)


def overlap_table(benchmark: Benchmark, summaries: dict[str, Summary]) -> Table:
    bins = [summary.recall[benchmark.rules[0].name].overlaps for summary in summaries.values()]
    rows: list[Row] = [
        [f"{100 * row[0].low:g} to {100 * row[0].high:g}%", *(it.right for it in row)]
        for row in zip(*bins, strict=True)
    ]
    return Table("Recall by overlap", ["overlap", *summaries], rows)


def verdict_table(summaries: dict[str, Summary]) -> Table:
    rows: list[Row] = [
        [
            method,
            summary.verdicts.precision,
            summary.verdicts.kept,
            summary.verdicts.false,
            str(summary.verdicts.doubtful),
            *(f"{1000 * summary.seconds[rank]:.0f}" for rank in ("p50", "p90")),
        ]
        for method, summary in summaries.items()
    ]
    note = (
        "Precision: accepted poses that are right. Kept: right poses that are accepted. False: pairs with no overlap "
        "and a wrong pose accepted. Doubtful: RMSE of 0.2 to 0.3 m, left out of precision. "
        "Times: a new frame against a kept one."
    )
    columns = ["method", "precision", "kept", "false", "doubtful", "median ms", "p90 ms"]
    return Table("Verdicts and times", columns, rows, note)


def match_tables(benchmark: Benchmark, summaries: dict[str, Summary]) -> list[Table]:
    tables = []
    for method, summary in summaries.items():
        if not summary.matches:
            continue
        scores = summary.matches.values()
        rows: list[Row] = [
            ["matches given", *(f"{it.count:.0f}" for it in scores)],
            ["inlier ratio", *(f"{it.inlier_ratio:.1%}" for it in scores)],
            ["feature-matching recall", *(it.feature_matching_recall for it in scores)],
        ]
        for rule in benchmark.rules:
            rows += [
                [f"{name}, {rule.name} rule", *(it.recall[name][rule.name] for it in scores)] for name in ESTIMATORS
            ]
        note = (
            f"An inlier lies within {INLIER_RADIUS[benchmark.preset]:g} m under the truth, and a pair is matched above "
            f"{MATCHED:.0%} inliers. The estimators' recall is without verification or refinement."
        )
        tables.append(Table(f"The best matches of {method}", ["budget", *map(str, summary.matches)], rows, note))
    return tables


def caveats(benchmark: Benchmark, outcomes: list[Outcome]) -> list[str]:
    """What a reader must know before comparing the figures."""
    found = list(benchmark.notes)
    if missing := [outcome for outcome in outcomes if outcome.missing]:
        found.append(
            f"{len(missing)} of {len(outcomes)} pairs could not be loaded and are in no figure, "
            f"the first because {missing[0].missing}"
        )
    if dropped := sum(outcome.dropped for outcome in outcomes):
        found.append(f"{dropped} pairs overlap by less than {benchmark.min_overlap:.0%} and are dropped.")
    trials = [trial for outcome in outcomes for trial in outcome.trials.values()]
    if resumed := sum(trial.resumed for trial in trials):
        found.append(
            f"{resumed} of {len(trials)} answers, with their times, are from earlier runs: --fresh reruns them."
        )
    if len(threads := sorted({trial.answer.threads for trial in trials})) > 1:
        found.append(f"Times were taken on {' and '.join(map(str, threads))} threads, so they do not compare.")
    return found


def _shown(value: float | None, scale: float, form: str, unit: str = "") -> str:
    return "-" if value is None else f"{scale * value:{form}}{unit}"
