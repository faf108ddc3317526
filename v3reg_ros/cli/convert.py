"""Write a 3DMatch, TUM or KITTI folder as a rosbag2 with its calibration, TF and ground truth."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from v3reg_ros.cli.bag_options import progress_bar

if TYPE_CHECKING:
    from v3reg_ros.datasets import Sequence


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path)
    parser.add_argument("bag", type=Path, help="a new folder")
    parser.add_argument("--storage", choices=("sqlite3", "mcap"), default="sqlite3", help="Humble reads only sqlite3")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="keep one frame in N")


def run(args: argparse.Namespace) -> int:
    if args.every < 1:
        raise ValueError(f"--every is {args.every}: give 1 or more")
    sequence, rig = open_with_rig(args.folder)
    frames = convert(sequence, args.bag, rig, args.storage, args.every)
    print(f"Wrote {frames} frames. Play them with:")
    print(f"  ros2 launch v3reg_ros register.launch.py rig:={rig} bag:={args.bag}")
    return 0


def open_with_rig(folder: Path) -> tuple[Sequence, str]:
    """A folder's recording, and the rig whose topics and frames its bag gets."""
    from v3reg_ros.datasets.layouts import find_recordings, open_sequence
    from v3reg_ros.datasets.tum import holds_tum

    sequence = open_sequence(folder)
    indoors = "tum" if holds_tum(find_recordings(folder)[0]) else "3dmatch"
    return sequence, "kitti" if sequence.preset == "outdoor" else indoors


def convert(sequence: Sequence, bag: Path, rig: str, storage: str = "sqlite3", every: int = 1) -> int:
    """Write the bag, and count its frames."""
    from v3reg_ros.ros.bags.writer import write_bag

    chosen = range(0, len(sequence), every)
    with progress_bar("Writing the bag", len(chosen)) as advance:
        write_bag(map(sequence.load, chosen), bag, rig, storage, advance)
    return len(chosen)
