"""Keeping z up in a map that has neither gravity nor a level base to go by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.bend import is_depth_image
from v3reg_ros.mapping.floor import Patches, find_up, fit_floor, lowest_level
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.observation import Observation

# Metres of median range. Beyond it the scene is outdoors, where the ground may well slope.
OUTDOOR_RANGE = 6.0
# Radians: how well one frame's surfaces give up, how well a whole map's do, and how little a base's z says.
_ONE_FRAME, _WHOLE_MAP, _A_GUESS = 0.04, 0.005, 1.0
# Cameras look down more often than up, so up is first looked for this far behind the base's z.
_LOOKING_DOWN = np.array([-np.sin(0.35), 0, np.cos(0.35)])
_MOST_KEYFRAMES = 300
# A base is level if its sensor stands this many metres above it, and up lies along its z to within this cosine.
_MOUNTED, _ALONG = 0.1, np.cos(np.radians(3))
# An indoor floor that tilts by more gives a grid of smeared walls.
MOST_TILT = np.radians(5)
Z = np.array([0.0, 0, 1])


def first_level(points: np.ndarray, seen: Observation) -> Level | None:
    """For a frame that starts a segment, from its encoding's points (N, 3). None leaves z to its base."""
    T_base_sensor, origin = seen.T_base_sensor, seen.frame.origin
    has_wheels = seen.T_odom_base is not None or seen.T_wheels_base is not None
    if has_wheels or origin is None or np.median(np.linalg.norm(points - origin, axis=1)) > OUTDOOR_RANGE:
        return None
    R_base_sensor, is_camera = T_base_sensor[:3, :3], is_depth_image(points, origin)
    # The caller has chosen axes of its own: a camera's optical frame, or a world's.
    if is_camera and R_base_sensor[2, 2] > _ALONG or np.linalg.norm(T_base_sensor[:3, 3]) > OUTDOOR_RANGE:
        return None
    up = find_up(Patches.of(points, origin).normals, (_LOOKING_DOWN if is_camera else Z) @ R_base_sensor)
    if T_base_sensor[2, 3] > _MOUNTED and (up is None or up @ R_base_sensor[2] > _ALONG):
        return None
    return Level(R_base_sensor[2].copy(), _A_GUESS) if up is None else Level(up, _ONE_FRAME)


def level_of(keyframe: Keyframe, pose: np.ndarray) -> Level | None:
    """What a later keyframe's surfaces say, at about this pose (4, 4) in the map."""
    if keyframe.median_range > OUTDOOR_RANGE:
        return None
    up = find_up(Patches.of_keyframe(keyframe).normals, pose[2, :3])
    return None if up is None else Level(up, _ONE_FRAME)


def find_floor(keyframes: Sequence[Keyframe], guess: np.ndarray = Z) -> np.ndarray | None:
    """The floor of a segment, as a plane (4,) that gives heights. Where only walls were seen, it passes through 0."""
    keyframes = keyframes[:: len(keyframes) // _MOST_KEYFRAMES + 1]
    patches = Patches.joined([Patches.of_keyframe(each).moved(each.pose) for each in keyframes])
    if (up := find_up(patches.normals, guess)) is None:
        return None
    flat, median_range = patches.facing(up), float(np.median([each.median_range for each in keyframes]))
    if (height := lowest_level(flat @ up, len(patches.points), median_range)) is None:
        return np.append(up, 0.0)
    middle = np.median(flat, axis=0)
    return fit_floor(flat, up, middle + (height - middle @ up) * up, median_range)


def tilt_of(keyframes: Sequence[Keyframe]) -> float:
    """Radians between a segment's z and its floor's normal. 0 outdoors, and where no floor shows."""
    indoors = np.median([each.median_range for each in keyframes]) < OUTDOOR_RANGE
    floor = find_floor(keyframes) if indoors else None
    return 0.0 if floor is None else float(np.arccos(min(floor[2], 1)))


def level_segment(keyframes: KeyframeMap, segment: int) -> np.ndarray | None:
    """Turn and lift a segment so that its floor is z = 0. Returns that motion (4, 4), or None if no floor shows."""
    own = keyframes.segment(segment)
    bases = [
        each.keyframe.pose @ each.T_keyframe_base for each in keyframes.waypoints if each.keyframe.segment == segment
    ]
    guess = np.sum([T[:3, :3] @ _LOOKING_DOWN for T in bases] or [Z], axis=0)
    if (floor := find_floor(own, guess / max(float(np.linalg.norm(guess)), 1e-9))) is None:
        return None
    # It turns about the first keyframe, which may be far from 0.
    pivot, turn = np.eye(4), Level(floor[:3], _WHOLE_MAP).upright(np.eye(4))
    pivot[:3, 3] = own[0].pose[:3, 3]
    motion = pivot @ turn @ invert(pivot)
    motion[2] = floor
    for keyframe in own:
        keyframe.pose = motion @ keyframe.pose
        keyframe.level = keyframe.level and replace(keyframe.level, height=None)
    own[0].level = Level(own[0].pose[2, :3].copy(), _WHOLE_MAP)
    keyframes.changes += 1
    return motion
