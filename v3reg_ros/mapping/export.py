"""A map as dense coloured clouds."""

import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap


def keyframe_clouds(keyframes: KeyframeMap, most: int) -> list[Cloud]:
    """Each keyframe's frame in the map, thinned at random to about `most` points in all."""
    shown = keyframes.segment(MAP_SEGMENT)
    share = most / max(sum(len(keyframe.frame.cells) for keyframe in shown), 1)
    random, clouds = np.random.default_rng(0), []
    for keyframe in shown:
        cloud = Cloud.from_frame(keyframe.frame.unpack())
        kept = random.random(len(cloud.points)) < share
        colors = None if cloud.colors is None else cloud.colors[kept]
        clouds.append(Cloud(cloud.points[kept], colors, cloud.viewpoint).moved(keyframe.pose))
    return clouds
