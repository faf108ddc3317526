"""The `v3reg` command. A subcommand is a module with `add_arguments(parser)` and `run(args) -> int`.

Every module is imported to build the help, so each imports what is heavy inside `run`.
"""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from v3reg_ros import __version__
from v3reg_ros.runtime.errors import one_line

# The words that are typed, which joined by "_" name the module, and the line in the help.
COMMANDS: dict[str, str] = {
    "demo": "launch the node, replay a recording to it, and draw the result",
    "register": "align two frames or two cloud files",
    "align": "align a folder of views or cloud files, in any order, into one model",
    "evaluate pairs": "measure recall, precision and time on pairs with true poses, beside other methods",
    "evaluate bag": "run a bag through the node's code, and report the trajectory's errors",
    "convert": "write a 3DMatch, TUM or KITTI folder as a rosbag2",
    "rig": "print the node's parameters for the topics and frames in a bag",
    "parameters": "print the node's parameters, with their defaults and ranges",
    "play": "replay a bag to the running node",
    "train": "train the network on recordings, with or without poses, and on generated scenes",
    "assets": "pack furniture meshes and photographs for the generated training scenes",
    "benchmark": "time registration and tracking, stage by stage, beside other methods",
    "fetch": "download the backbone and compile the kernels, ahead of the first start",
    "calibrate": "refit how poses are ranked, and their confidence and covariance",
    "export": "write a saved map's cloud, mesh, Nav2 grid, trajectory or picture",
    "merge": "join saved maps that share a place",
}
_GROUPS = {"evaluate": "measure accuracy and speed on a bag or on pairs"}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="v3reg", description="Register RGB-D and camera-LiDAR views.")
    parser.add_argument("--version", action="version", version=f"v3reg {__version__}")
    choosers = {"": parser.add_subparsers(metavar="COMMAND", required=True)}
    for words, summary in COMMANDS.items():
        group, _, name = words.rpartition(" ")
        if group not in choosers:
            parent = choosers[""].add_parser(group, help=_GROUPS[group], description=_GROUPS[group])
            choosers[group] = parent.add_subparsers(metavar="COMMAND", required=True)
        module = import_module(f"{__name__}.{words.replace(' ', '_')}")
        command = choosers[group].add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    # Collecting among all that the imports make would take a tenth of the start-up.
    gc.set_threshold(50_000)
    try:
        return args.run(args)
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError) as error:
        print(f"v3reg: {one_line(error)}", file=sys.stderr)
        return 1
