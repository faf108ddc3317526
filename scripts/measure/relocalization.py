"""Map the start of a posed recording, then look for each later frame in it from that frame alone."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from v3reg_ros import Frame, Registrar
from v3reg_ros.datasets import Sample, open_sequence
from v3reg_ros.datasets.clouds import near, thin
from v3reg_ros.geometry.se3 import procrustes, transform_points
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import Snapshot, load_map
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker

VOXEL, LEAST_OVERLAP, RIGHT_WITHIN = 0.025, 0.1, 0.2
LOCALIZING = MappingConfig(localize_only=True, confirmations=0)


def build_map(samples: list[Sample], registrar: Registrar, path: Path) -> None:
    tracker = Tracker(registrar, KeyframeMap(MappingConfig()))
    for sample in samples:
        tracker.step(Observation(sample.frame(), sample.stamp))
        tracker.maintain()
    Snapshot.of(tracker.map).write(path)


def world_of(keyframes: KeyframeMap, samples: list[Sample]) -> np.ndarray:
    """T_world_map, by laying the keyframes' points on their true places."""
    truths, shown = {sample.stamp: sample.T_world_sensor for sample in samples}, keyframes.segment(0)
    ours = np.vstack([transform_points(keyframe.pose, np.asarray(keyframe.points)) for keyframe in shown])
    true = np.vstack([transform_points(truths[keyframe.stamp], np.asarray(keyframe.points)) for keyframe in shown])
    return procrustes(ours, true, np.ones(len(ours)))


def locate(frame: Frame, registrar: Registrar, keyframes: KeyframeMap) -> np.ndarray | None:
    """A new tracker knows nothing of earlier frames, and has no keyframe's encoding at hand."""
    estimate = Tracker(registrar, keyframes).step(Observation(frame, 0.0)).estimate
    return estimate.T_map_base if estimate else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mapped", type=int, default=100, help="how many frames make the map")
    parser.add_argument("--map", type=Path, help="a file that keeps the map between runs")
    parser.add_argument("--elsewhere", type=Path, help="look for this other room's frames instead")
    parser.add_argument("--every", type=int, default=1, help="look for one frame in so many")
    parser.add_argument("--first", type=int, default=0, help="starting with this one")
    args = parser.parse_args()
    sequence = open_sequence(args.folder)
    registrar, mapped = Registrar.from_preset(sequence.preset), [sequence[index] for index in range(args.mapped)]
    asked = open_sequence(args.elsewhere) if args.elsewhere else sequence
    samples = map(asked.load, range((0 if args.elsewhere else args.mapped) + args.first, len(asked), args.every))
    with tempfile.TemporaryDirectory() as scratch:
        path = args.map or Path(scratch, "map")
        if not path.exists():
            build_map(mapped, registrar, path)
        keyframes = load_map(path, LOCALIZING)
    T_world_map, counts = world_of(keyframes, mapped), Counter[str]()
    seen = thin(np.vstack([transform_points(each.T_world_sensor, each.frame().points) for each in mapped]), VOXEL)
    for sample in samples:
        frame = sample.frame()
        pose, points = locate(frame, registrar, keyframes), thin(frame.points, VOXEL)
        if args.elsewhere:
            counts["not found" if pose is None else "WRONG"] += 1
            continue
        true = transform_points(sample.T_world_sensor, points)
        band = "overlapping" if near(true, seen, 2 * VOXEL).mean() >= LEAST_OVERLAP else "apart"
        misses = None if pose is None else np.linalg.norm(transform_points(T_world_map @ pose, points) - true, axis=1)
        right = misses is not None and np.sqrt(np.mean(misses**2)) < RIGHT_WITHIN
        counts[f"{band}, {'not found' if pose is None else 'right' if right else 'WRONG'}"] += 1
    print(f"{len(keyframes)} keyframes; {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
