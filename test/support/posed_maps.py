"""Maps of rendered frames at their true poses, made without the network."""

from dataclasses import replace

import numpy as np
import walks

from v3reg_ros.frame import colors_of
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.geometry.voxels import downsample
from v3reg_ros.mapping.keyframe import Keyframe, PackedFrame
from v3reg_ros.mapping.keyframe_map import KeyframeMap, Waypoint
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.settings import MappingConfig

ROUND = range(0, 60, 6)
# Half the living room's sides. Its floor is z = 0.
WALLS = np.array([2.6, 2.1])


def posed_map(frames_and_poses, voxel=0.05):
    keyframes = KeyframeMap(MappingConfig())
    for index, (frame, pose) in enumerate(frames_and_poses):
        points = downsample(frame.points, voxel)[0]
        parts = PackedFrame.pack(frame), np.ones(4, np.float32), points, colors_of(points, frame.views)
        keyframes.add(new := Keyframe(-1, index, 0, pose, *parts, float(np.median(np.linalg.norm(points, axis=1)))))
        keyframes.waypoints.append(Waypoint(float(index), new, invert(T_BODY_OPTICAL)))
        if index:
            keyframes.link(Edge(index, index - 1, invert(keyframes.keyframes[index - 1].pose) @ pose, 1e-4 * np.eye(6)))
    return keyframes


def room_map(steps=ROUND, T_map_room=None, more=()):
    T = np.eye(4) if T_map_room is None else T_map_room
    return posed_map([*((walks.view(step).frame(), T @ walks.view(step).T_world_sensor) for step in steps), *more])


def with_visitor(step):
    """A frame and its pose, with a red figure about 0.9 m ahead, and the figure's middle in the room."""
    sample = walks.view(step)
    color, depth = sample.color.copy(), sample.depth.copy()
    color[100:190, 130:190], depth[100:190, 130:190] = (255, 0, 0), 900 if depth.dtype == np.uint16 else 0.9
    middle = sample.T_world_sensor @ (*(0.9 * np.linalg.solve(sample.intrinsics, (160, 145, 1))), 1)
    return (replace(sample, color=color, depth=depth).frame(), sample.T_world_sensor), middle[:3]
