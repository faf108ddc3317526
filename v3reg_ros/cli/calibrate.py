"""Refit how poses are ranked, and their confidence and covariance, for a preset and its weights.

It searches pairs of generated and of real posed frames, with and without their images and origins. Use the file that it
writes through the setting `pose.calibration`.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from v3reg_ros.evaluation.calibration.records import Records
    from v3reg_ros.evaluation.calibration.trials import Trial
    from v3reg_ros.registrar import Registrar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="DIR", help="gets calibration.json; a second run resumes in it")
    parser.add_argument("--preset", default="indoor", help="indoor, outdoor or a YAML file")
    parser.add_argument("--weights", help="a file from `v3reg train`, or untrained (default: the preset's)")
    parser.add_argument("--scenes", type=int, default=32, help="generated scenes (default: 32)")
    scene = {"nargs": "+", "action": "append", "default": [], "type": Path, "metavar": ("FOLDER", "LIST")}
    parser.add_argument("--train", help="a posed recording that fits everything; repeatable", **scene)  # type: ignore[arg-type]
    parser.add_argument("--check", help="one that fits only the confidence; repeatable", **scene)  # type: ignore[arg-type]


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import track
    from rich.table import Table
    from rich.text import Text

    from v3reg_ros.evaluation.calibration.procedure import Scenes, fit, left_out
    from v3reg_ros.evaluation.calibration.trials import generated_trial
    from v3reg_ros.model.weights import digest_of
    from v3reg_ros.pose.calibration import Calibration
    from v3reg_ros.pose.pair import KINDS
    from v3reg_ros.registrar import Registrar
    from v3reg_ros.runtime.outputs import written_whole
    from v3reg_ros.runtime.threads import keep_freed_memory

    if args.scenes < 4:
        raise ValueError(f"--scenes is {args.scenes}: give at least 4")
    for paths in args.train + args.check:
        if len(paths) > 2 or not all(path.exists() for path in paths):
            raise ValueError(f"{' '.join(map(str, paths))} is not a recording's folder and, at most, its pair list")
    keep_freed_memory()
    registrar = Registrar.from_preset(args.preset, weights=args.weights)
    outdoor, threshold = not registrar.config.surface.match_ground, registrar.config.pose.min_confidence
    scenes = Scenes({}, {}, {})
    jobs = [(scenes.generated, f"generated {i}", partial(generated_trial, i, outdoor)) for i in range(args.scenes)]
    for group, given in ((scenes.training, args.train), (scenes.checking, args.check)):
        jobs += [(group, str(paths[0]), partial(_real_trial, *paths)) for paths in given]
    for group, name, trial in track(jobs, "Searching"):
        group[name] = _records(registrar, trial(), outdoor, args.out)

    table, fitted = Table("Left out", "Evidence", "Recall", "Precision", "Kept", "In the 95% ellipsoid"), {}
    for kind in KINDS:
        fitted[kind] = fit(scenes.of_kind(kind), threshold)
        for name, rates in left_out(scenes.of_kind(kind), threshold).items():
            table.add_row(Text(Path(name).name), kind.replace("_", " "), *map(str, rates.values()))
    with written_whole(args.out / "calibration.json") as draft:
        draft.write_text(
            Calibration(version=2, weights=digest_of(registrar.network), **fitted).model_dump_json(indent=1) + "\n"
        )
    Console().print(table)
    print(f"Wrote {args.out / 'calibration.json'}")
    return 0


def _real_trial(folder: Path, pair_list: Path | None = None) -> Trial:
    from v3reg_ros.datasets import open_sequence
    from v3reg_ros.datasets.drawing import draw_pairs
    from v3reg_ros.datasets.pair_lists import read_pair_list
    from v3reg_ros.evaluation.calibration.trials import Trial

    sequence = open_sequence(folder)
    return Trial.of(sequence, read_pair_list(pair_list) if pair_list else draw_pairs(sequence))


def _records(registrar: Registrar, trial: Trial, outdoor: bool, folder: Path) -> Records:
    """A trial's records in each of its variants, kept under a digest of all that they depend on."""
    import torch

    from v3reg_ros.datasets.cache import digest
    from v3reg_ros.evaluation.calibration.records import FORMAT, join, record
    from v3reg_ros.evaluation.methods import V3Reg
    from v3reg_ros.model.weights import read_tensors, write_tensors

    method, parts = V3Reg(registrar).identity, []
    for variant in trial.variants(outdoor):
        frames = [part for frame, T in variant.frames.values() for part in (frame.points, len(frame.views), T)]
        path = folder / f"{digest(method, variant.pairs, *frames)}.safetensors"
        if not path.exists():
            found = record(registrar, variant, outdoor)
            write_tensors(path, {name: torch.from_numpy(values) for name, values in found.items()}, FORMAT, {})
        parts.append({name: values.numpy() for name, values in read_tensors(path, FORMAT)[0].items()})
    return join(parts)
