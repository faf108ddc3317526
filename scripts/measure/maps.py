"""Map posed recordings, and measure what is made of the maps against their true poses.

merge: two halves with four frames in common, mapped apart and merged; the ATE, and the grid against true obstacles.
level: the angle between the map's z and the normal of the floor in its exported cloud, as Open3D's RANSAC finds it.
colours: the share of grey points in the keyframes' own clouds, and in the exported one.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from v3reg_ros import Registrar
from v3reg_ros.datasets import Sequence, open_sequence
from v3reg_ros.datasets.cloud_files import to_open3d
from v3reg_ros.datasets.clouds import merge, thin
from v3reg_ros.frame import UNSEEN
from v3reg_ros.geometry.se3 import invert, procrustes, transform_points
from v3reg_ros.mapping.export import fused_cloud, keyframe_clouds
from v3reg_ros.mapping.grid import GridBuilder
from v3reg_ros.mapping.grid_settings import GridConfig
from v3reg_ros.mapping.joining.maps import merge_maps
from v3reg_ros.mapping.joining.output import write_new_map
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import load_map
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.ray_casting import FREE, OCCUPIED
from v3reg_ros.mapping.sessions import paths_of
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker


def mapped(registrar: Registrar, sequence: Sequence, folder: Path, indices: range) -> KeyframeMap:
    """As the node would leave it, without a final refinement. One that is in the folder already is used again."""
    if not (path := folder / f"{sequence.name}-{indices[0]}-{indices[-1]}.v3map").exists():
        tracker = Tracker(registrar, KeyframeMap(MappingConfig()))
        for sample in map(sequence.load, indices):
            T_base_sensor = np.eye(4) if sample.depth is None else T_BODY_OPTICAL
            tracker.step(Observation(sample.frame(), sample.stamp, T_base_sensor))
            tracker.maintain()
        write_new_map(path, tracker.map)
    return load_map(path, MappingConfig())


def measure_merge(registrar: Registrar, sequence: Sequence, folder: Path, frames: range) -> None:
    middle = len(frames) // 2
    halves = {
        "A": mapped(registrar, sequence, folder, frames[: middle + 2]),
        "B": mapped(registrar, sequence, folder, frames[middle - 2 :]),
    }
    start = time.process_time()
    site = merge_maps(registrar, halves)
    print(f"merged {len(site)} keyframes in {time.process_time() - start:.1f} s of CPU")
    write_new_map(folder / f"{sequence.name}-merged.v3map", site)
    (stamps, poses), truths = site.trajectory(), dict(zip(sequence.stamps, sequence.poses, strict=True))
    ours, theirs = poses[:, :3, 3], np.array([truths[stamp][:3, 3] for stamp in stamps])
    T_map_world = procrustes(theirs, ours, np.ones(len(ours)))
    ate = np.sqrt(np.square(transform_points(T_map_world, theirs) - ours).sum(axis=1).mean())
    print(f"{len(stamps)} of {len(frames) + 4} poses, ATE {ate:.3f} m")

    builder, start = GridBuilder(config := GridConfig()), time.process_time()
    builder.update(site.segment(0))
    grid, rays = builder.grid(paths_of(list(site.waypoints))), builder.grid().at(ours)
    print(f"grid: {1e3 * (time.process_time() - start) / len(site):.0f} ms of CPU a keyframe")
    path = transform_points(T_map_world, theirs)
    print(
        f"path in free cells: {np.mean(grid.at(ours) == FREE):.1%}; the true path: {np.mean(grid.at(path) == FREE):.1%}"
    )
    print(f"  rays alone: {np.mean(rays == FREE):.1%} free, {np.mean(rays == OCCUPIED):.1%} occupied")
    # A path on one floor leaves the tilt loose, so the obstacles are placed by the orientations too.
    arms = np.array([(0, 0, 0, 1), (1, 0, 0, 1), (0, 1, 0, 1), (0, 0, 1, 1.0)]).T
    ends = [
        (np.array(Ts) @ arms)[:, :3].swapaxes(1, 2).reshape(-1, 3)
        for Ts in ([truths[it] @ invert(T_BODY_OPTICAL) for it in stamps], poses)
    ]
    T_map_world = procrustes(*ends, np.ones(len(ends[0])))
    samples = map(sequence.load, frames)
    world = np.vstack(
        [transform_points(T_map_world @ it.T_world_sensor, thin(it.frame().points, 0.025)) for it in samples]
    )
    heights = world[:, 2] - grid.origin[2]
    obstacles = world[(heights > config.min_height) & (heights < config.max_height), :2]
    occupied = (np.argwhere(grid.cells == OCCUPIED)[:, ::-1] + 0.5) * grid.resolution + grid.origin[:2]
    print(f"occupied cells within 10 cm of a true obstacle: {np.mean(KDTree(obstacles).query(occupied)[0] < 0.1):.1%}")
    print(f"true points with no such cell in 10 cm: {np.mean(KDTree(occupied).query(obstacles)[0] > 0.1):.1%}")


def measure_level(registrar: Registrar, sequence: Sequence, folder: Path, frames: range) -> None:
    keyframes = mapped(registrar, sequence, folder, frames)
    cloud = fused_cloud(keyframes.segment(0), 0.04)
    flat = cloud.points[cloud.normals[:, 2] > 0.8]
    plane, _ = to_open3d(flat[flat[:, 2] < np.percentile(flat[:, 2], 5) + 0.3]).segment_plane(0.03, 3, 2000)
    tilt = np.degrees(np.arccos(abs(plane[2])))
    print(f"{len(keyframes.segment(0))} of {len(keyframes)} keyframes: the floor tilts by {tilt:.2f} degrees")


def measure_colours(registrar: Registrar, sequence: Sequence, folder: Path, frames: range) -> None:
    keyframes = mapped(registrar, sequence, folder, frames)
    for name, cloud in (
        ("own", merge(keyframe_clouds(keyframes, 10**9))),
        ("fused", fused_cloud(keyframes.segment(0))),
    ):
        print(f"{name}: {len(cloud.points):,} points, {(cloud.colors == UNSEEN).all(axis=1).mean():.0%} grey")


def main() -> None:
    measures = {"merge": measure_merge, "level": measure_level, "colours": measure_colours}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames", type=int, help="use only the first so many")
    parser.add_argument("--maps", type=Path, help="keep the maps in this folder, and use those that are there")
    args = parser.parse_args()
    sequence = open_sequence(args.folder)
    registrar, frames = Registrar.from_preset(sequence.preset), range(len(sequence))[: args.frames]
    with tempfile.TemporaryDirectory() as scratch:
        measures[args.measure](registrar, sequence, args.maps or Path(scratch), frames)


if __name__ == "__main__":
    main()
