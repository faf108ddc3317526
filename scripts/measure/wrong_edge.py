"""Plant a wrong edge in the map of a generated room with repeated furniture, walk on, and see whether it heals."""

import argparse

import numpy as np

from v3reg_ros import Registrar
from v3reg_ros.datasets.synthetic import room_sequence
from v3reg_ros.evaluation.trajectory import Errors, Trajectory
from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.pose_graph import Edge, optimize
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker

LAP, PERIOD = 50, 0.2
# Half a metre and 30 degrees, in the camera's frame.
WRONG = motion_of(np.array([0.5, 0, 0, 0, 0.52, 0]))


def plant(keyframes: KeyframeMap, kind: str) -> Edge:
    """A wrong step is the newest keyframe's only edge. A wrong loop ties it to the first, and bends the map."""
    newest = keyframes.keyframes[max(keyframes.keyframes)]
    known = keyframes.links[newest.id]
    nearest = known[max(known)]
    target = keyframes.keyframes[nearest.target if kind == "step" else 0]
    wrong = Edge(newest.id, target.id, invert(target.pose) @ newest.pose @ WRONG, nearest.covariance)
    keyframes.relink(wrong)
    for edge in list(known.values()) if kind == "step" else ():
        if edge is not wrong:
            keyframes.unlink(edge)
    poses = {name: keyframe.pose for name, keyframe in keyframes.keyframes.items()}
    for name, pose in optimize(poses, keyframes.edges(poses)).items():
        keyframes.keyframes[name].pose = pose
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("step", "loop"))
    parser.add_argument("--seed", type=int, default=2, help="of the room")
    args = parser.parse_args()
    lap, wrong, truth = list(room_sequence(LAP, seed=args.seed, loop=True)), None, {}
    tracker = Tracker(Registrar.from_preset("indoor"), keyframes := KeyframeMap(MappingConfig()))
    for index in range(2 * LAP):
        truth[stamp := index * PERIOD], count = lap[index % LAP].T_world_sensor, len(keyframes)
        tracker.step(Observation(lap[index % LAP].frame(), stamp))
        tracker.maintain()
        planting = wrong is None and index >= LAP // 2 and len(keyframes) > count
        wrong = plant(keyframes, args.kind) if planting else wrong
        if wrong and (planting or index % 10 == 9):
            errors = Errors.of(Trajectory(*keyframes.trajectory()), Trajectory.of(truth))
            stands = keyframes.links.get(wrong.source, {}).get(wrong.target) is wrong
            print(f"frame {index}: ATE {errors.ate:.3f} m, the wrong edge {'stands' if stands else 'is gone'}")
    print(f"{len(keyframes)} keyframes, {keyframes.removed_edges} edges removed, {dict(tracker.counts)}")


if __name__ == "__main__":
    main()
