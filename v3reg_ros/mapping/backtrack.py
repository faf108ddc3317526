"""Posing the frames that were seen while lost, backwards from the first one that has a pose again."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from v3reg_ros.geometry.se3 import invert, twist_of
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import Waypoint
from v3reg_ros.mapping.local_map import MOST_CONFLICT, LocalMap
from v3reg_ros.mapping.mapper import Mapper, Posed
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.query import Fix, Query

# After this many frames in a row that do not register, the sensor was covered or carried.
_MOST_MISSES = 3
# The share of the memory budget that frames may take while they wait for a pose.
_MISSED_SHARE = 0.1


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
        if not (fix := query.register(target, guess)).holds(config.search_confidence):
            return None
        with lock:
            local = LocalMap(query, keyframes, target, fix.pose)
        fix = local.polish(fix)
        return fix if local.support(fix.pose).conflict <= MOST_CONFLICT else None

    def keep(view: Posed) -> Keyframe:
        kept, fix = mapper.prepare(*view)
        with lock:
            mapper.attach(kept, view[0], fix)
        mapper.close_loops(kept, view[0])
        return kept

    posed = False
    for observation in reversed(missed):
        if misses == _MOST_MISSES or keyframe not in keyframes:
            break
        query = mapper.query(observation.deskewed(velocity))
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


class Missed:
    """The frames that have no pose. They may be the start of a new area."""

    def __init__(self, mapper: Mapper, lock: threading.RLock) -> None:
        self._mapper, self._lock = mapper, lock
        self._frames: list[Observation] = []
        self._ended: list[Observation] = []
        self.view: Posed | None = None

    def add(self, observation: Observation) -> None:
        self._frames.append(observation)
        if sum(each.nbytes for each in self._frames) > self._mapper.config.memory * 1e6 * _MISSED_SHARE:
            del self._frames[-2::-2]

    def end(self, observation: Observation, view: Posed | None) -> None:
        """A frame has a pose again. view: the same with its fix, unless it is a keyframe itself."""
        if self._frames:
            self._ended, self._frames = [each for each in self._frames if each is not observation], []
            self.view = view

    def hand_over(self, start: Waypoint, velocity: np.ndarray | None) -> None:
        """Leave them to the mapper, if a frame has ended them. start: that frame's pose."""
        if self._ended:
            self._mapper.chores.append(backtrack(self._mapper, self._lock, self._ended, start, self.view, velocity))
        self._ended, self.view = [], None
