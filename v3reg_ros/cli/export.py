"""Write a saved map as a coloured cloud, a mesh, an occupancy grid for Nav2, a trajectory or a picture."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from v3reg_ros.cli.output_files import check_outputs, check_suffix

if TYPE_CHECKING:
    from v3reg_ros.evaluation.trajectory import Trajectory
    from v3reg_ros.mapping.grid import OccupancyGrid
    from v3reg_ros.mapping.grid_settings import GridConfig
    from v3reg_ros.mapping.keyframe_map import KeyframeMap

MOST_POINTS = 5_000_000
_GRID_OPTIONS = {
    "resolution": "a cell's side (default: 0.05, or 0.2 outdoors)",
    "min_height": "above the floor, from which a thing is an obstacle (default: 0.1)",
    "max_height": "above the floor, from which the robot fits under (default: 1.5)",
    "max_range": "further points mark no obstacle (default: 5 for a depth camera, and else 30)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("map", type=Path, help="a .v3map file")
    add("--cloud", type=Path, metavar="FILE", help="a .ply, .pcd, .las or .laz file")
    add("--mesh", type=Path, metavar="FILE", help="a .ply or .obj file")
    add("--grid", type=Path, metavar="FILE", help="a .yaml file for Nav2's map server, with a .pgm beside it")
    add(
        "--trajectory", type=Path, metavar="FILE", help="a text file in TUM's format, and one for each of many sessions"
    )
    add("--picture", type=Path, metavar="FILE", help="a .jpg or .png file")
    add("--voxel", type=float, metavar="METRES", help="the cloud's and the mesh's spacing (default: as suits the map)")
    add("--raw", action="store_true", help="leave the cloud as the keyframes' own points, neither fused nor cleaned")
    add("--segment", type=int, default=0, metavar="N", help="a segment that never joined the map, in its own frame")
    add("--level", action="store_true", help="leave the map's frame for one in which the floor is z = 0")
    add("--force", action="store_true", help="replace files that exist")
    add = parser.add_argument_group("the grid").add_argument
    for name, text in _GRID_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", type=float, metavar="METRES", help=text)


def run(args: argparse.Namespace) -> int:
    outputs = [path for path in (args.cloud, args.mesh, args.grid, args.trajectory, args.picture) if path]
    if not outputs:
        raise ValueError("there is nothing to write: give --cloud, --mesh, --grid, --trajectory or --picture")
    check_outputs(outputs, [args.map], args.force)
    from v3reg_ros.datasets.cloud_files import WRITABLE, write_cloud
    from v3reg_ros.datasets.clouds import merge
    from v3reg_ros.evaluation.map_picture import draw_map
    from v3reg_ros.evaluation.picture import IMAGE_SUFFIXES, save_picture
    from v3reg_ros.mapping.export import fused_cloud, keyframe_clouds
    from v3reg_ros.mapping.grid_file import GRID_SUFFIXES, image_path, write_grid
    from v3reg_ros.mapping.mesh import MESH_SUFFIXES, fused_mesh, write_mesh

    kinds = {"cloud": WRITABLE, "mesh": MESH_SUFFIXES, "grid": GRID_SUFFIXES, "picture": IMAGE_SUFFIXES}
    for name, suffixes in kinds.items():
        check_suffix(getattr(args, name), suffixes)
    config, keyframes = _grid_config(args), _load(args)
    own, trajectories = keyframes.segment(args.segment), _trajectories(keyframes, args)
    outputs += [*list(trajectories)[1:], *([image_path(args.grid)] if args.grid else [])]
    check_outputs(outputs, [args.map], args.force)

    # All is made first, so that a refusal leaves no file.
    grid = _grid(keyframes, args.segment, config) if args.grid else None
    mesh, clouds = fused_mesh(own, args.voxel) if args.mesh else None, []
    if args.cloud or args.picture:
        clouds = keyframe_clouds(keyframes, MOST_POINTS, args.segment) if args.raw else [fused_cloud(own, args.voxel)]
    if args.cloud:
        write_cloud(args.cloud, merge(clouds) if args.raw else clouds[0])
    if mesh is not None:
        write_mesh(args.mesh, mesh)
    if grid:
        write_grid(args.grid, grid)
    for path, trajectory in trajectories.items():
        trajectory.write(path, of_base=True)
    if args.picture:
        save_picture(args.picture, draw_map(keyframes, args.segment, clouds))
    poses = sum(each.keyframe.segment == args.segment for each in keyframes.waypoints)
    print(f"{len(own)} keyframes and {poses} poses. Wrote {', '.join(map(str, outputs))}.")
    if others := sorted(keyframes.segments() - {args.segment}):
        sizes = ", ".join(f"{number} ({len(keyframes.segment(number))} keyframes)" for number in others)
        print(f"Left out: {len(others)} segments that never met this one. --segment exports {sizes}.")
    return 0


def _load(args: argparse.Namespace) -> KeyframeMap:
    from v3reg_ros.mapping.levelling import level_segment
    from v3reg_ros.mapping.map_file import load_map
    from v3reg_ros.mapping.settings import MappingConfig

    keyframes = load_map(args.map, MappingConfig(memory=1, trajectory_length=100_000_000))
    if args.segment not in keyframes.segments():
        known = ", ".join(map(str, sorted(keyframes.segments())))
        raise ValueError(f"{args.map} has no segment {args.segment}: give one of {known}")
    if args.level and level_segment(keyframes, args.segment) is None:
        raise ValueError(f"{args.map} shows neither a floor nor walls to go by: leave out --level")
    return keyframes


def _trajectories(keyframes: KeyframeMap, args: argparse.Namespace) -> dict[Path, Trajectory]:
    """All poses, and then each session's own if there are several."""
    import numpy as np

    from v3reg_ros.evaluation.trajectory import Trajectory
    from v3reg_ros.mapping.sessions import trajectories

    if not (path := args.trajectory):
        return {}
    sessions = trajectories(keyframes, args.segment)
    whole = map(np.concatenate, zip((np.zeros(0), np.zeros((0, 4, 4))), *sessions.values(), strict=True))
    parts = {path.with_name(f"{path.stem}.session-{number}{path.suffix}"): each for number, each in sessions.items()}
    parts = {name: each for name, each in parts.items() if len(parts) > 1 and len(each[0]) > 1}
    return {path: Trajectory(*whole)} | {name: Trajectory(*each) for name, each in parts.items()}


