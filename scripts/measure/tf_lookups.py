"""Map some frames of a recording, play others to the launched node, and look each of its poses up in tf2."""

import argparse
import dataclasses
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.duration import Duration
from rclpy.time import Time
from tf2_msgs.msg import TFMessage
from tf2_ros import Buffer

from v3reg_ros import Registrar
from v3reg_ros.datasets import open_sequence
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import Snapshot
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker
from v3reg_ros.ros.bags.player import Player, own_node
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.bags.writer import write_bag
from v3reg_ros.ros.demo import launched
from v3reg_ros.ros.loopback import stay_on_loopback
from v3reg_ros.ros.messages.conversions import matrix_of

PERIOD = 0.4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="in 3DMatch's layout")
    parser.add_argument("--frames", type=int, help="use only the first so many")
    parser.add_argument("--rate", type=float, default=1, help="of the replay; 0 waits for the node")
    args = parser.parse_args()
    stay_on_loopback()
    sequence = open_sequence(args.folder)
    indices = range(args.frames or len(sequence))
    tracker = Tracker(Registrar.from_preset("indoor"), KeyframeMap(MappingConfig()))
    for index in indices[::2]:
        tracker.step(Observation(sequence[index].frame(), PERIOD * index, T_BODY_OPTICAL))
        tracker.maintain()
    # Two frames of every eight, so that the camera leaps and has to be searched for.
    played = [index for index in indices if index % 8 in (1, 3)]
    samples = (dataclasses.replace(sequence[index], stamp=1 + PERIOD * rank) for rank, index in enumerate(played))
    buffer, poses, sent = Buffer(Duration(seconds=3600)), [], []
    with tempfile.TemporaryDirectory() as scratch:
        Snapshot.of(tracker.map).write(Path(scratch, "map"))
        write_bag(samples, Path(scratch, "bag"), "3dmatch")
        options = "rig:=3dmatch", f"map_path:={scratch}/map", "localize_only:=true", "use_sim_time:=true"
        with launched(*options), own_node("listener") as node, closing(Bag(Path(scratch, "bag"))) as bag:
            node.create_subscription(TFMessage, "/tf", lambda message: sent.extend(message.transforms), 1000)
            node.create_subscription(PoseWithCovarianceStamped, "v3reg/pose", poses.append, 100)
            player = Player(node, bag, lambda: None)
            player.connect()
            player.play(args.rate, lambda: None)
            player.catch_up()
            player.spin_until(lambda: False, 0.5)
    for transform in sent:
        buffer.set_transform(transform, "listener")
    found = [buffer.lookup_transform_core("map", "base_link", Time.from_msg(each.header.stamp)) for each in poses]
    gaps = [(matrix_of(a.transform) - matrix_of(b.pose.pose))[:3, 3] for a, b in zip(found, poses, strict=True)]
    print(f"{len(poses)} of {len(played)} frames posed; tf2 is at most {np.linalg.norm(gaps, axis=1).max():.1e} m off")
    print({name: player.status[name] for name in ("keyframes", "losses", "recoveries", "dropped frames")})


if __name__ == "__main__":
    main()
