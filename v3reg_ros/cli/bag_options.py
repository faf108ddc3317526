"""What the commands that read a bag share: their options, and the parameters that come of them."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from v3reg_ros.cli.registrar_options import parse_setting

if TYPE_CHECKING:
    from v3reg_ros.evaluation.trajectory import Trajectory
    from v3reg_ros.ros.bags.reader import Bag
    from v3reg_ros.ros.settings import NodeConfig

_SHORTHANDS = ("preset", "device", "weights", "backbone_path")


def add_parameter_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rig", help="a rig's name or parameter file; without it, the topics are looked for")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a node parameter, such as mapping.track=false"
    )
    for name in _SHORTHANDS:
        parser.add_argument(f"--{name.replace('_', '-')}", help=f"the same as --set {name}=...")


def add_truth_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--truth", metavar="SOURCE", help="a topic, tf:FRAME, a TUM or KITTI file, or none (default: looked for)"
    )
    parser.add_argument("--truth-frame", metavar="FRAME", help="the TF frame whose poses the truth holds")


def require_ros() -> None:
    if find_spec("rclpy") is None:
        raise OSError("this command needs ROS 2: source its setup.bash, or put scripts/run before the command")


def bag_parameters(bag: Bag, args: argparse.Namespace) -> dict[str, Any]:
    """The rig's parameters, then the command line's, and for all else what the bag suggests."""
    from v3reg_ros.ros.bags.survey import survey
    from v3reg_ros.ros.rigs import rig_parameters

    given = rig_parameters(args.rig) if args.rig else {}
    given |= dict(map(parse_setting, args.set))
    return survey(bag, given | {name: getattr(args, name) for name in _SHORTHANDS if getattr(args, name)})


def bag_truth(bag: Bag, config: NodeConfig, args: argparse.Namespace) -> tuple[str | None, Trajectory | None]:
    """The truth's source and the truth, where there is one."""
    from v3reg_ros.ros.bags.truth import find_truth, read_truth

    source = None if args.truth == "none" else args.truth or find_truth(bag, config)
    return source, read_truth(bag, config, source, args.truth_frame) if source else None


def unused_path(stem: str, suffix: str = "") -> Path:
    """A default output's name, numbered so that no earlier one is overwritten."""
    names = (f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in itertools.count(1))
    return next(path for path in map(Path, names) if not path.exists())


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A function that advances a bar, which only a terminal shows."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=total)
        yield lambda: progress.advance(task)
