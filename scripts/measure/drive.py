"""Drive laps of a generated town with a 64-beam LiDAR, beside KISS-ICP and KISS-SLAM: pip install kiss-slam."""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from kiss_icp.config import load_config
from kiss_icp.kiss_icp import KissICP
from kiss_slam.config import load_config as load_slam_config
from kiss_slam.slam import KissSLAM
from town import SCAN_TIME, Town

from v3reg_ros import Frame, Registrar
from v3reg_ros.datasets.synthetic import Lidar
from v3reg_ros.evaluation.trajectory import Errors, Trajectory
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.refinement import refine_map
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker
from v3reg_ros.runtime.threads import keep_freed_memory, stop_other_pools


def peers() -> tuple[KissICP, KissSLAM]:
    """With their defaults, on one thread."""
    icp, slam = load_config(None), load_slam_config(None)
    icp.registration.max_num_threads = slam.odometry.registration.max_num_threads = 1
    return KissICP(icp), KissSLAM(slam)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--metres", type=float, default=5000)
    parser.add_argument("--lap", type=float, default=2000, help="metres")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    stop_other_pools()
    keep_freed_memory()
    town, (icp, slam) = Town(args.lap, Lidar(), args.seed), peers()
    tracker = Tracker(Registrar.from_preset("outdoor"), KeyframeMap(MappingConfig()))
    truth, published, odometry, seconds, driven = {}, {}, {}, defaultdict[str, list[float]](list), 0.0

    def timed(name: str, work: Callable, *arguments: Any) -> Any:
        start, result = time.process_time(), work(*arguments)
        seconds[name].append(time.process_time() - start)
        return result

    for stamp in itertools.count(0, SCAN_TIME):
        (points, delays), truth[stamp] = town.scan(stamp), town.pose_at(stamp)
        seen = Observation(Frame.from_points(points, origin=np.zeros(3)), stamp, delays=delays)
        if (estimate := timed("pose", tracker.step, seen).estimate) and estimate.T_map_base is not None:
            published[stamp] = estimate.T_map_base
        timed("upkeep", tracker.maintain)
        scan = points.astype(np.float64), 1 + delays / SCAN_TIME
        timed("KISS-ICP", icp.register_frame, *scan)
        timed("KISS-SLAM", slam.process_scan, *scan)
        odometry[stamp] = icp.last_pose.copy()
        driven += np.linalg.norm((town.pose_at(stamp + SCAN_TIME) - truth[stamp])[:3, 3])
        if driven > args.metres:
            break
    results = {"published": Trajectory.of(published), "corrected": Trajectory(*tracker.map.trajectory())}
    timed("refinement", refine_map, tracker.map)
    results |= {"refined": Trajectory(*tracker.map.trajectory()), "KISS-ICP": Trajectory.of(odometry)}
    slam.generate_new_node()
    slam.local_map_graph.erase_last_local_map()
    results["KISS-SLAM"] = Trajectory(np.array(list(truth)), np.array(slam.fine_grained_optimization()[0]))
    for name, trajectory in results.items():
        errors = Errors.of(trajectory, Trajectory.of(truth))
        worst = errors.distances.max()
        print(f"{name}: {len(trajectory)} of {len(truth)} scans, ATE {errors.ate:.3f} m, worst {worst:.3f} m")
    for name, times in seconds.items():
        print(f"{name}: {1e3 * sum(times) / len(truth):.1f} ms of CPU a scan, median {1e3 * np.median(times):.1f}")
    print(f"{len(tracker.map)} keyframes, {dict(tracker.counts)}; KISS-SLAM closed {len(slam.closures)} loops")


if __name__ == "__main__":
    main()
