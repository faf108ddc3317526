"""The recordings that `v3reg train` is given, with their true poses or with labels from their own maps."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from v3reg_ros.cli import bag_options
from v3reg_ros.datasets import open_sequence
from v3reg_ros.datasets.cache import digest
from v3reg_ros.datasets.layouts import find_recordings
from v3reg_ros.datasets.pose_check import check_poses
from v3reg_ros.datasets.trajectories import poses_at
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.registrar import Registrar
from v3reg_ros.training.config import Recipe
from v3reg_ros.training.labelling import MAPPING, Labelled, labels, map_sequence
from v3reg_ros.training.sources import Source, recorded, recordings


def open_recordings(
    path: Path, recipe: Recipe, args: argparse.Namespace, registrar: Callable[[], Registrar]
) -> list[Source | Labelled]:
    """A bag, or every recording in or below a folder. registrar: that which maps the ones without poses."""
    semantics, fragment = recipe.model.sage.given_width is not None, recipe.training.data.fragment
    is_bag = path.is_file() or any(path.glob("*.db3*")) or any(path.glob("*.mcap*"))
    found: list[Source | Labelled] = []
    for one in [path] if is_bag else find_recordings(path) or [path]:
        if not is_bag and args.truth != "none" and any(pose is not None for pose in open_sequence(one).poses):
            found += recordings(one, semantics, fragment)
        elif semantics or fragment > 1:
            setting = "model.sage.given_width" if semantics else "training.data.fragment"
            raise ValueError(f"{setting} is set, which needs folders with true poses, and {one} is none: unset it")
        else:
            found.append((_bag if is_bag else _unposed_folder)(one, args, registrar))
    return found


def _labels_file(recording: Path, args: argparse.Namespace) -> Path:
    return args.output / "labels" / f"{recording.resolve().stem}-{digest(str(recording.resolve()))[:8]}.txt"


def _unposed_folder(folder: Path, args: argparse.Namespace, registrar: Callable[[], Registrar]) -> Labelled:
    sequence = open_sequence(folder)

    def mapped() -> KeyframeMap:
        with bag_options.progress_bar("Mapping", len(sequence)) as advance:
            return map_sequence(sequence, registrar(), advance)

    known = labels(_labels_file(folder, args), folder, mapped)
    poses = poses_at(sequence.stamps, known.stamps, known.poses, max_gap=1e-4)
    frames = [index for index, pose in enumerate(poses) if pose is not None]
    print(f"{sequence.name}: {len(frames)} of {len(sequence)} frames are model-labelled")
    posed, outdoor = np.array([poses[index] for index in frames]), sequence.preset == "outdoor"
    return Labelled(sequence.name, posed, lambda place: sequence[frames[place]].frame(), outdoor)


def _bag(path: Path, args: argparse.Namespace, registrar: Callable[[], Registrar]) -> Source | Labelled:
    bag_options.require_ros()
    from v3reg_ros.ros.bags.offline import run_bag
    from v3reg_ros.ros.bags.posed_frames import posed_frames
    from v3reg_ros.ros.bags.reader import Bag
    from v3reg_ros.ros.bags.survey import survey
    from v3reg_ros.ros.rigs import rig_parameters
    from v3reg_ros.ros.settings import node_config

    with closing(Bag(path)) as bag:
        config = node_config(survey(bag, rig_parameters(args.rig) if args.rig else {}))
        _, truth = bag_options.bag_truth(bag, config, args)
        offline = config.model_copy(update={"mapping": MAPPING})
        known = truth or labels(_labels_file(path, args), path, lambda: run_bag(bag, offline, registrar()).map)
        frames, poses = posed_frames(bag, config, known)
    if bag.damage:
        print(f"Note: {bag.damage}")
    name, outdoor = path.resolve().stem, config.sensor != "rgbd"
    if not truth:
        print(f"{name}: {len(frames)} frames are model-labelled")
        return Labelled(name, poses, frames.__getitem__, outdoor)
    check_poses(str(path), poses, frames.__getitem__, "name the frame that they are of with --truth-frame")
    return recorded(name, poses, frames.__getitem__, outdoor)
