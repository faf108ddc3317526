"""Save the backbone in a folder, for a robot that is offline. Give that folder as `backbone_path`."""

import argparse
import shutil
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to save it; made if missing")
    parser.add_argument(
        "--preset", default="indoor", help="whose backbone to save (default: indoor, which outdoor shares)"
    )


def run(args: argparse.Namespace) -> int:
    from v3reg_ros.config import Config, load_config
    from v3reg_ros.model.backbone import locate_backbone
    from v3reg_ros.runtime.outputs import written_whole

    name = load_config(args.preset, schema=Config).model.vision.backbone
    downloaded, path = locate_backbone(name), args.folder / f"{name}.safetensors"
    with written_whole(path) as draft:
        shutil.copyfile(downloaded, draft)
    print(f"Saved {path} ({path.stat().st_size / 1e6:.0f} MB). Use it with backbone_path:={args.folder.resolve()}")
    return 0
