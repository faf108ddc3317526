"""The ATE of Open3D's RGB-D odometry, frame to frame with its default settings, on a posed recording."""

import argparse
from pathlib import Path

import numpy as np

from v3reg_ros.datasets import open_sequence
from v3reg_ros.evaluation.odometry_peer import odometry_against
from v3reg_ros.evaluation.trajectory import Errors, Trajectory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use one frame in so many")
    args = parser.parse_args()
    sequence = open_sequence(args.folder)
    poses, truths, pose, before = {}, {}, np.eye(4), None
    for sample in map(sequence.load, range(0, len(sequence), args.every)):
        if before is not None:
            pose = pose @ odometry_against(before)(sample, np.eye(4))[1]
        poses[sample.stamp], truths[sample.stamp], before = pose, sample.T_world_sensor, sample
    print(f"{len(poses)} frames: ATE {Errors.of(Trajectory.of(poses), Trajectory.of(truths)).ate:.3f} m")


if __name__ == "__main__":
    main()
