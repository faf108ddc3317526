"""Register pairs of frames or fragments whose true poses are known, beside other methods, and report how it went."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from v3reg_ros.cli.bag_options import progress_bar
from v3reg_ros.cli.registrar_options import add_registrar_options, load_registrar

if TYPE_CHECKING:
    from v3reg_ros.datasets.pair_lists import ListedPair
    from v3reg_ros.evaluation.benchmark import Benchmark
    from v3reg_ros.evaluation.methods import Method
    from v3reg_ros.evaluation.runner import Outcome

RESULTS_VERSION = 1
PEERS = ("open3d", "kiss-matcher", "sift")
_FRAGMENTS = ("3dmatch", "3dlomatch", "zeromatch")
# The options that only some protocols have: their default, and those protocols.
_SPECIFIC: dict[str, tuple[Any, tuple[str, ...]]] = {
    "list": ([], ("list",)),
    "per_band": (50, ("list",)),
    "bands": ([], ("list",)),
    "refine_truth": (False, ("list",)),
    "scans": ("whole", ("list", "kitti")),
    "split": ("test", ("kitti",)),
    "truth": (None, _FRAGMENTS),
    "views": (5, _FRAGMENTS),
    "levels": ([20.0, 15.0, 10.0, 5.0, 1.0], ("zeromatch",)),
    "seeds": (5, ("zeromatch",)),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="posed recordings, or a benchmark's folder")
    add("--protocol", choices=("list", *_FRAGMENTS, "kitti"), default="list", help="(default: list)")
    add("-o", "--output", type=Path, help="a new folder, or that of a run to resume (default: NAME-pairs)")
    add("--against", nargs="*", choices=PEERS, help="run these peers too; with no name, all that apply")
    add("--peers-only", action="store_true", help="run the peers without v3reg")
    add("--matches", action="store_true", help="also score the matches, and LGR, weighted SVD and RANSAC on them")
    add("--fresh", action="store_true", help="run every pair again, as when comparing times")
    add("--worst", type=_within(0, 100), default=5, metavar="N", help="pairs that the report pictures (default: 5)")
    add("--seed", type=_within(0, 2**32), default=0, help="for drawn pairs, headings and ZeroMatch (default: 0)")
    add = parser.add_argument_group("pair lists").add_argument
    add("--list", nargs="+", type=Path, metavar="CSV", help="one for each folder; without them, pairs are drawn")
    add("--per-band", type=_within(1, 10_000), metavar="N", help="pairs to draw in each band (default: 50)")
    add("--bands", nargs="+", type=str.lower, metavar="BAND", help="only the pairs in these bands")
    add = parser.add_argument_group("LiDAR").add_argument
    add("--scans", choices=("whole", "cropped", "no-camera"), help="no-camera also turns each source (default: whole)")
    add("--refine-truth", action="store_true", default=None, help="refine a list's truth by ICP")
    add("--split", choices=("train", "val", "test"), help="KITTI's 00-05, 06-07 or 08-10 (default: test)")
    add = parser.add_argument_group("fragments").add_argument
    add("--truth", type=Path, metavar="FOLDER", help="holds SCENE/gt.log and gt.info (default: FOLDER/benchmarks)")
    add("--views", type=_within(0, 50), metavar="N", help="images that go with a fused fragment (default: 5)")
    add("--levels", nargs="+", type=float, metavar="PERCENT", help="ZeroMatch's overlaps (default: 20 15 10 5 1)")
    add("--seeds", type=_within(1, 100), metavar="N", help="ZeroMatch's repeats (default: 5)")
    add_registrar_options(parser)


def run(args: argparse.Namespace) -> int:
    _settle_options(args)
    from v3reg_ros.datasets.pair_lists import write_pair_list
    from v3reg_ros.evaluation.journal import Journal
    from v3reg_ros.evaluation.runner import Runner
    from v3reg_ros.evaluation.shards import joined_shard

    benchmark, drawn = _benchmark(args)
    name = benchmark.title + ("" if args.scans == "whole" else f"-{args.scans}")
    output = args.output or Path(f"{_file_name(name)}-pairs")
    if output.exists() and not (output / "journal").is_dir() and any(output.iterdir()):
        raise ValueError(f"{output} holds other files: name a new folder, or that of a run to resume")
    with joined_shard() as shard:
        args.device = shard.device(args.device)
        methods, settings = _methods(args, benchmark)
        runner = Runner(benchmark, methods, Journal(output / "journal", shard.rank, args.fresh), args.matches)
        for scene, pairs in drawn.items() if shard.rank == 0 else ():
            write_pair_list(output / f"drawn-{_file_name(scene)}.csv", pairs)
        indices, outcomes = shard.indices(len(benchmark.pairs)), []
        with progress_bar("Registering", len(indices)) as advance:
            for index in indices:
                outcomes.append(runner.run(index))
                advance()
        outcomes = shard.gather(outcomes)
    if shard.rank == 0:
        options = {name: value for name, value in vars(args).items() if name != "run"}
        details = {"options": options, "processes": shard.size, "registrar": settings}
        _report(output, benchmark, outcomes, methods, args.worst, details)
    return 0


def _settle_options(args: argparse.Namespace) -> None:
    for name, (default, protocols) in _SPECIFIC.items():
        if getattr(args, name) is None:
            setattr(args, name, default)
        elif args.protocol not in protocols:
            raise ValueError(f"--{name.replace('_', '-')} goes with --protocol {' or '.join(protocols)}")
    if args.protocol != "list" and len(args.folders) > 1:
        raise ValueError(f"--protocol {args.protocol} takes one folder: give the one above the scenes")
    if args.list and len(args.list) != len(args.folders):
        raise ValueError(f"{len(args.list)} lists for {len(args.folders)} folders: give one for each, in their order")
    if not all(0.5 <= level <= 20 for level in args.levels):
        raise ValueError("--levels are percentages from 0.5 to 20, since the base pairs overlap by 20 to 30%")
    if args.matches and args.peers_only:
        raise ValueError("--matches scores v3reg's matches: leave out --peers-only")


def _benchmark(args: argparse.Namespace) -> tuple[Benchmark, dict[str, list[ListedPair]]]:
    """The benchmark, and the lists that were drawn for it."""
    from v3reg_ros.datasets import open_sequence
    from v3reg_ros.datasets.drawing import draw_pairs
    from v3reg_ros.datasets.pair_lists import read_pair_list
    from v3reg_ros.evaluation.fragment_protocols import fragment_benchmark, zeromatch_benchmark
    from v3reg_ros.evaluation.frame_protocols import kitti_benchmark, list_benchmark

    if args.protocol == "kitti":
        return kitti_benchmark(args.folders[0], args.split, args.scans, args.seed), {}
    if args.protocol != "list":
        name = "3DMatch" if args.protocol == "3dmatch" else "3DLoMatch"
        official = fragment_benchmark(args.folders[0], name, args.truth, args.views)
        if args.protocol != "zeromatch":
            return official, {}
        return zeromatch_benchmark(official, tuple(level / 100 for level in args.levels), args.seeds, args.seed), {}

    sequences = [open_sequence(folder) for folder in args.folders]
    lists = [read_pair_list(path) for path in args.list] or [
        draw_pairs(it, args.per_band, args.seed) for it in sequences
    ]
    scenes = list(zip(sequences, lists, strict=True))
    benchmark = list_benchmark(scenes, args.scans, args.refine_truth, args.seed)
    bands = dict.fromkeys(pair.band for pair in benchmark.pairs)
    if unknown := [band for band in args.bands if band not in bands]:
        raise ValueError(f"no pair is in band {unknown[0]}: choose among {', '.join(bands)}")
    chosen = [pair for pair in benchmark.pairs if pair.band in (args.bands or bands)]
    return replace(benchmark, pairs=chosen), {} if args.list else {it.name: pairs for it, pairs in scenes}


def _methods(args: argparse.Namespace, benchmark: Benchmark) -> tuple[list[Method], dict[str, Any] | None]:
    """Ours first, and its settings."""
    from v3reg_ros.evaluation.estimators import BUDGETS
    from v3reg_ros.evaluation.methods import V3Reg
    from v3reg_ros.evaluation.peers import make_peer

    names = args.against or []
    if "sift" in names and not benchmark.has_images:
        raise ValueError("sift needs images, and these pairs have none: leave it out of --against")
    if not names and (args.against is not None or args.peers_only):
        names = [name for name in PEERS if name != "sift" or benchmark.has_images and benchmark.preset == "indoor"]
    peers = [make_peer(name, benchmark.preset) for name in dict.fromkeys(names)]
    if args.peers_only:
        return peers, None
    registrar = load_registrar(
        args, benchmark.preset, {"model.matching.max_matches": max(BUDGETS)} if args.matches else {}
    )
    return [V3Reg(registrar), *peers], {"device": str(registrar.device), **registrar.config.model_dump()}


def _report(
    output: Path,
    benchmark: Benchmark,
    outcomes: list[Outcome],
    methods: list[Method],
    worst: int,
    details: dict[str, Any],
) -> None:
    from v3reg_ros.evaluation import pair_tables
    from v3reg_ros.evaluation.pair_report import pair_report
    from v3reg_ros.evaluation.report import print_table, write_report
    from v3reg_ros.evaluation.results import environment, write_results
    from v3reg_ros.evaluation.summary import cases_of, summarize

    caveats = pair_tables.caveats(benchmark, outcomes)
    if not any(outcome.trials for outcome in outcomes):
        raise ValueError(f"no pair could be evaluated: {caveats[-1] if outcomes else 'the recordings give none'}")
    summaries = {it.name: summarize(benchmark, cases_of(benchmark, outcomes, it.name)) for it in methods}
    pairs = [
        {name: getattr(benchmark.pairs[it.index], name) for name in ("scene", "band", "source", "target", "seed")}
        | {"overlap": it.overlap, "missing": it.missing or None, "dropped": it.dropped, "methods": it.trials}
        for it in outcomes
    ]
    findings = {"benchmark": benchmark.title, "rules": benchmark.rules, "warnings": caveats, "summary": summaries}
    write_results(
        output / "results.json", "v3reg_ros pair evaluation", RESULTS_VERSION, details | findings | {"pairs": pairs}
    )
    for table in (
        *pair_tables.recall_tables(benchmark, summaries),
        *pair_tables.scene_tables(benchmark, summaries),
        *pair_tables.match_tables(benchmark, summaries),
        pair_tables.verdict_table(summaries),
    ):
        print_table(table)
    for caveat in caveats:
        print(f"Note: {caveat}", file=sys.stderr)
    page = pair_report(benchmark, outcomes, summaries, methods[0], worst, details | environment())
    write_report(output / "report.html", page)
    print(f"Report: {output / 'report.html'}")


def _file_name(title: str) -> str:
    return re.sub(r"[^\w.]+", "-", title).strip("-.")[:100]


def _within(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low} to {high}")
        return int(text)

    return number
