"""Do ahead of time what a first start would: download the backbone, and compile the kernels for this machine.

With a folder, the backbone is also saved there, for a robot that is offline: give it as `backbone_path`.
"""

import argparse
import shutil
from importlib import import_module
from pathlib import Path

# Only the kernels of imported modules are compiled.
_WITH_KERNELS = "tracker", "grid", "export"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="where to save it; made if missing")
    parser.add_argument("--backbone-path", type=Path, help="on a robot that is offline: the folder that was copied")
    parser.add_argument(
        "--preset", default="indoor", help="whose backbone to save (default: indoor, which outdoor shares)"
    )


def run(args: argparse.Namespace) -> int:
    from v3reg_ros.config import Config, load_config
    from v3reg_ros.model.backbone import locate_backbone
    from v3reg_ros.registrar import compile_kernels
    from v3reg_ros.runtime.outputs import written_whole

    name = load_config(args.preset, schema=Config).model.vision.backbone
    found = locate_backbone(name, args.backbone_path)
    if args.folder:
        with written_whole(path := args.folder / f"{name}.safetensors") as draft:
            shutil.copyfile(found, draft)
        print(f"Saved {path} ({path.stat().st_size / 1e6:.0f} MB). Use it with backbone_path:={args.folder.resolve()}")
    for module in _WITH_KERNELS:
        import_module(f"v3reg_ros.mapping.{module}")
    compile_kernels()
    print("The backbone and the kernels are ready.")
    return 0
