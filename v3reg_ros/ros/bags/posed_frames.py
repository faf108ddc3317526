"""A bag's frames with their true poses, to train on."""

from __future__ import annotations

import numpy as np

from v3reg_ros.datasets.trajectories import poses_at
from v3reg_ros.evaluation.trajectory import Trajectory
from v3reg_ros.frame import Frame
from v3reg_ros.ros.bags.bundles import BagBundles
from v3reg_ros.ros.bags.reader import Bag, absolute
from v3reg_ros.ros.messages.receiver import Receiver
from v3reg_ros.ros.settings import NodeConfig

# They are held in memory, at about 2 MB each.
MOST_FRAMES = 600


def posed_frames(bag: Bag, config: NodeConfig, truth: Trajectory) -> tuple[list[Frame], np.ndarray]:
    """Evenly spread frames, decoded as the node does, and each one's T_world_sensor (N, 4, 4). truth: the base's."""
    bundles = BagBundles(bag)
    receiver = Receiver(config, bundles.emit)
    stride = bag.counts[absolute(config.inputs[config.range_role])] // MOST_FRAMES + 1
    frames, poses, fault = [], [], "the truth has no pose near their stamps"
    for index, bundle in enumerate(bundles.through(receiver)):
        if index % stride:
            continue
        try:
            seen = receiver.assembler.assemble(bundle)
        except ValueError as error:
            fault = str(error)
            continue
        (T_world_base,) = poses_at(np.array([seen.stamp]), truth.stamps, truth.poses) if len(truth) else (None,)
        if T_world_base is not None:
            frames.append(seen.frame)
            poses.append(T_world_base @ seen.T_base_sensor)
    if len(frames) < 2:
        raise ValueError(f"fewer than two frames of {bag.path} can be trained on: {fault}")
    return frames, np.array(poses)
