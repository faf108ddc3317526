"""A map's picture, with each session's path in a colour of its own."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.evaluation.picture import LIDAR_UP, draw_clouds
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.sessions import stretches, trajectories

# The share of the points that makes a ceiling, and how much is shown of the room between it and the sensors.
_LEAST_CEILING, _SHOWN = 0.02, 0.7


def draw_map(keyframes: KeyframeMap, segment: int, clouds: Sequence[Cloud]) -> np.ndarray:
    median_range = float(np.median([each.median_range for each in keyframes.segment(segment)]))
    sessions: dict[str, list[np.ndarray]] = defaultdict(list)
    for number, (_, poses) in trajectories(keyframes, segment).items():
        sessions[f"session {number}" if len(poses) > 1 else "single views"] += stretches(poses[:, :3, 3], median_range)
    top = max(each.pose[2, 3] for each in keyframes.segment(segment))
    return draw_clouds([_without_ceiling(each, top) for each in clouds], LIDAR_UP, sessions=sessions)


def _without_ceiling(cloud: Cloud, top: float) -> Cloud:
    """Its noise and its lamps would hide the rooms. top: the highest sensor's z."""
    if cloud.normals is None:
        return cloud
    heights = cloud.points[:, 2]
    ceiling = (cloud.normals[:, 2] < -0.95) & (heights > top)
    if ceiling.mean() < _LEAST_CEILING:
        return cloud
    shown = heights < top + _SHOWN * (np.median(heights[ceiling]) - top)
    return Cloud(cloud.points[shown], None if cloud.colors is None else cloud.colors[shown], None, cloud.normals[shown])
