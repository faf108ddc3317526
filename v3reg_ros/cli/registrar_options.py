"""What the commands that run a registrar without ROS share: their options, and the registrar that comes of them."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from v3reg_ros.registrar import Registrar


def add_registrar_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the registrar")
    group.add_argument("--preset", help="indoor, outdoor or a YAML file (default: as suits the data)")
    group.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
    group.add_argument("--weights", type=Path, help="trained weights for the network")
    group.add_argument("--backbone-path", type=Path, help="the visual backbone's file, on a machine that is offline")
    group.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a setting, such as pose.min_confidence=0.99"
    )


def parse_setting(setting: str) -> tuple[str, Any]:
    """The name and the value in NAME=VALUE."""
    import yaml

    name, equals, text = setting.replace(":=", "=", 1).partition("=")
    try:
        if equals:
            return name.strip(), yaml.safe_load(text) if text else ""
    except yaml.YAMLError:
        pass
    raise ValueError(f"--set {setting} cannot be read: write NAME=VALUE, with the value as in YAML")


def load_registrar(args: argparse.Namespace, preset: str, settings: dict[str, Any] | None = None) -> Registrar:
    """The command line's choices, over a preset and settings that suit the task."""
    from v3reg_ros.registrar import Registrar
    from v3reg_ros.runtime.threads import keep_freed_memory

    keep_freed_memory()
    overrides = (settings or {}) | dict(map(parse_setting, args.set))
    return Registrar.from_preset(args.preset or preset, args.device, args.weights, args.backbone_path, overrides)
