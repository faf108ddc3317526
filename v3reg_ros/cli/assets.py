"""Pack furniture meshes and RGB-D photographs into the one file that furnishes generated scenes."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("furniture", type=Path, help="a folder of Sweet Home 3D libraries (.sh3f)")
    parser.add_argument("photos", type=Path, help="RGB-D frames in the 3DMatch layout; they need no poses")
    parser.add_argument("-o", "--output", type=Path, default=Path("assets.npz"), help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    from v3reg_ros.datasets.synthetic.packing import pack_assets

    if not args.output.parent.is_dir():
        raise ValueError(f"there is no folder {args.output.parent}: make it, or give another --output")
    pack_assets(args.furniture, args.photos, args.output)
    print(f"wrote {args.output}: {args.output.stat().st_size / 1e6:.1f} MB")
    return 0
