"""Play a rendered walk or drive to the launched node in real time, on loopback.

Prints the share of frames that got a pose, and the time from launch to the first pose.
"""

import argparse
import dataclasses
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid

from v3reg_ros.datasets import synthetic
from v3reg_ros.ros.bags.player import Player, own_node
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.bags.writer import write_bag
from v3reg_ros.ros.demo import launched
from v3reg_ros.ros.loopback import stay_on_loopback
from v3reg_ros.ros.messages.conversions import nanoseconds_of

RIGS = {"rgbd": "3dmatch", "lidar": "kitti"}


def render(sensor: str, seconds: float, seed: int, bag: Path) -> None:
    if sensor == "rgbd":
        sequence = synthetic.room_sequence(round(30 * seconds), seed, 30, synthetic.Camera(640, 480))
    else:
        lidar = synthetic.Lidar(steps=1900, camera=synthetic.Camera(1242, 375, focal=720.0))
        sequence = synthetic.street_sequence(round(10 * seconds), seed, 10, lidar)
    write_bag((dataclasses.replace(sample, stamp=1 + sample.stamp) for sample in sequence), bag, RIGS[sensor])


def measure(bag: Bag, rig: str, grid: bool) -> None:
    heard: dict[int, float] = {}
    grids: list[OccupancyGrid] = []

    def hear(message: PoseWithCovarianceStamped) -> None:
        heard.setdefault(nanoseconds_of(message.header.stamp), time.monotonic())

    with own_node("sensor_rate") as node:
        node.create_subscription(PoseWithCovarianceStamped, "v3reg/pose", hear, 1000)
        if grid:
            node.create_subscription(OccupancyGrid, "map", grids.append, 1)
        player, start = Player(node, bag), time.monotonic()
        with launched(f"rig:={rig}", "use_sim_time:=true"):
            player.connect()
            player.play(1.0)
            player.catch_up()
            player.spin_until(lambda: False, 1.0)
    sent, gaps = int(player.status["color messages"]), np.diff(list(heard.values()))
    print(f"{len(heard)} of {sent} frames posed; the first {min(heard.values()) - start:.1f} s after launch")
    steps = np.diff(list(heard))[1:]
    print(f"{int((steps / steps.min()).round().sum()) - len(steps)} frames were missed after the second pose")
    print(f"Between poses: median {1e3 * np.median(gaps):.0f} ms, at most {1e3 * gaps.max():.0f}")
    print(f"{len(grids)} grids were heard")
    print(", ".join(f"{player.status[name]} {name}" for name in ("keyframes", "loops", "losses", "dropped frames")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sensor", choices=RIGS, help="640x480 at 30 Hz, or 64 beams and a camera at 10 Hz")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bag", type=Path, help="keep the rendered bag here, and use it if it exists")
    parser.add_argument("--grid", action="store_true", help="subscribe to the occupancy grid, so that it is built")
    args = parser.parse_args()
    stay_on_loopback()
    with tempfile.TemporaryDirectory() as scratch:
        path = args.bag or Path(scratch, "bag")
        if not path.exists():
            render(args.sensor, args.seconds, args.seed, path)
        with closing(Bag(path)) as bag:
            measure(bag, RIGS[args.sensor], args.grid)


if __name__ == "__main__":
    main()
