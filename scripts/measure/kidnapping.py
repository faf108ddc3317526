"""Carry a camera from place to place in generated rooms, and count the poses that are published and wrong."""

import argparse
import itertools
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from storey import Storey
from surveyed import surveyed_map

from v3reg_ros import Registrar
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.mapping.map_file import load_map
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker
from v3reg_ros.runtime.threads import keep_freed_memory, stop_other_pools

RIGHT_WITHIN, PERIOD = 0.2, 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("map", type=Path, help="a file that keeps the map between runs with the same rooms")
    parser.add_argument("--rooms", type=int, default=30)
    parser.add_argument("--stock", type=int, help="furnish all rooms with copies of so many pieces")
    parser.add_argument("--views", type=int, default=67, help="keyframes a room")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--frames", type=int, default=3, help="at each place")
    parser.add_argument("--seed", type=int, default=1, help="of the places")
    args = parser.parse_args()
    stop_other_pools()
    keep_freed_memory()
    storey, registrar = Storey.build(args.rooms, args.stock), Registrar.from_preset("indoor")
    path = surveyed_map(storey, args.views, registrar, args.map)
    tracker = Tracker(registrar, load_map(path, MappingConfig(localize_only=True)))
    rng, clock, counts = np.random.default_rng(args.seed), itertools.count(1, PERIOD), Counter[str]()
    seconds = defaultdict[str, list[float]](list)
    for trial in range(args.trials):
        outcome = "not found"
        for index, truth in enumerate(storey.glance(rng, args.frames), 1):
            frame, start = storey.view(truth), time.process_time()
            update = tracker.step(Observation(frame, next(clock)))
            seconds[update.state.value].append(time.process_time() - start)
            if update.estimate and (pose := update.estimate.T_map_base) is not None:
                error = np.sqrt(np.square(transform_points(pose - truth, frame.points)).sum(axis=1).mean())
                if error > RIGHT_WITHIN:
                    outcome = "WRONG"
                    print(f"trial {trial}, frame {index}: {error:.2f} m off", flush=True)
                elif outcome == "not found":
                    outcome = f"right at frame {index}"
        counts["left between look-alikes" if outcome == "not found" and update.places > 1 else outcome] += 1
    print(f"{len(tracker.map)} keyframes; {dict(sorted(counts.items()))}")
    print({state: f"median {np.median(times):.3f} s of CPU" for state, times in seconds.items()})


if __name__ == "__main__":
    main()
