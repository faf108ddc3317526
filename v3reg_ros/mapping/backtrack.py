"""Posing the frames that were seen while lost, backwards from the first one that has a pose again."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from v3reg_ros.geometry.se3 import invert, twist_of
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import Waypoint
from v3reg_ros.mapping.mapper import Mapper, Posed
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.query import Fix, Query

# After this many frames in a row that do not register, the sensor was covered or carried.
_MOST_MISSES = 3


def backtrack(
    mapper: Mapper,
    lock: threading.RLock,
    missed: Sequence[Observation],
    start: Waypoint,
    view: Posed | None,
    velocity: np.ndarray | None,
) -> Iterator[None]:
    """It yields after each frame, so that the work on newer ones can go first.

    start: the pose after the missed frames. view: its frame, unless that is a keyframe itself.
    """
    keyframes, config = mapper.map, mapper.config
    keyframe, stamp, misses = start.keyframe, start.stamp, 0
    T_keyframe_sensor = view[1].registration.T_target_source if view else np.eye(4)

    def locate(query: Query, target: Keyframe, guess: np.ndarray) -> Fix | None:
        if config.track and not misses and (fix := query.track(target, guess)).holds(config.track_confidence):
            return fix
        return fix if (fix := query.register(target, guess)).holds(config.search_confidence) else None

    def keep(view: Posed) -> Keyframe:
        kept, fix = mapper.prepare(*view)
        with lock:
            mapper.attach(kept, view[0], fix)
        if config.loop_closure:
            mapper.close_loops(kept, view[0])
        return kept

    posed = False
    for observation in reversed(missed):
        if misses == _MOST_MISSES or keyframe not in keyframes:
            break
        query = Query(observation.deskewed(velocity).frame, mapper.cache)
        fix = locate(query, keyframe, keyframe.pose @ T_keyframe_sensor)
        if fix is None and view and query.follows(view[0]):
            keyframe, view, T_keyframe_sensor = keep(view), None, np.eye(4)
            fix = locate(query, keyframe, keyframe.pose)
        misses = 0 if fix else misses + 1
        if fix:
            T_keyframe_earlier = fix.registration.T_target_source
            if stamp > observation.stamp:
                velocity = twist_of(invert(T_keyframe_earlier) @ T_keyframe_sensor) / (stamp - observation.stamp)
            T_keyframe_base = T_keyframe_earlier @ invert(observation.T_base_sensor)
            with lock:
                keyframes.insert(Waypoint(observation.stamp, keyframe, T_keyframe_base), before=stamp)
            stamp, T_keyframe_sensor, view, posed = (
                observation.stamp,
                T_keyframe_earlier,
                (query, fix, observation.stamp),
                True,
            )
            if mapper.needs_keyframe(fix):
                keyframe, view, T_keyframe_sensor = keep(view), None, np.eye(4)
        yield
    if posed and view and view[1].keyframe in keyframes and mapper.is_apart(view[1]):
        keep(view)
