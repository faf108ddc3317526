"""Write a saved map's coloured cloud, its trajectory, or a picture of both."""

import argparse
from pathlib import Path

MOST_POINTS = 5_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, help="a file that save_map wrote")
    parser.add_argument("--cloud", type=Path, help="a .ply, .pcd, .las or .laz file")
    parser.add_argument("--trajectory", type=Path, help="a text file, in TUM's format")
    parser.add_argument("--picture", type=Path, help="a .jpg or .png file")
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def run(args: argparse.Namespace) -> int:
    outputs = [path for path in (args.cloud, args.trajectory, args.picture) if path]
    if not outputs:
        raise ValueError("there is nothing to write: give --cloud, --trajectory or --picture")
    if len({path.resolve() for path in (args.map, *outputs)}) <= len(outputs):
        raise ValueError("the map and the files to write must all differ")
    for path in outputs:
        if path.exists() and not args.force:
            raise ValueError(f"{path} exists already: name another file, or add --force")
    from v3reg_ros.datasets.cloud_files import write_cloud
    from v3reg_ros.datasets.clouds import merge
    from v3reg_ros.evaluation.picture import LIDAR_UP, draw_clouds, save_picture
    from v3reg_ros.evaluation.trajectory import Trajectory
    from v3reg_ros.mapping.export import keyframe_clouds
    from v3reg_ros.mapping.map_file import load_map
    from v3reg_ros.mapping.settings import MappingConfig

    keyframes = load_map(args.map, MappingConfig(memory=1, trajectory_length=100_000_000))
    trajectory = Trajectory(*keyframes.trajectory())
    clouds = keyframe_clouds(keyframes, MOST_POINTS) if args.cloud or args.picture else []
    if args.cloud:
        write_cloud(args.cloud, merge(clouds))
    if args.trajectory:
        trajectory.write(args.trajectory, of_base=True)
    if args.picture:
        save_picture(args.picture, draw_clouds(clouds, LIDAR_UP, trajectory.positions))
    print(f"{len(keyframes)} keyframes and {len(trajectory)} poses. Wrote {', '.join(map(str, outputs))}.")
    if apart := len(keyframes.segments()) - 1:
        print(f"Left out: {apart} segments that never met the map.")
    return 0
