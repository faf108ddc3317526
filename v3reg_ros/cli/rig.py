"""Print a parameter file for the node, with the sensor, topics and frames that a bag holds."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from v3reg_ros.cli.bag_options import add_parameter_options, bag_parameters, require_ros


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path)
    add_parameter_options(parser)


def run(args: argparse.Namespace) -> int:
    require_ros()
    from v3reg_ros.ros.bags.reader import Bag
    from v3reg_ros.ros.settings import node_config, parameter_file

    with closing(Bag(args.bag)) as bag:
        parameters = bag_parameters(bag, args)
    node_config(parameters)
    if bag.damage:
        print(f"Note: {bag.damage}", file=sys.stderr)
    print(parameter_file(parameters), end="")
    return 0
