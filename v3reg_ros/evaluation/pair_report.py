"""The page that `v3reg evaluate pairs` writes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from v3reg_ros.evaluation import pair_tables
from v3reg_ros.evaluation.benchmark import Benchmark
from v3reg_ros.evaluation.methods import Method
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.evaluation.report import COLORS, Gallery, Image, Report, Section, Table, chart
from v3reg_ros.evaluation.runner import Outcome
from v3reg_ros.evaluation.summary import Bin, Summary, cases_of
from v3reg_ros.evaluation.worst_pairs import show_case, worst_cases


def pair_report(
    benchmark: Benchmark,
    outcomes: list[Outcome],
    summaries: dict[str, Summary],
    method: Method,
    worst: int,
    details: Mapping[str, Any],
) -> Report:
    """method: the one that the headlines, the calibration and the `worst` pairs are about."""
    rule, ours = benchmark.rules[0], summaries[method.name]
    charts = [_recall_chart(benchmark, summaries), _time_chart(benchmark, summaries)]
    recall = [*pair_tables.recall_tables(benchmark, summaries), *pair_tables.scene_tables(benchmark, summaries)]
    sections = [
        Section("Recall", [Gallery(charts), *recall, pair_tables.overlap_table(benchmark, summaries)]),
        Section("Verdicts", [pair_tables.verdict_table(summaries), Gallery(_inner_charts(method.name, ours))]),
    ]
    if matches := pair_tables.match_tables(benchmark, summaries):
        sections.append(Section("Matches", matches))
    if cases := worst_cases(cases_of(benchmark, outcomes, method.name), rule, worst):
        galleries = [gallery for case in cases for gallery in show_case(case, benchmark, method)]
        sections.append(Section(f"Worst pairs of {method.name}", galleries))
    if missing := _missing(outcomes):
        sections.append(Section("Missing pairs", [Table("Why pairs could not be loaded", ["cause", "pairs"], missing)]))

    verdicts = ours.verdicts
    rates = {"Recall": ours.recall[rule.name].overall, "Precision": verdicts.precision, "Kept": verdicts.kept}
    headlines: dict[str, str | Rate] = {
        name: rate for name, rate in (rates | {"False": verdicts.false}).items() if rate.total
    }
    headlines["Median time"] = f"{1000 * ours.seconds['p50']:.0f} ms"
    title = f"{method.name} on {benchmark.title}"
    return Report(title, sections, headlines, pair_tables.caveats(benchmark, outcomes), details)


def _missing(outcomes: list[Outcome]) -> list[list[str]]:
    causes = [outcome.missing for outcome in outcomes if outcome.missing]
    return [[cause, str(causes.count(cause))] for cause in dict.fromkeys(causes)]


def _recall_chart(benchmark: Benchmark, summaries: dict[str, Summary]) -> Image:
    with chart("overlap (%)", "recall (%)") as axes:
        for method, summary in summaries.items():
            _plot_bins(axes, summary.recall[benchmark.rules[0].name].overlaps, method)
        axes.set(xlim=(0, None), ylim=(-2, 102))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncol=len(summaries))
        return Image.of_chart(axes, f"Recall against overlap, with 95% intervals. Right is {benchmark.rules[0].text}.")


def _time_chart(benchmark: Benchmark, summaries: dict[str, Summary]) -> Image:
    with chart("median time (ms)", "recall (%)") as axes:
        for method, summary in summaries.items():
            rate, time = summary.recall[benchmark.rules[0].name].overall, 1000 * summary.seconds["p50"]
            recall = 100 * (rate.value or 0)
            spread = np.abs(100 * np.array(rate.interval)[:, None] - recall)
            axes.errorbar([time], [recall], spread, fmt="o", markersize=8, capsize=3, label=method)
        axes.set(xlim=(0, 1200 * max(summary.seconds["p50"] for summary in summaries.values())), ylim=(-2, 102))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncol=len(summaries))
        return Image.of_chart(axes, "Recall against time, for a new frame and a kept one.")


def _inner_charts(method: str, summary: Summary) -> list[Image]:
    images, verdicts = [], summary.verdicts
    if verdicts.calibration_error is not None:
        with chart("confidence (%)", "poses that are right (%)", (4.4, 3.6)) as axes:
            axes.plot([0, 100], [0, 100], "--", color="#999999", linewidth=1)
            _plot_bins(axes, verdicts.calibration, method)
            axes.set(xlim=(-2, 102), ylim=(-2, 102))
            caption = (
                f"Calibration of {method}: {100 * verdicts.calibration_error:.1f} points off the diagonal on average."
            )
            images.append(Image.of_chart(axes, caption))
    if verdicts.reasons:
        images.append(_bars(verdicts.reasons, "pairs", f"The verdicts of {method}."))
    stages = {name: 1000 * seconds for name, seconds in summary.stages.items()}
    return [*images, _bars(stages, "median time (ms)", f"The stages of {method}.")]


def _bars(values: Mapping[str, float], label: str, caption: str) -> Image:
    with chart(label, "", (4.4, 3.6)) as axes:
        axes.bar_label(axes.barh(list(values), list(values.values()), 0.6, color=COLORS[0]), fmt="%.0f", padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.grid(False, axis="y")
        return Image.of_chart(axes, caption)


def _plot_bins(axes: Axes, bins: list[Bin], label: str) -> None:
    means = [100 * it.mean for it in bins]
    (line,) = axes.plot(means, [100 * (it.right.value or 0) for it in bins], "o-", markersize=4, label=label)
    low, high = 100 * np.array([it.right.interval for it in bins]).reshape(-1, 2).T
    axes.fill_between(means, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
