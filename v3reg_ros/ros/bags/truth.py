"""A bag's true trajectory, from one of its topics, from its TF, or from a file beside it."""

from __future__ import annotations

import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from v3reg_ros.datasets.files import read_fields
from v3reg_ros.datasets.trajectories import holds_base_poses, read_kitti_poses, read_tum_trajectory
from v3reg_ros.evaluation.trajectory import Trajectory
from v3reg_ros.ros.bags.reader import POSES, Bag, absolute
from v3reg_ros.ros.bags.survey import early_transforms, tf_roles
from v3reg_ros.ros.messages.conversions import frame_of, matrix_of, nanoseconds_of, seconds_of
from v3reg_ros.ros.messages.transforms import LATEST, NotYet, Transforms
from v3reg_ros.ros.settings import NodeConfig

_TRUTH_NAME = re.compile(r"truth|(^|[/_])gt($|[/_])|vicon|mocap|optitrack", re.IGNORECASE)
# Nanoseconds that a look-up lags behind the bag, so that every link of the chain has reached its stamp.
_LAG = 2 * 10**9


def find_truth(bag: Bag, config: NodeConfig) -> str | None:
    """The one topic that is named like ground truth, or else a TF frame `world` above the base."""
    topics = [topic for topic in bag.topics(*POSES) if _TRUTH_NAME.search(topic)]
    if len(topics) > 1:
        raise ValueError(f"{bag.path} has several topics that may be the truth: choose with --truth {'|'.join(topics)}")
    moves = early_transforms(bag).connects("world", config.base_frame)
    fixed = early_transforms(bag, static_only=True).connects("world", config.base_frame)
    return next(iter(topics), "tf:world" if moves and not fixed else None)


def read_truth(bag: Bag, config: NodeConfig, source: str, frame: str | None = None) -> Trajectory:
    """The base's true poses. source: a topic, `tf:FRAME`, or a TUM or KITTI file.

    frame: whose poses the source holds; by default a topic's child frame or the base, and for a file the camera,
        unless this package wrote it for the base.
    """
    if source.startswith("tf:"):
        return _from_tf(bag, source.removeprefix("tf:").lstrip("/"), config.base_frame)
    transforms, ranging = early_transforms(bag), absolute(config.inputs[config.range_role])
    if absolute(source) in bag.topics(*POSES):
        truth, child = _from_topic(bag, absolute(source))
        usual = child if child and transforms.connects(child, config.base_frame) else config.base_frame
    elif Path(source).is_file():
        truth = _from_file(Path(source), bag, ranging, config.time_offset)
        image = bag.first(absolute(config.topics.color) if config.topics.color else ranging)
        camera = config.camera_frame or (frame_of(image.header) if image else config.base_frame)
        usual = config.base_frame if holds_base_poses(Path(source)) else camera
    else:
        choices = ", ".join([*bag.topics(*POSES), "tf:FRAME"])
        raise ValueError(
            f"the truth '{source}' is neither a file nor a topic of poses: give a file, or one of {choices}"
        )
    T_frame_base = transforms.lookup((frame or usual).lstrip("/"), config.base_frame, LATEST)
    return Trajectory(truth.stamps, truth.poses @ T_frame_base)


def _from_topic(bag: Bag, topic: str) -> tuple[Trajectory, str]:
    found, child = {}, ""
    for _, _, message in bag.messages([topic]):
        pose: Any = getattr(message, "transform", None) or getattr(message.pose, "pose", message.pose)
        child = getattr(message, "child_frame_id", "").lstrip("/")
        # Motion capture sends NaN while it has lost the markers.
        with suppress(ValueError):
            found[seconds_of(message.header.stamp)] = matrix_of(pose)
    return Trajectory.of(found), child


def _from_tf(bag: Bag, world: str, base: str) -> Trajectory:
    transforms, roles = Transforms(), tf_roles(bag)
    waiting: deque[int] = deque()
    found = {}

    def look_up(until: float) -> None:
        while waiting and waiting[0] <= until:
            stamp = waiting.popleft()
            with suppress(NotYet):
                found[stamp / 1e9] = transforms.lookup(world, base, stamp)

    for topic, _, message in bag.messages(roles):
        transforms.hear(message, static=roles[topic] == "tf_static")
        if roles[topic] == "tf" and message.transforms:
            stamps = {nanoseconds_of(each.header.stamp) for each in message.transforms}
            waiting.extend(sorted(stamps))
            look_up(min(stamps) - _LAG)
    look_up(np.inf)
    if not found:
        raise ValueError(f"{bag.path} has no moving transform from '{base}' to '{world}': name another frame")
    return Trajectory.of(found)


def _from_file(path: Path, bag: Bag, ranging: str, time_offset: float) -> Trajectory:
    if len(next(read_fields(path), (0, []))[1]) != 12:
        return Trajectory(*read_tum_trajectory(path))
    poses, count = read_kitti_poses(path), bag.counts[ranging]
    if len(poses) < count or len(poses) > count and not bag.damage:
        raise ValueError(
            f"{path} has {len(poses)} poses and {ranging} has {count} messages, but KITTI's format has no stamps "
            "to match them by: give one pose a message, or a TUM file"
        )
    stamps = (seconds_of(message.header.stamp) + time_offset for _, _, message in bag.messages([ranging]))
    return Trajectory.of(dict(zip(stamps, poses, strict=False)))
