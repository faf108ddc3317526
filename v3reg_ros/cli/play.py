"""Replay a rosbag2 or ROS 1 bag to the running node, with /clock, once the node is ready."""

import argparse
import math
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

from v3reg_ros.cli.bag_options import require_ros


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path)
    add_rate_option(parser, default=1.0)
    parser.add_argument("--loop", action="store_true", help="start again at the end")
    parser.add_argument("--namespace", default="", help="the node's namespace")


def add_rate_option(parser: argparse.ArgumentParser, default: float) -> None:
    def rate(text: str) -> float:
        if not 0 <= float(text) < math.inf:
            raise ValueError(text)
        return float(text)

    parser.add_argument(
        "--rate", type=rate, default=default, help="1 is real time, and 0 as fast as the node poses every frame"
    )


def run(args: argparse.Namespace) -> int:
    require_ros()
    # Ctrl-C is how a replay usually ends, and launch passes it on a second time.
    signal.signal(signal.SIGINT, _interrupt_once)
    from v3reg_ros.ros.bags.player import Player, own_node
    from v3reg_ros.ros.bags.reader import Bag

    bag = Bag(args.bag)
    if known := bag.damage:
        print(f"Note: {known}", file=sys.stderr)
    with closing(bag), suppress(KeyboardInterrupt), own_node("v3reg_player", args.namespace) as node:
        player = Player(node, bag)
        print("Waiting for the node.", file=sys.stderr, flush=True)
        player.connect()
        player.play(args.rate)
        while args.loop:
            player.play(args.rate)
        player.catch_up()
        # Python restores the default handler as it exits, which would turn a late Ctrl-C into a failure.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print("The bag has ended.", file=sys.stderr)
    if bag.damage and not known:
        print(f"Note: {bag.damage}", file=sys.stderr)
    return 0


def _interrupt_once(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
