"""Time a new frame against a kept keyframe, stage by stage, beside other methods in the same run.

With no folder it generates its input, and without --against it needs no Open3D. On CUDA it also checks
the poses against the CPU's.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from v3reg_ros.cli.evaluate_pairs import PEERS
from v3reg_ros.cli.registrar_options import add_registrar_options, load_registrar

if TYPE_CHECKING:
    from v3reg_ros.evaluation.speed import Contender, Job, Timing

RESULTS_VERSION = 1
_ENLARGED_PAIRS = 6
_REGISTER, _BOTH, _LARGE, _TRACK = "register", "register, both frames new", "register, 10x input", "track"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="a recording (default: generated scenes)")
    parser.add_argument("--list", type=Path, metavar="CSV", help="the folder's pairs (default: drawn from its poses)")
    parser.add_argument("--pairs", type=int, default=20, help="how many to time, spread over the list (default: 20)")
    parser.add_argument(
        "--against", nargs="*", choices=PEERS, help="time these peers too; with no name, all that apply"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    add_registrar_options(parser)


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.pairs <= 500:
        raise ValueError(f"--pairs is {args.pairs}: give 1 to 500")
    if args.list and not args.folder:
        raise ValueError("--list names frames of a recording: give its folder too")
    start = time.perf_counter()
    from v3reg_ros.datasets import open_sequence
    from v3reg_ros.evaluation import speed
    from v3reg_ros.evaluation.results import environment, write_results

    sequence = open_sequence(args.folder) if args.folder else None
    registrar = load_registrar(args, sequence.preset if sequence else "indoor")
    registrar.warm_up()
    figures: dict[str, Any] = {"device": str(registrar.device), "start_up_seconds": time.perf_counter() - start}
    outdoor = not registrar.config.surface.match_ground
    jobs, steps = _recorded(sequence, args) if sequence else speed.built_in(outdoor, args.pairs)

    registrar.warm_up(jobs[0][0].frame())
    large = [(speed.enlarged(a), speed.enlarged(b)) for a, b in jobs[:: -(-len(jobs) // _ENLARGED_PAIRS)]]
    timings = {(_LARGE, "v3reg"): speed.measure([speed.ours(registrar, track=False)], large)[0]}
    figures["peak_bytes"] = speed.peak_memory(registrar.device)
    on_cpu = registrar
    if registrar.device.type != "cpu":
        options = argparse.Namespace(**{**vars(args), "device": "cpu"})
        on_cpu = load_registrar(options, sequence.preset if sequence else "indoor")
        figures["against_cpu"] = speed.disagreement(registrar, on_cpu, jobs)
    figures["operations"] = speed.operations(on_cpu, jobs[0])
    figures["operations_per_second"] = speed.matrix_rate(registrar.device)
    contenders = {
        (_REGISTER, "v3reg"): speed.ours(registrar, track=False),
        (_BOTH, "v3reg"): speed.ours_from_scratch(registrar),
        (_TRACK, "v3reg"): speed.ours(registrar, track=True),
    } | _peers(args.against, outdoor, jobs[0][0].depth is not None)
    for tracking, given in ((False, jobs), (True, steps)):
        group = {row: contender for row, contender in contenders.items() if (row[0] == _TRACK) == tracking}
        timings.update(zip(group, speed.measure(list(group.values()), given), strict=True))

    _print(timings, figures, environment()["machine"])
    if args.json:
        rows = [{"work": work, "method": name, **vars(timing)} for (work, name), timing in timings.items()]
        write_results(args.json, "v3reg_ros.speed", RESULTS_VERSION, {**figures, "timings": rows})
    return 0


def _recorded(sequence: Any, args: argparse.Namespace) -> tuple[list[Job], list[Job]]:
    from v3reg_ros.datasets.drawing import draw_pairs
    from v3reg_ros.datasets.pair_lists import read_pair_list
    from v3reg_ros.evaluation.speed import consecutive

    listed = read_pair_list(args.list) if args.list else draw_pairs(sequence)
    if not listed:
        raise ValueError(f"no pair could be drawn from {args.folder}: name some with --list")
    count = min(args.pairs, len(listed))
    chosen = [listed[index * len(listed) // count] for index in range(count)]
    return [(sequence[pair.source], sequence[pair.target]) for pair in chosen], consecutive(sequence, args.pairs)


def _peers(names: list[str] | None, outdoor: bool, has_depth: bool) -> dict[tuple[str, str], Contender]:
    if names is None:
        return {}
    from v3reg_ros.evaluation.odometry_peer import open3d_odometry
    from v3reg_ros.evaluation.peers import make_peer
    from v3reg_ros.evaluation.speed import registering

    names = names or [name for name in PEERS if name != "sift" or has_depth]
    peers = {(_REGISTER, name): registering(make_peer(name, "outdoor" if outdoor else "indoor")) for name in names}
    return peers | ({(_TRACK, "open3d"): open3d_odometry} if "open3d" in names and has_depth else {})


def _print(timings: dict[tuple[str, str], Timing], figures: dict[str, Any], machine: dict[str, Any]) -> None:
    from v3reg_ros.evaluation.report import Table, print_table

    def milliseconds(timing: Timing, stage: str) -> list[str]:
        return [f"{1e3 * seconds:.1f}" for seconds in timing.seconds.get(stage, [])[::2]] or ["", ""]

    rows = []
    for (work, name), timing in sorted(timings.items(), key=lambda item: item[0][0]):
        ratio = (
            timing.seconds["total"][0] / timings[_TRACK if work == _TRACK else _REGISTER, "v3reg"].seconds["total"][0]
        )
        rows.append([work, name, *milliseconds(timing, "total"), f"{ratio:.2f}", f"{timing.accepted}/{timing.runs}"])
    print_table(Table("Milliseconds", ["Work", "Method", "Median", "90%", "Times ours", "Accepted"], rows, labels=2))
    own = [timings[work, "v3reg"] for work in (_REGISTER, _LARGE, _TRACK)]
    stages = [stage for stage in {name: 0 for timing in own for name in timing.seconds} if stage != "total"]
    rows = [[stage, *(cell for timing in own for cell in milliseconds(timing, stage))] for stage in stages]
    print_table(Table("Our stages", ["Stage", "register", "90%", "10x", "90%", "track", "90%"], rows, labels=1))

    operations, rate = figures["operations"], figures["operations_per_second"]
    where = (
        f"{machine['threads']} threads of {machine['architecture']}" if figures["device"] == "cpu" else machine["gpu"]
    )
    print(f"Device: {figures['device']} ({where})")
    print(f"Start-up {figures['start_up_seconds']:.1f} s; peak memory {figures['peak_bytes'] / 1e9:.2f} GB")
    print(f"Floor: {1e3 * operations / rate:.1f} ms, for {operations / 1e9:.1f} GFLOP at {rate / 1e9:.0f} GFLOP/s")
    if gap := figures.get("against_cpu"):
        poses = f"{gap['metres']:.3f} m and {gap['degrees']:.2f} degrees"
        print(f"Against the CPU: {gap['verdicts']} verdicts differ, and poses by {poses} at most")
