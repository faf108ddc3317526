"""A map's trajectory, as the separate runs that it was made of."""

from __future__ import annotations

import numpy as np

from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap, Waypoint

# The sensor was carried, or lost, over a step of more than this share of the median range and so many usual steps.
_JUMP, _USUAL_STEPS = 0.5, 6


def sessions_of(waypoints: list[Waypoint]) -> list[list[Waypoint]]:
    """One ends where the map was loaded again or merged, or where the clock went back."""
    sessions: list[list[Waypoint]] = []
    for before, waypoint in zip([None, *waypoints], waypoints, strict=False):
        if before is None or waypoint.session != before.session or waypoint.stamp < before.stamp:
            sessions.append([])
        sessions[-1].append(waypoint)
    return sessions


def trajectories(keyframes: KeyframeMap, segment: int = MAP_SEGMENT) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The stamps (N,) and poses T_segment_base (N, 4, 4) of each session in a segment, by its number from 1."""
    found = {}
    for number, session in enumerate(sessions_of(list(keyframes.waypoints)), 1):
        if own := [each for each in session if each.keyframe.segment == segment]:
            poses = np.array([each.keyframe.pose @ each.T_keyframe_base for each in own])
            found[number] = np.array([each.stamp for each in own]), poses
    return found


def paths_of(waypoints: list[Waypoint], segment: int = MAP_SEGMENT) -> list[np.ndarray]:
    """Each session's positions (N, 3) in a segment."""
    paths = []
    for session in sessions_of(waypoints):
        if own := [each for each in session if each.keyframe.segment == segment]:
            poses, offsets = [each.keyframe.pose for each in own], [each.T_keyframe_base for each in own]
            paths.append((np.array(poses)[:, :3] @ np.array(offsets)[..., 3:])[..., 0])
    return paths


def stretches(positions: np.ndarray, median_range: float) -> list[np.ndarray]:
    """One session's positions (N, 3), cut where the way between two is not known."""
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    longest = max(_JUMP * median_range, _USUAL_STEPS * np.median(steps) if len(steps) else 0)
    return np.split(positions, np.flatnonzero(steps > longest) + 1)
