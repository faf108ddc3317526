"""Join saved maps through the places that they share, and optimise them together. The result has the first's frame."""

import argparse
from pathlib import Path

from v3reg_ros.cli.output_files import check_outputs, check_suffix
from v3reg_ros.cli.progress import stages
from v3reg_ros.cli.registrar_options import add_registrar_options, load_registrar

# Megabytes of each map that are read into memory. The rest stay in their files.
_MEMORY = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("maps", nargs="+", type=Path, metavar="MAP", help=".v3map files, which stay as they are")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the .v3map file to write")
    add("--level", action="store_true", help="leave the first map's frame for one in which the floor is z = 0")
    add("--force", action="store_true", help="replace the output if it exists")
    add_registrar_options(parser)


def run(args: argparse.Namespace) -> int:
    if len(args.maps) < 2 and not args.level:
        raise ValueError("there is one map to merge: give two or more, or --level to level it")
    if len(set(args.maps)) < len(args.maps):
        raise ValueError("a map is named twice: give each once")
    check_suffix(args.output, [".v3map"])
    check_outputs([args.output], args.maps, args.force)
    from v3reg_ros.mapping.joining.maps import check_maps, merge_maps
    from v3reg_ros.mapping.joining.output import preset_for, write_new_map
    from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT
    from v3reg_ros.mapping.levelling import level_segment
    from v3reg_ros.mapping.map_file import load_map
    from v3reg_ros.mapping.sessions import trajectories
    from v3reg_ros.mapping.settings import MappingConfig
    from v3reg_ros.runtime.threads import stop_other_pools

    config = MappingConfig(memory=_MEMORY, trajectory_length=100_000_000)
    check_maps(maps := {str(path): load_map(path, config) for path in args.maps})
    stop_other_pools()
    ranges = [each.median_range for each in maps[str(args.maps[0])].keyframes.values()]
    registrar = load_registrar(args, preset_for(ranges))
    with stages() as progress:
        merged = merge_maps(registrar, maps, progress)
    if args.level and level_segment(merged, MAP_SEGMENT) is None:
        raise ValueError("the map shows neither a floor nor walls to go by: leave out --level")
    write_new_map(args.output, merged)
    print(f"{len(merged.segment(MAP_SEGMENT))} keyframes in {len(trajectories(merged))} sessions. Wrote {args.output}.")
    if apart := len(merged.segments()) - 1:
        print(f"It also holds {apart} segments that never met the map. `v3reg export --segment` writes one.")
    return 0
