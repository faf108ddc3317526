"""Launch the node, replay a recording to it through DDS on loopback, and draw what it published."""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

from v3reg_ros.cli import bag_options
from v3reg_ros.cli.convert import convert, open_with_rig
from v3reg_ros.cli.play import add_rate_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recording", nargs="?", type=Path, help="a 3DMatch, TUM or KITTI folder, or a bag (default: a rendered room)"
    )
    parser.add_argument("--picture", type=Path, help="a new .jpg or .png file (default: v3reg-demo.jpg)")
    add_rate_option(parser, default=0.0)
    bag_options.add_parameter_options(parser)
    bag_options.add_truth_options(parser)


def run(args: argparse.Namespace) -> int:
    bag_options.require_ros()
    from v3reg_ros.evaluation.picture import IMAGE_SUFFIXES, LIDAR_UP, draw_clouds, save_picture
    from v3reg_ros.evaluation.trajectory import Errors
    from v3reg_ros.ros.bags.reader import Bag, absolute
    from v3reg_ros.ros.demo import replay
    from v3reg_ros.ros.settings import node_config

    picture = args.picture or bag_options.unused_path("v3reg-demo", ".jpg")
    if picture.exists() or picture.suffix.lower() not in IMAGE_SUFFIXES:
        raise ValueError(f"cannot write the picture as {picture}: name a .jpg or .png file that does not exist")
    with tempfile.TemporaryDirectory() as folder, closing(Bag(_as_bag(args, Path(folder, "bag")))) as bag:
        parameters = bag_options.bag_parameters(bag, args) | {"tf_mode": "full"}
        config = node_config(parameters)
        _, truth = bag_options.bag_truth(bag, config, args)
        counts = [bag.counts[absolute(topic)] for role, topic in config.inputs.items() if not role.endswith("_info")]
        with bag_options.progress_bar("Replaying", counts[0]) as advance:
            heard, status = replay(bag, parameters, config, args.rate, advance)

    trajectory = heard.trajectory
    if not len(trajectory):
        raise ValueError(f"the node published no pose: {status.get('message')}")
    errors = Errors.of(trajectory, truth) if truth is not None else None
    caption = f"{len(trajectory)} of {min(counts)} frames posed over {trajectory.length:.1f} m"
    caption += f", ATE {100 * errors.ate:.1f} cm" if errors else ""
    true_positions = errors.true_positions if errors else None
    save_picture(picture, draw_clouds(heard.clouds, LIDAR_UP, trajectory.positions, true_positions, caption=caption))
    if bag.damage:
        print(f"Note: {bag.damage}")
    print(f"\nHeard on /tf: {caption}{'' if errors else '; there is no truth to compare with'}.")
    print(", ".join(f"{name} {status[name]}" for name in ("keyframes", "loops", "losses", "recoveries", "device")))
    print(f"Picture: {picture}")
    return 0


def _as_bag(args: argparse.Namespace, scratch: Path) -> Path:
    from v3reg_ros.datasets.synthetic import demo_sequence
    from v3reg_ros.ros.bags.reader import is_bag

    if args.recording and is_bag(args.recording):
        return args.recording
    if not args.recording:
        print("Rendering a walk through a room, with one jump to a view that barely overlaps.", flush=True)
    sequence, rig = open_with_rig(args.recording) if args.recording else (demo_sequence(), "3dmatch")
    convert(sequence, scratch, rig)
    args.rig = args.rig or rig
    return scratch
