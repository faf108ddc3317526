"""Train a preset's network on recordings with true poses, and on generated scenes.

Run the same command again to resume. For many GPUs, put `torchrun --nproc-per-node N --no-python` before it.
"""

from __future__ import annotations

import argparse
import math
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from v3reg_ros.cli import bag_options
from v3reg_ros.cli.registrar_options import parse_setting

if TYPE_CHECKING:
    from v3reg_ros.training.config import Recipe
    from v3reg_ros.training.sources import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="*", type=Path, help="3DMatch, TUM or KITTI folders, or bags, with poses")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the run's folder")
    parser.add_argument("--preset", default="indoor", help="indoor, outdoor, or a YAML file such as config/paper.yaml")
    parser.add_argument("--weights", help="a file to start from, or untrained (default: the preset's own)")
    parser.add_argument("--held-out", action="append", default=[], type=Path, metavar="PATH", help="to validate on")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a setting, such as training.steps=2000"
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

    from v3reg_ros.config import load_config, locate_weights
    from v3reg_ros.model.backbone import Backbone, locate_backbone
    from v3reg_ros.model.weights import flatten_settings, shape_of
    from v3reg_ros.runtime.threads import keep_freed_memory
    from v3reg_ros.training.checkpoint import stored_recipe
    from v3reg_ros.training.config import Recipe
    from v3reg_ros.training.trainer import CHECKPOINT, WEIGHTS, Trainer, best_validation

    keep_freed_memory()
    # Unlikely matches give subnormal gradients, which cost a CPU a tenth of each step.
    torch.set_flush_denormal(True)
    start, resumed = locate_weights(args.preset, args.weights), args.output / CHECKPOINT
    shape = (
        flatten_settings(stored_recipe(resumed).model.model_dump(), "model.") if resumed.exists() else shape_of(start)
    )
    recipe = load_config(args.preset, dict(map(parse_setting, args.set)), Recipe, dict(shape))
    recorded, held_out = (
        [source for path in paths for source in _sources(path, recipe, args)]
        for paths in (args.recordings, args.held_out)
    )
    vision = recipe.model.vision
    backbone = Backbone(vision, locate_backbone(vision.backbone, args.backbone_path))
    cache = args.cache or args.output / "cache"
    trainer = Trainer(recipe, backbone, args.output, cache, recorded, held_out, start, cpu=args.device == "cpu")
    progress = trainer.run(60 * args.minutes)
    if trainer.accelerator.is_main_process:
        if progress.history:
            for name, figures in (("Start", progress.history[0]), ("Best", best_validation(progress.history))):
                loss, ratio = figures["total"], figures["inlier_ratio"]
                print(f"{name}: step {figures['step']}, held-aside loss {loss:.3f}, inlier ratio {ratio:.1%}")
            print(f"Weights: {args.output / WEIGHTS}, from {start or 'the untrained network'}")
        if progress.step < recipe.training.steps:
            print(f"Stopped at step {progress.step} of {recipe.training.steps}: run the same command to go on.")
    trainer.accelerator.end_training()
    return 0


def _sources(path: Path, recipe: Recipe, args: argparse.Namespace) -> list[Source]:
    from v3reg_ros.training.sources import recorded, recordings

    semantics = recipe.model.sage.given_width is not None
    if not (path.is_file() or any(path.glob("*.db3*")) or any(path.glob("*.mcap*"))):
        return recordings(path, semantics, recipe.training.data.fragment)
    if semantics:
        raise ValueError(f"{path} is a bag, which holds no semantics: unset model.sage.given_width, or give a folder")
    if recipe.training.data.fragment > 1:
        raise ValueError(f"{path} is a bag, which is not fused: set training.data.fragment to 1, or give a folder")
    bag_options.require_ros()
    from v3reg_ros.datasets.pose_check import check_poses
    from v3reg_ros.ros.bags.posed_frames import posed_frames
    from v3reg_ros.ros.bags.reader import Bag
    from v3reg_ros.ros.bags.survey import survey
    from v3reg_ros.ros.rigs import rig_parameters
    from v3reg_ros.ros.settings import node_config

    with closing(Bag(path)) as bag:
        config = node_config(survey(bag, rig_parameters(args.rig) if args.rig else {}))
        _, truth = bag_options.bag_truth(bag, config, args)
        if truth is None:
            raise ValueError(f"{path} has no true poses: name a topic, a TF frame or a file with --truth")
        frames, poses = posed_frames(bag, config, truth)
    check_poses(str(path), poses, frames.__getitem__, "name the frame that they are of with --truth-frame")
    if bag.damage:
        print(f"Note: {bag.damage}")
    return [recorded(path.resolve().stem, poses, frames.__getitem__, outdoor=config.sensor != "rgbd")]
