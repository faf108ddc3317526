"""CPU time for a frame and for a loop, among all the keyframes of a generated storey, and among a tenth."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from storey import Storey
from surveyed import surveyed_map

from v3reg_ros import Registrar
from v3reg_ros.datasets.synthetic import pose
from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import load_map
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker
from v3reg_ros.runtime.threads import keep_freed_memory, stop_other_pools

FRAMES, KEYFRAME_EVERY, SEARCH_EVERY = 40, 7, 14


def first_of(whole: KeyframeMap, count: int) -> KeyframeMap:
    part = KeyframeMap(whole.config)
    for keyframe in list(whole.keyframes.values())[:count]:
        part.add(keyframe)
    for edge in whole.edges(part.keyframes):
        part.link(edge)
    return part


def timings(tracker: Tracker, seen: Observation, index: int) -> Iterator[tuple[str, float]]:
    if not index % SEARCH_EVERY:
        tracker.request_search()
    if index % KEYFRAME_EVERY == KEYFRAME_EVERY - 1:
        tracker.request_keyframe()
    start, update = time.process_time(), tracker.step(seen)
    if not index % SEARCH_EVERY or "encode" not in update.timings:
        yield "a tracked frame" if index % SEARCH_EVERY else "a lost frame", time.process_time() - start
    if tracker.has_work:
        start = time.process_time()
        tracker.maintain()
        yield "a keyframe, with its loops", time.process_time() - start


def longest_loop(keyframes: KeyframeMap, count: int) -> float:
    """Seconds to correct the map by an edge from its last keyframe to its first, which finds 20 cm of drift."""
    T = invert(keyframes.keyframes[0].pose) @ keyframes.keyframes[count - 1].pose
    start = time.process_time()
    assert keyframes.close_loop(Edge(count - 1, 0, T @ motion_of(np.array([0.2, 0, 0, 0, 0.02, 0])), 1e-4 * np.eye(6)))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("map", type=Path, help="as kidnapping.py keeps it for 30 rooms")
    parser.add_argument("--views", type=int, default=67, help="keyframes a room")
    args = parser.parse_args()
    stop_other_pools()
    keep_freed_memory()
    storey, registrar = Storey.build(30), Registrar.from_preset("indoor")
    path = surveyed_map(storey, args.views, registrar, args.map)
    sizes = 3 * args.views, 30 * args.views
    trackers = {size: Tracker(registrar, first_of(load_map(path, MappingConfig()), size)) for size in sizes}
    seconds = defaultdict[tuple[str, int], list[float]](list)
    for index in range(FRAMES):
        frame = storey.view(pose(storey.camera, (*storey.centres[1] + 0.01 * index, 1.3), 0.04 * index, -0.2))
        for size, tracker in trackers.items():
            for name, spent in timings(tracker, Observation(frame, index / 10), index):
                seconds[name, size].append(spent)
    for size, tracker in trackers.items():
        seconds["solving a loop round the whole map", size].append(longest_loop(tracker.map, size))
    for (name, size), times in sorted(seconds.items()):
        print(f"{name}, {size} keyframes: median {1e3 * np.median(times):.0f} ms of {len(times)}")


if __name__ == "__main__":
    main()
