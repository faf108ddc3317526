"""Walk a rendered room round and round through the launched node on loopback, with faults mixed in.

Prints the node's memory and latency by the minute, and checks every pose on /tf against the truth.
"""

import argparse
import array
import copy
import dataclasses
import itertools
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_srvs.srv import Trigger

from v3reg_ros.datasets.synthetic import Camera, room_sequence
from v3reg_ros.geometry.se3 import invert, rotation_angle
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.ros.bags.player import own_node
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.bags.writer import write_bag
from v3reg_ros.ros.demo import Listener, launched
from v3reg_ros.ros.loopback import stay_on_loopback
from v3reg_ros.ros.messages.conversions import stamp_of
from v3reg_ros.ros.settings import NodeConfig

LAP = 80
FAULTS = ("covered", "carried", "no depth", "garbled", "late", "flood", "clock jump", "save")
FAULT_EVERY, FAULT_LENGTH = 25, 4
WRONG_METRES, WRONG_DEGREES = 0.2, 5


def render_lap(folder: Path) -> tuple[list[dict], np.ndarray]:
    """Each frame's messages by topic, and the base's true poses in the level map that starts at the first."""
    sequence = room_sequence(LAP, seed=2, sensor=Camera(), loop=True)
    write_bag(
        (dataclasses.replace(sample, stamp=1.0 + index) for index, sample in enumerate(sequence)), folder, "3dmatch"
    )
    frames: list[dict] = [{} for _ in range(LAP)]
    with closing(Bag(folder)) as bag:
        for topic, when, message in bag.messages(bag.types.keys() - {"/ground_truth"}):
            frames[when // 10**9 - 1][topic] = message
    truths = np.array(sequence.poses) @ invert(T_BODY_OPTICAL)
    return frames, Level(truths[0, 2, :3], 1.0).upright(np.eye(4)) @ invert(truths[0]) @ truths


def spoil(messages: dict, fault: str | None) -> dict:
    messages = copy.deepcopy(messages)
    if fault == "covered":
        for topic in ("/color/image", "/depth/image"):
            messages[topic].data = array.array("B", bytes(len(messages[topic].data)))
    elif fault == "no depth":
        del messages["/depth/image"]
    elif fault == "garbled":
        messages["/color/image"].data = messages["/color/image"].data[:1000]
    return messages


def soak(node: Node, process: psutil.Process, lap: tuple[list[dict], np.ndarray], minutes: float, rate: float) -> bool:
    (frames, truths), status, latencies, expected = lap, {}, [], {}
    latched = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publishers = {
        topic: node.create_publisher(type(message), topic, latched if "tf" in topic else 10)
        for topic, message in frames[0].items()
    }
    publishers["/tf_static"].publish(frames[0].pop("/tf_static"))
    listener, saver = Listener(node, NodeConfig()), node.create_client(Trigger, "v3reg/save_map")

    def diagnose(report: DiagnosticArray) -> None:
        status.update({pair.key: pair.value for pair in report.status[0].values})
        latencies.append(float(status.get("latency (ms)", 0)))

    def send(place: int, stamp: int, fault: str | None = None) -> None:
        expected[round(stamp / 1e9, 3)] = truths[place % LAP]
        for topic, message in spoil(frames[place % LAP], fault).items():
            message.header.stamp = stamp_of(stamp)
            publishers[topic].publish(message)

    def spin(seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            rclpy.spin_once(node, timeout_sec=left)

    node.create_subscription(DiagnosticArray, "/diagnostics", diagnose, 10)
    while status.get("state") != "waiting":
        spin(1)
    spin(2)
    start, place, offset, random, minute = time.monotonic(), 0, 0, np.random.default_rng(0), 0
    for count in itertools.count():
        turn, phase = divmod(count - LAP, FAULT_EVERY)
        fault = FAULTS[turn % len(FAULTS)] if turn >= 0 and phase < FAULT_LENGTH else None
        place += int(random.integers(10, LAP - 10)) if fault == "carried" and not phase else 0
        offset += 3600 * 10**9 if fault == "clock jump" and not phase else 0
        stamp = time.time_ns() // 10**6 * 10**6 - offset
        send(place, stamp, fault)
        for extra in range(1, {"flood": 20, "late": 2}.get(fault or "", 0)):
            send(place, stamp + extra * (10**6 if fault == "flood" else -(10**8)))
        if fault == "save":
            saver.call_async(Trigger.Request())
        place += 1
        spin(1 / rate)
        if (time.monotonic() - start) / 60 > minute + 1:
            minute += 1
            memory = max(child.memory_info().rss for child in process.children()) / 1e6
            counts = ", ".join(f"{status[name]} {name}" for name in ("keyframes", "segments", "posed frames", "losses"))
            latency = f"latency {np.median(latencies):.0f} ms, at most {max(latencies):.0f}"
            print(f"minute {minute}: {memory:.0f} MB, {latency}; {counts}", flush=True)
            latencies.clear()
            if minute >= minutes:
                break
    heard = listener.trajectory
    errors = invert(np.array([expected[round(stamp, 3)] for stamp in heard.stamps])) @ heard.poses
    metres, degrees = np.linalg.norm(errors[:, :3, 3], axis=1), np.degrees([rotation_angle(T) for T in errors])
    wrong = int(((metres > WRONG_METRES) | (degrees > WRONG_DEGREES)).sum())
    print(
        f"{len(heard)} poses, {wrong} wrong; the worst is off by {metres.max():.3f} m and {degrees.max():.1f} degrees"
    )
    print({name: value for name, value in status.items() if "(ms)" not in name})
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=2, help="frames a second")
    args = parser.parse_args()
    stay_on_loopback()
    with tempfile.TemporaryDirectory() as scratch:
        lap = render_lap(Path(scratch, "lap"))
        with launched("rig:=3dmatch", f"map_path:={scratch}/map") as process, own_node("soak") as node:
            passed = soak(node, psutil.Process(process.pid), lap, args.minutes, args.rate)
    sys.exit(0 if passed and process.returncode == 0 else 1)


if __name__ == "__main__":
    main()
