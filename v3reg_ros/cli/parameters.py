"""Print the node's parameters, with their defaults and ranges, as a Markdown table."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", help="print the registrar's parameters instead, with this preset's values")


def run(args: argparse.Namespace) -> int:
    from v3reg_ros.config import load_config
    from v3reg_ros.ros.settings import REGISTRAR, NodeConfig, bounds, choices, leaves

    print("| Parameter | Default | Range | Meaning |\n|---|---|---|---|")
    for name, value, field in leaves(load_config(args.preset), REGISTRAR) if args.preset else leaves(NodeConfig()):
        low, high = bounds(field)
        span = "" if low is None else f"from {low:g}" if high is None else f"{low:g} to {high:g}"
        print(f"| `{name}` | `{json.dumps(value)}` | {span or ', '.join(choices(field))} | {field.description} |")
    return 0
