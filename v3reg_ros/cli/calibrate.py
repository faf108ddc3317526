"""Train the verifiers that rank poses, and fit the confidence and the covariance, for a preset and its weights.

It searches pairs of generated and of real frames, with and without their images and origins, and learns on from the
preset's calibration. Use the file that it writes through the setting `pose.calibration`.
"""

from __future__ import annotations

import argparse
import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from v3reg_ros.evaluation.calibration.jobs import Job

# One job in this many is kept from the verifiers, to fit the confidence. One in that many has real strangers.
_HELD_OUT, _STRANGERS = 5, 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "out", type=Path, metavar="DIR", help="gets calibration.safetensors; a second run resumes in it"
    )
    parser.add_argument("--preset", default="indoor", help="indoor, outdoor or a YAML file")
    parser.add_argument("--weights", help="a file from `v3reg train`, or untrained (default: the preset's)")
    parser.add_argument("--start", metavar="FILE", help="the calibration to learn on from (default: the preset's)")
    parser.add_argument("--scenes", type=int, default=200, help="generated scenes (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="another gives other scenes (default: 0)")
    parser.add_argument("--assets", type=Path, metavar="FILE", help="a pack from `v3reg assets`, to furnish rooms")
    scene = {"nargs": "+", "action": "append", "default": [], "type": Path, "metavar": ("FOLDER", "LIST")}
    parser.add_argument("--train", help="a posed recording that trains the verifiers; repeatable", **scene)  # type: ignore[arg-type]
    parser.add_argument("--check", help="one that fits only the confidence and covariance; repeatable", **scene)  # type: ignore[arg-type]
    parser.add_argument(
        "--strangers", type=Path, metavar="FOLDER", help="frames of many rooms, numbered 30 or more apart"
    )
    parser.add_argument("--epochs", type=float, default=12, help="0 keeps the verifiers as they are (default: 12)")
    parser.add_argument("--workers", type=int, default=1, help="processes that search (default: 1)")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no search after this, and fit")
    parser.add_argument("--device", default="auto", help="where the verifiers train: auto, cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import track
    from rich.table import Table
    from rich.text import Text

    from v3reg_ros.evaluation.calibration.fitting import outcomes
    from v3reg_ros.evaluation.calibration.jobs import Searcher, searching
    from v3reg_ros.evaluation.calibration.procedure import Outcomes, train_verifiers
    from v3reg_ros.evaluation.calibration.records import join, step_of
    from v3reg_ros.evaluation.methods import V3Reg
    from v3reg_ros.model.weights import digest_of
    from v3reg_ros.pose.calibration import Calibration
    from v3reg_ros.runtime.device import choose_device
    from v3reg_ros.runtime.threads import keep_freed_memory

    _check(args)
    keep_freed_memory()
    searching.cache_clear()
    device, registrar = choose_device(args.device), searching(args.preset, args.weights, args.start)
    start, jobs = registrar.estimator.calibration, _jobs(args, not registrar.config.surface.match_ground)
    searcher = Searcher(args.preset, args.weights, args.start, V3Reg(registrar).identity, args.out)
    done = list(track(searcher.run(jobs, args.workers, 60 * args.minutes), "Searching", len(jobs)))
    if not any(job.role == "hold out" for job, _ in done):
        raise ValueError(f"no scene was searched in {args.minutes:g} minutes: give more")
    print(f"Searched {sum(len(records.get('final/excess', ())) for _, records in done):,} pairs", flush=True)
    parts = [records for job, records in done if job.role == "train"]
    verifiers = train_verifiers(start, parts, args.epochs, device)
    unseen = [(job, step_of(records, "final")) for job, records in done if job.role != "train" and records]
    found = [(job, outcomes(lists, verifiers["final"])) for job, lists in unseen]
    held_out = Outcomes(
        join(it for job, it in found if job.role == "hold out"),
        {job.name: it for job, it in found if job.role == "check"},
    )
    coefficients = {kind: held_out.of_kind(kind).fit(it) for kind, it in start.coefficients.items()}
    Calibration(verifiers, coefficients, digest_of(registrar.network)).save(
        path := args.out / "calibration.safetensors"
    )

    table = Table("Left out", "Evidence", "Recall", "Precision", "Kept", "In the 95% ellipsoid")
    for kind, earlier in start.coefficients.items():
        for name, rates in held_out.of_kind(kind).left_out(earlier, registrar.config.pose.min_confidence).items():
            table.add_row(Text(Path(name).name), kind.replace("_", " "), *map(str, rates.values()))
    Console().print(table)
    print(f"Wrote {path}")
    return 0


def _check(args: argparse.Namespace) -> None:
    for name, least in (("scenes", 4), ("seed", 0), ("epochs", 0), ("workers", 1), ("minutes", 0)):
        if not getattr(args, name) >= least:
            raise ValueError(f"--{name} is {getattr(args, name)}: give at least {least}")
    for paths in args.train + args.check:
        if len(paths) > 2 or not all(path.exists() for path in paths):
            raise ValueError(f"{' '.join(map(str, paths))} is not a recording's folder and, at most, its pair list")
    for path in (args.assets, args.strangers):
        if path and not path.exists():
            raise ValueError(f"there is no {path}: correct the path, or leave its option out")


def _jobs(args: argparse.Namespace, outdoor: bool) -> list[Job]:
    """The recordings come first, since they take longest. With no training, all the rest is held out."""
    from v3reg_ros.evaluation.calibration.jobs import Job
    from v3reg_ros.evaluation.calibration.trials import generated_trials, recorded_trials, stranger_trials

    jobs = [
        Job(str(folder), role, partial(recorded_trials, folder, listed[0] if listed else None, outdoor))
        for role, given in (("check", args.check), ("train", args.train))
        for folder, *listed in given
    ]
    for number in range(-(-args.scenes // 2)):
        index, role = 100_000 * args.seed + number, "train" if args.epochs and number % _HELD_OUT else "hold out"
        jobs.append(Job(f"generated {index}", role, partial(generated_trials, index, outdoor, args.assets)))
        if args.strangers and number % _STRANGERS == 0:
            jobs.append(Job(f"strangers {index}", role, partial(stranger_trials, args.strangers, index)))
    return jobs