def _grid_config(args: argparse.Namespace) -> GridConfig:
    from pydantic import ValidationError

    from v3reg_ros.mapping.grid_settings import GridConfig

    if args.voxel is not None and (args.raw or not 0 < args.voxel < math.inf):
        raise ValueError(f"--voxel is {args.voxel:g}: give metres, such as 0.02, and leave out --raw")
    try:
        return GridConfig(**{name: value for name in _GRID_OPTIONS if (value := getattr(args, name)) is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = " ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ").removeprefix("Input ")])
        raise ValueError(f"the grid's {cause}") from None


def _grid(keyframes: KeyframeMap, segment: int, config: GridConfig) -> OccupancyGrid:
    from v3reg_ros.mapping.grid import MOST_CELLS, GridBuilder
    from v3reg_ros.mapping.levelling import MOST_TILT, tilt_of
    from v3reg_ros.mapping.sessions import paths_of

    own, builder = keyframes.segment(segment), GridBuilder(config)
    if (tilt := tilt_of(own)) > MOST_TILT:
        raise ValueError(
            f"the map's floor tilts by {math.degrees(tilt):.0f} degrees, which gives no usable grid: add --level, "
            "and for a map to localise in that matches, run v3reg merge MAP --level -o LEVEL.v3map"
        )
    if config.resolution and (fitting := builder.resolution_for(own)) > config.resolution:
        raise ValueError(f"the grid would have over {MOST_CELLS:,} cells: give --resolution {fitting:g} or more")
    builder.update(own)
    return builder.grid(paths_of(list(keyframes.waypoints), segment))
