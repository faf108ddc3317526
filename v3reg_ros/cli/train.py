"""Train a preset's network on recordings, and on generated scenes.

A recording without poses is mapped first, and the poses that loops confirm are its labels. The command then also
refits the confidence, and compares before and after on pairs that it held aside.
Run the same command again to resume. For many GPUs, put `torchrun --nproc-per-node N --no-python` before it.
"""

from __future__ import annotations

import argparse
import math
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from v3reg_ros.cli import bag_options
from v3reg_ros.cli.registrar_options import parse_setting

if TYPE_CHECKING:
    from v3reg_ros.registrar import Registrar
    from v3reg_ros.training.config import Recipe
    from v3reg_ros.training.labelling import Labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="*", type=Path, help="3DMatch, TUM or KITTI folders, or bags")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the run's folder")
    parser.add_argument("--preset", default="indoor", help="indoor, outdoor, or a YAML file such as config/paper.yaml")
    parser.add_argument("--weights", help="a file to start from, or untrained (default: the preset's own)")
    parser.add_argument("--held-out", action="append", default=[], type=Path, metavar="PATH", help="to validate on")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a setting, such as training.steps=2000"
    )
    parser.add_argument(
        "--assets", type=Path, help="furniture and photographs for generated scenes: see `v3reg assets`"
    )
    parser.add_argument("--cache", type=Path, help="the folder for prepared clips (default: OUTPUT/cache)")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop with a checkpoint after this long")
    parser.add_argument("--device", choices=["auto", "cpu"], default="auto", help="auto takes a GPU if there is one")
    parser.add_argument("--backbone-path", help="the backbone's file, or the folder that `v3reg fetch` wrote")
    parser.add_argument("--rig", help="for bags: a rig's name or parameter file; without it, the topics are looked for")
    bag_options.add_truth_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.minutes > 0:
        raise ValueError(f"--minutes is {args.minutes:g}: give a positive number")
    if missing := [name for name in ("accelerate", "tensorboard", "tqdm") if find_spec(name) is None]:
        raise OSError(f"training needs more packages: pip install {' '.join(missing)}")
    import torch

    from v3reg_ros.cli.training_data import open_recordings
    from v3reg_ros.model.backbone import Backbone, locate_backbone
    from v3reg_ros.registrar import Registrar
    from v3reg_ros.runtime.threads import keep_freed_memory
    from v3reg_ros.training.labelling import Labelled
    from v3reg_ros.training.trainer import WEIGHTS, Trainer, best_validation

    keep_freed_memory()
    # Unlikely matches give subnormal gradients, which cost a CPU a tenth of each step.
    torch.set_flush_denormal(True)
    recipe, start = _recipe(args)
    before = cache(partial(Registrar, recipe, args.device, start, args.backbone_path))
    given, held = (
        [found for path in paths for found in open_recordings(path, recipe, args, before)]
        for paths in (args.recordings, args.held_out)
    )
    labelled = [found for found in given if isinstance(found, Labelled)]
    recorded = [found.source(False) if isinstance(found, Labelled) else found for found in given]
    held_out = [found.source(True) if isinstance(found, Labelled) else found for found in held + labelled]
    vision, clips = recipe.model.vision, args.cache or args.output / "cache"
    backbone = Backbone(vision, locate_backbone(vision.backbone, args.backbone_path))
    trainer = Trainer(
        recipe, backbone, args.output, clips, recorded, held_out, start, args.device == "cpu", args.assets
    )
    progress = trainer.run(60 * args.minutes)
    if trainer.accelerator.is_main_process:
        if progress.history:
            for name, figures in (("Start", progress.history[0]), ("Best", best_validation(progress.history))):
                loss, ratio = figures["total"], figures["inlier_ratio"]
                print(f"{name}: step {figures['step']}, held-aside loss {loss:.3f}, inlier ratio {ratio:.1%}")
            print(f"Weights: {args.output / WEIGHTS}, from {start or 'the untrained network'}")
        if progress.step < recipe.training.steps:
            print(f"Stopped at step {progress.step} of {recipe.training.steps}: run the same command to go on.")
        elif labelled:
            _conclude(before(), labelled, args)
    trainer.accelerator.end_training()
    return 0


def _recipe(args: argparse.Namespace) -> tuple[Recipe, Path | None]:
    """With the weights to start from. What the preset leaves unsaid is as in the run, or else as in those."""
    from v3reg_ros.config import load_config, locate_weights
    from v3reg_ros.model.weights import flatten_settings, shape_of
    from v3reg_ros.training.checkpoint import stored_recipe
    from v3reg_ros.training.config import Recipe
    from v3reg_ros.training.trainer import CHECKPOINT

    start, checkpoint = locate_weights(args.preset, args.weights), args.output / CHECKPOINT
    defaults = shape_of(start)
    if checkpoint.exists():
        defaults = dict(flatten_settings(stored_recipe(checkpoint).model_dump(exclude={"pose"})))
    return load_config(args.preset, dict(map(parse_setting, args.set)), Recipe, defaults), start


def _conclude(before: Registrar, labelled: list[Labelled], args: argparse.Namespace) -> None:
    from v3reg_ros.registrar import Registrar
    from v3reg_ros.training.adaptation import comparison, is_better, outcomes, refitted, trials
    from v3reg_ros.training.trainer import WEIGHTS

    seen, unseen = zip(*map(trials, labelled), strict=True)
    weights = args.output / WEIGHTS
    preset = refitted(weights, Registrar(before.config, args.device, weights, args.backbone_path), seen)
    after = Registrar.from_preset(preset, args.device, backbone_path=args.backbone_path)
    counts = outcomes(before, unseen), outcomes(after, unseen)
    print(comparison(*counts))
    print(
        f"Use the result with --preset {preset}"
        if is_better(*counts)
        else "That is no better: keep the earlier weights."
    )
