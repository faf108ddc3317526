"""A pose that someone suggests. It is checked and never trusted, and what became of it is told."""

from __future__ import annotations

from collections import deque

import numpy as np

from v3reg_ros.geometry.se3 import invert, rotation_angle
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap
from v3reg_ros.mapping.local_map import MOST_CONFLICT, checked
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.query import Fix, Query

# A pose further from the hint than this share of the range is not the place that was meant, and gains nothing by it.
_MEANT = 1.0


class Hint:
    """news: where its sentences go."""

    def __init__(self, keyframes: KeyframeMap, news: deque[str]) -> None:
        self._map, self._news = keyframes, news
        self._given: np.ndarray | None = None
        self._tried: np.ndarray | None = None
        self._confirmed, self._failures = False, 0

    def give(self, T_map_base: np.ndarray) -> None:
        """Any thread may call it."""
        self._given = T_map_base

    def locate(self, query: Query, observation: Observation) -> Fix | None:
        if self._given is not None:
            self._tried, self._given, self._failures = self._given, None, 0
        if self._tried is None:
            return None
        keyframes, guess = self._map, self._tried @ observation.T_base_sensor
        for keyframe in keyframes.nearest(guess, keyframes.segment(MAP_SEGMENT))[:2]:
            fix = query.register(keyframe, guess)
            if fix.holds(keyframes.config.search_confidence) and fix.shift_from(guess) < _MEANT:
                fix, support = checked(query, keyframes, fix)
                if support.conflict <= MOST_CONFLICT:
                    self._confirmed = True
                    return fix
        return None

    def conclude(self, T_map_base: np.ndarray | None) -> None:
        """T_map_base: the pose that the frame got in the end, by any means."""
        if self._tried is None:
            return
        if T_map_base is None:
            self._failures += 1
            if self._failures == 1:
                self._news.append("the frame does not fit the map there; it is tried until there is a pose")
            return
        motion = invert(self._tried) @ T_map_base
        apart = f"{np.linalg.norm(motion[:3, 3]):.2f} m and {np.degrees(rotation_angle(motion)):.0f} degrees from it"
        outcome = "a frame confirms it" if self._confirmed else "it is dropped, since no frame confirms it"
        self._news.append(f"{outcome}: the base is {apart}")
        self._tried, self._confirmed = None, False
