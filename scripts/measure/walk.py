"""Walk through every room of a generated storey from an empty map, and compare the trajectory with the truth."""

import argparse

from storey import Storey

from v3reg_ros import Registrar
from v3reg_ros.evaluation.trajectory import Errors, Trajectory
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.refinement import refine_map
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker
from v3reg_ros.runtime.threads import keep_freed_memory, stop_other_pools

METRES, RADIANS, PERIOD = 0.2, 0.15, 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=30)
    args = parser.parse_args()
    stop_other_pools()
    keep_freed_memory()
    storey, truth, published = Storey.build(args.rooms), {}, {}
    tracker = Tracker(Registrar.from_preset("indoor"), KeyframeMap(MappingConfig()))
    for index, pose in enumerate(storey.walk(METRES, RADIANS)):
        truth[stamp := index * PERIOD] = pose @ invert(T_BODY_OPTICAL)
        estimate = tracker.step(Observation(storey.view(pose), stamp, T_BODY_OPTICAL)).estimate
        if estimate and estimate.T_map_base is not None:
            published[stamp] = estimate.T_map_base
        tracker.maintain()
    refine_map(tracker.map)
    true = Trajectory.of(truth)
    for name, found in (("published", Trajectory.of(published)), ("corrected", Trajectory(*tracker.map.trajectory()))):
        errors = Errors.of(found, true)
        print(
            f"{name}: {len(found)} of {len(true)} frames, ATE {errors.ate:.3f} m, worst {errors.distances.max():.3f} m"
        )
    print(f"{true.length:.0f} m, {len(tracker.map)} keyframes in {len(tracker.map.segments())} segments")
    print(dict(tracker.counts))


if __name__ == "__main__":
    main()
