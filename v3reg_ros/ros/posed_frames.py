"""A bag's frames with their true poses, to train on."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from v3reg_ros.datasets.trajectories import poses_at
from v3reg_ros.evaluation.trajectory import Trajectory
from v3reg_ros.frame import Frame
from v3reg_ros.ros.assembly import Assembler
from v3reg_ros.ros.bag_reader import Bag, absolute
from v3reg_ros.ros.intake import Bundle, Intake
from v3reg_ros.ros.settings import NodeConfig
from v3reg_ros.ros.survey import tf_roles
from v3reg_ros.ros.transforms import Transforms

# They are held in memory, at about 2 MB each.
MOST_FRAMES = 600
# A frame waits for this many later ones, by when its TF and calibration have come.
_LAG = 5


def posed_frames(bag: Bag, config: NodeConfig, truth: Trajectory) -> tuple[list[Frame], np.ndarray]:
    """Evenly spread frames, decoded as the node does, and each one's T_world_sensor (N, 4, 4). truth: the base's."""
    transforms = Transforms()
    assembler = Assembler(config, transforms)
    stride = bag.counts[absolute(config.inputs[config.range_role])] // MOST_FRAMES + 1
    frames, poses, fault = [], [], "the truth has no pose near their stamps"
    for index, bundle in enumerate(_bundles(bag, config, transforms, assembler)):
        if index % stride:
            continue
        try:
            seen = assembler.assemble(bundle)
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


def _bundles(bag: Bag, config: NodeConfig, transforms: Transforms, assembler: Assembler) -> Iterator[Bundle]:
    ready: deque[Bundle] = deque()
    intake = Intake(config, ready.append, transforms.clear)
    trees = tf_roles(bag)
    for _, _, message in bag.messages([topic for topic, role in trees.items() if role == "tf_static"]):
        transforms.hear(message, static=True)
    inputs = [(absolute(topic), role) for role, topic in config.inputs.items()]
    moving = {topic for topic, role in trees.items() if role == "tf"}
    for topic, _, message in bag.messages(moving | dict(inputs).keys()):
        if topic in moving:
            transforms.hear(message, static=False)
        for role in (role for name, role in inputs if name == topic):
            (assembler.hear if role.endswith("_info") else intake.add)(role, message)
        while len(ready) > _LAG:
            yield ready.popleft()
    yield from ready
