"""The figures, tables and charts of a run over a recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.evaluation.picture import LIDAR_UP, draw_clouds
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.evaluation.report import COLORS, Gallery, Image, Report, Section, Table, chart
from v3reg_ros.evaluation.trajectory import Errors, Run

_PERCENTILES = (50, 90, 95, 99)
_EVENTS = ("losses", "recoveries", "loops", "refused loops", "evicted")


def summarize(run: Run, errors: Mapping[str, Errors]) -> dict[str, Any]:
    """errors: of the `corrected` and the `published` trajectory, where there is a truth for them."""
    stages = {"pose": [record.latency for record in run.records]}
    for record in run.records:
        for stage, seconds in (record.timings | ({"upkeep": record.upkeep} if record.upkeep else {})).items():
            stages.setdefault(stage, []).append(seconds)
    return {
        "posed": {name: Rate(len(getattr(run, name)), run.frames) for name in ("corrected", "published")},
        "errors": {
            name: {"ate": found.ate, "worst": found.distances.max(), "rpe": found.rpe, "rpe_degrees": found.rpe_degrees}
            for name, found in errors.items()
        },
        "length": run.corrected.length,
        "events": {name: run.counts.get(name, 0) for name in _EVENTS}
        | {"removed edges": run.map.removed_edges, "keyframes": len(run.map), "segments": len(run.map.segments())},
        "milliseconds": {
            stage: {"frames": len(times)} | {f"p{rank}": 1e3 * np.percentile(times, rank) for rank in _PERCENTILES}
            for stage, times in stages.items()
        },
    }


def tables(summary: Mapping[str, Any]) -> list[Table]:
    rows = []
    for name, posed in summary["posed"].items():
        errors = summary["errors"].get(name)
        rows.append([name, posed, *([f"{value:.3f}" for value in errors.values()] if errors else "----")])
    return [
        Table(
            "Accuracy",
            ["Poses", "Posed", "ATE (m)", "Worst (m)", "RPE (m)", "RPE (deg)"],
            rows,
            "Published: as the node sends them. Corrected: after all loops and the dense refinement. "
            "RPE is from frame to frame.",
        ),
        Table(
            "Events",
            [name.capitalize() for name in summary["events"]],
            [[*map(str, summary["events"].values())]],
            labels=0,
        ),
        Table(
            "Milliseconds a frame",
            ["Stage", "Frames", *(f"{rank}%" for rank in _PERCENTILES)],
            [[stage, *(f"{value:.0f}" for value in row.values())] for stage, row in summary["milliseconds"].items()],
            "Pose: from the messages to the pose, and the other stages are its parts. Upkeep: keyframes and loop "
            "closure, which the node does on another thread.",
        ),
    ]


def report(
    title: str,
    run: Run,
    errors: Mapping[str, Errors],
    clouds: Sequence[Cloud],
    warnings: Sequence[str],
    details: Mapping[str, Any],
) -> Report:
    summary, corrected = summarize(run, errors), errors.get("corrected")
    accuracy, events, times = tables(summary)
    truth = corrected.true_positions if corrected else None
    picture = draw_clouds(clouds, LIDAR_UP, run.corrected.positions, truth)
    headlines: dict[str, str | Rate] = {"ATE": f"{corrected.ate:.3f} m"} if corrected else {}
    headlines |= {"Frames posed": summary["posed"]["corrected"], "Path": f"{summary['length']:.1f} m"}
    headlines |= {"Median latency": f"{summary['milliseconds']['pose']['p50']:.0f} ms"}
    charts = [_from_above(run, truth), *([_error_chart(run, errors)] if errors else [])]
    sections = [
        Section("Trajectory", [accuracy, Gallery(charts)]),
        Section("Map", [Gallery([Image.of_picture(picture, "The keyframes, at their corrected poses.")]), events]),
        Section("Confidence and speed", [Gallery([_confidence_chart(run), _latency_chart(run)]), times]),
    ]
    return Report(title, sections, headlines, warnings, details)


def _from_above(run: Run, truth: np.ndarray | None) -> Image:
    # Without a base frame the map is the camera's optical frame, where y and not z is vertical.
    spread = np.ptp(run.corrected.positions, axis=0) if len(run.corrected) else np.zeros(3)
    second = 2 if spread[2] > 2 * spread[1] and spread[2] > spread[0] / 2 else 1
    with chart("x (m)", f"{'xyz'[second]} (m)") as axes:
        if truth is not None:
            axes.plot(*truth[:, [0, second]].T, "--", color="#333333", linewidth=1, label="truth")
        axes.plot(*run.published.positions[:, [0, second]].T, color=COLORS[1], linewidth=1, label="published")
        axes.plot(*run.corrected.positions[:, [0, second]].T, color=COLORS[0], label="corrected")
        axes.set_aspect("equal", "datalim")
        axes.legend()
        return Image.of_chart(axes, "The base's path in the map.")


def _error_chart(run: Run, errors: Mapping[str, Errors]) -> Image:
    with chart("Seconds", "Error (m)") as axes:
        for name, found in errors.items():
            axes.plot(found.truth.stamps - run.records[0].stamp, found.distances, label=name)
        axes.set_ylim(bottom=0)
        axes.legend()
        return Image.of_chart(axes, "The distance from the truth, after rigid alignment.")


def _confidence_chart(run: Run) -> Image:
    seconds = _seconds(run)
    with chart("Seconds", "") as axes:
        for name in ("confidence", "overlap"):
            axes.plot(seconds, np.array([getattr(record, name) for record in run.records], dtype=float), label=name)
        lost = seconds[[record.state != "tracking" for record in run.records]]
        if len(lost):
            axes.vlines(lost, 0, 1.02, color=COLORS[4], alpha=0.3, label="no pose")
        axes.set_ylim(0, 1.02)
        axes.legend()
        return Image.of_chart(axes, "Each frame's registration with its keyframe.")


def _latency_chart(run: Run) -> Image:
    with chart("Seconds", "Milliseconds") as axes:
        axes.plot(_seconds(run), [1e3 * record.latency for record in run.records], label="pose")
        axes.plot(_seconds(run), [1e3 * record.upkeep or np.nan for record in run.records], ".", label="upkeep")
        axes.set_ylim(bottom=0)
        axes.legend()
        return Image.of_chart(axes, "The time that each frame took.")


def _seconds(run: Run) -> np.ndarray:
    return np.array([record.stamp for record in run.records]) - run.records[0].stamp
