"""A storey's map whose keyframes have their true poses, so that an error in it is the search's own."""

from pathlib import Path

import numpy as np
from storey import Storey

from v3reg_ros import Registrar
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import Snapshot
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.settings import MappingConfig

_EDGES = 5


def surveyed_map(storey: Storey, views: int, registrar: Registrar, path: Path) -> Path:
    """It is written only if the file is not there. views: keyframes a room, each from a pose of its own."""
    if path.exists():
        return path
    keyframes, poses = KeyframeMap(MappingConfig()), storey.survey(views)
    for index, pose in enumerate(poses):
        frame = storey.view(pose)
        keyframe = Keyframe.of(frame, registrar.encode(frame), float(index))
        keyframe.segment, keyframe.pose = 0, pose
        keyframes.add(keyframe)
        for other in range(max(index - _EDGES, 0), index):
            keyframes.link(Edge(index, other, invert(poses[other]) @ pose, 1e-4 * np.eye(6)))
    Snapshot.of(keyframes).write(path)
    return path
