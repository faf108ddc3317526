"""Several placed keyframes as one frame, which a view that barely overlaps each of them may overlap well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.mapping.keyframe import Keyframe


def frame_of(keyframes: Sequence[Keyframe]) -> Frame:
    """Their points and images, in the first one's frame and seen from its sensor."""
    frames = [each.frame.unpack() for each in keyframes]
    motions = [invert(keyframes[0].pose) @ each.pose for each in keyframes]
    points = [transform_points(T, frame.points) for T, frame in zip(motions, frames, strict=True)]
    views = [
        replace(view, T_camera_sensor=view.T_camera_sensor @ invert(T))
        for T, frame in zip(motions, frames, strict=True)
        for view in frame.views
    ]
    colors = [frame.colors for frame in frames if frame.colors is not None]
    own = np.concatenate(colors) if len(colors) == len(frames) else None
    return Frame(np.concatenate(points), tuple(views), frames[0].origin, colors=own)
