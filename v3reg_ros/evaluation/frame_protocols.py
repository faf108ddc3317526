"""Benchmarks on single frames: pair lists, and KITTI's own protocol."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from v3reg_ros.datasets import Sequence, open_sequence
from v3reg_ros.datasets.clouds import INDOOR_RADIUS, INDOOR_VOXEL, OUTDOOR_RADIUS, OUTDOOR_VOXEL, overlap, thin
from v3reg_ros.datasets.layouts import find_recordings
from v3reg_ros.datasets.pair_lists import ListedPair
from v3reg_ros.datasets.scans import SPLITS, consecutive_pairs, crop_to_views, random_heading, refine_truth
from v3reg_ros.evaluation.benchmark import Benchmark, Pair, Problem
from v3reg_ros.evaluation.metrics import KITTI_RULE, RMSE_RULE, V3REG_RULE
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert, transform_points

SCAN_MODES = {
    "whole": "Scans are whole.",
    "cropped": "Scans are cropped to the camera's image.",
    "no-camera": "Scans are whole and have no image, and each source is turned to a seeded random heading.",
}
_MIN_CROPPED_OVERLAP = 0.05


def list_benchmark(
    lists: list[tuple[Sequence, list[ListedPair]]], scans: str = "whole", refine: bool = False, seed: int = 0
) -> Benchmark:
    """Each recording with its pairs. refine: improve a LiDAR's truth by ICP, as is always done for a GPS's."""
    sequences = [sequence for sequence, _ in lists]
    preset, names = sequences[0].preset, [sequence.name for sequence in sequences]
    if any(sequence.preset != preset for sequence in sequences):
        raise ValueError("depth cameras and LiDARs have different rules: evaluate them in separate runs")
    if len(set(names)) < len(names):
        raise ValueError(f"two recordings have the same name ({', '.join(names)}): evaluate them in separate runs")
    if preset == "indoor" and (scans != "whole" or refine):
        raise ValueError(f"{names[0]} holds depth images: --scans and --refine-truth are for LiDAR scans")
    has_images = preset == "indoor" or all(sequence[0].color is not None for sequence in sequences)
    if scans == "cropped" and not has_images:
        raise ValueError("there is no image to crop the scans to: add the camera's folder, or use whole scans")

    pairs = []
    for sequence, listed in lists:
        if all(pose is None for pose in sequence.poses):
            raise ValueError(f"{sequence.name} has no true poses to judge by: add its pose files")
        load = _loader(sequence, scans, refine or sequence.rough_poses, seed)
        pairs += [Pair(sequence.name, it.band, it.source, it.target, functools.partial(load, it)) for it in listed]
    if preset == "indoor":
        return Benchmark(" + ".join(names), preset, pairs, (RMSE_RULE,))
    refined = [sequence.name for sequence in sequences if refine or sequence.rough_poses]
    truth = f"The truth of {', '.join(refined)} is refined by ICP." if refined else "The truth is as published."
    notes = (f"{SCAN_MODES[scans]} {truth}",)
    return Benchmark(
        " + ".join(names),
        preset,
        pairs,
        (V3REG_RULE, KITTI_RULE),
        notes,
        has_images=has_images and scans != "no-camera",
    )


def kitti_benchmark(folder: Path, split: str = "test", scans: str = "whole", seed: int = 0) -> Benchmark:
    """KITTI odometry as the papers use it: pairs about 10 m apart, with their truth refined by ICP."""
    found = {path.resolve().name: path for path in find_recordings(folder)}
    present = [name for name in SPLITS[split] if name in found]
    if not present:
        raise ValueError(
            f"{folder} has none of the {split} sequences ({', '.join(SPLITS[split])}), "
            f"but {', '.join(found) or 'no other either'}: choose another --split or folder"
        )
    sequences = [open_sequence(found[name]) for name in present]
    listed = list_benchmark([(it, consecutive_pairs(it)) for it in sequences], scans, refine=True, seed=seed)
    notes = list(listed.notes)
    if absent := [name for name in SPLITS[split] if name not in found]:
        notes.append(f"Sequences {', '.join(absent)} are missing, so this is not comparable with published tables.")
    floor = _MIN_CROPPED_OVERLAP if scans == "cropped" else 0.0
    return Benchmark(f"KITTI {split}", "outdoor", listed.pairs, listed.rules, tuple(notes), floor, listed.has_images)


def _loader(sequence: Sequence, scans: str, refine: bool, seed: int) -> Callable[[ListedPair], Problem]:
    voxel, radius = (INDOOR_VOXEL, INDOOR_RADIUS) if sequence.preset == "indoor" else (OUTDOOR_VOXEL, OUTDOOR_RADIUS)

    @functools.lru_cache(maxsize=32)
    def posed(name: str) -> tuple[Frame, np.ndarray]:
        sample = sequence[name]
        if sample.T_world_sensor is None:
            raise ValueError(f"frame {name} of {sequence.name} has no true pose")
        return sample.frame(), sample.T_world_sensor

    def load(listed: ListedPair) -> Problem:
        (source, T_world_source), (target, T_world_target) = posed(listed.source), posed(listed.target)
        truth = invert(T_world_target) @ T_world_source
        if refine:
            truth = refine_truth(source.points, target.points, truth)
        if scans == "cropped":
            source, target = crop_to_views(source), crop_to_views(target)
        if scans == "no-camera":
            # Seeded by name, so that a pair's heading does not depend on the rest of the list.
            names = [sequence.names[sequence.index(name)] for name in (listed.source, listed.target)]
            turn = random_heading(np.random.default_rng([seed, zlib.crc32(" ".join(names).encode())]))
            source = Frame.from_points(transform_points(turn, source.points), source.origin)
            target, truth = Frame.from_points(target.points, target.origin), truth @ invert(turn)
        share = listed.overlap
        if share is None or scans == "cropped":
            share = overlap(thin(source.points, voxel), thin(target.points, voxel), truth, radius)
        return Problem(source, target, truth, share)

    return load
