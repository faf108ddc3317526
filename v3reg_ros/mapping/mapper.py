"""Growing the map: new keyframes, their loop closures, and staying within the memory budget."""

from __future__ import annotations

import threading
from collections import Counter

import numpy as np

from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.query import EncodingCache, Fix, Query
from v3reg_ros.registrar import Registrar

# A registration's covariance knows noise, but not a bent depth image or a calibration that is a little off.
# These add that to every edge, as a share of the range and in radians.
_UNMODELLED_SHIFT = 0.005
_UNMODELLED_TURN = 0.005
# Beyond this separation, a keyframe is tried only if it looks alike.
_LOOP_SEPARATION = 2.5
# Nearer than this, a keyframe repeats another. Overlap also falls with noise and passers-by,
# which alone must not fill the map.
_DUPLICATE_SEPARATION = 0.25

# A frame that may become a keyframe, with its pose and its stamp.
Posed = tuple[Query, Fix, float]


class Mapper:
    """`prepare`, `close_loops` and `trim` are slow, and take `lock` briefly. The caller holds it for all else."""

    def __init__(self, registrar: Registrar, keyframes: KeyframeMap, lock: threading.RLock, counts: Counter) -> None:
        self.map, self.config = keyframes, keyframes.config
        self.cache = EncodingCache(registrar, self.config.cache_bytes)
        self._lock, self._counts = lock, counts

    def start_segment(self, query: Query, stamp: float, pose: np.ndarray) -> Keyframe:
        keyframe = Keyframe.of(query.frame, query.encoding, stamp)
        keyframe.segment, keyframe.pose = max(self.map.segments(), default=MAP_SEGMENT - 1) + 1, pose
        self._add(keyframe, query)
        return keyframe

    def is_apart(self, fix: Fix) -> bool:
        return bool(self.map.separations(fix.pose, [fix.keyframe])[0] > _DUPLICATE_SEPARATION)

    def needs_keyframe(self, fix: Fix) -> bool:
        slipping = fix.registration.overlap < self.config.keyframe_overlap and self.is_apart(fix)
        return slipping or bool(self.map.separations(fix.pose, [fix.keyframe])[0] > 1)

    def prepare(self, query: Query, fix: Fix, stamp: float) -> tuple[Keyframe, Fix]:
        """A tracked frame as a keyframe, and the fix to attach it by: the network's, where that holds."""
        if not query.used_network and (checked := query.register(fix.keyframe, fix.pose)).holds():
            fix = checked
        return Keyframe.of(query.frame, query.encoding, stamp), fix

    def attach(self, keyframe: Keyframe, query: Query, fix: Fix) -> None:
        keyframe.segment, keyframe.pose = fix.keyframe.segment, fix.pose
        self._add(keyframe, query)
        self.map.link(_edge(keyframe, fix))

    def close_loops(self, keyframe: Keyframe, query: Query) -> None:
        with self._lock:
            tried = {keyframe, *self.map.neighbours(keyframe)}
            local = {second for first in tried for second in self.map.neighbours(first)}
        for turn in range(self.config.loop_candidates):
            with self._lock:
                other, guess = self._loop_candidate(keyframe, tried, local, by_look=turn % 2 == 1)
            if other is None:
                return
            tried.add(other)
            # Two steps away, the guess has had no time to drift, and the refiner is enough.
            if guess is not None and other in local and self.config.track:
                fix = query.track(other, guess)
            else:
                fix = query.register(other, guess)
            needed = self.config.search_confidence if guess is None else self.config.track_confidence
            with self._lock:
                if fix.holds(needed) and keyframe in self.map and other in self.map:
                    self._counts["loops" if self.map.close_loop(_edge(keyframe, fix)) else "refused loops"] += 1

    def _loop_candidate(
        self, keyframe: Keyframe, tried: set[Keyframe], local: set[Keyframe], by_look: bool
    ) -> tuple[Keyframe | None, np.ndarray | None]:
        """The next keyframe to try, and the guess to try it with."""
        untried = [other for other in self.map.segment(keyframe.segment) if other not in tried]
        near = self.map.nearest(keyframe.pose, untried, _LOOP_SEPARATION)
        if near and not by_look:
            return near[0], keyframe.pose
        # Keyframes a step or two away always look alike, and would crowd out the ones that close a real loop.
        alike = [
            other for other in self.map.most_similar(keyframe.descriptor) if other not in tried and other not in local
        ]
        if keyframe.segment != MAP_SEGMENT:
            alike.sort(key=lambda other: other.segment == keyframe.segment)
        other = next(iter(alike + near), None)
        return other, keyframe.pose if other in near else None

    def merge_duplicate(self, keyframe: Keyframe) -> Keyframe | None:
        """Drop a new keyframe that turned out to repeat a neighbour, so that revisits add only edges."""
        if keyframe not in self.map:
            return None
        originals = self.map.nearest(keyframe.pose, self.map.neighbours(keyframe), _DUPLICATE_SEPARATION)
        if originals:
            self.map.remove(keyframe, originals[0])
            self.cache.drop(keyframe)
        return next(iter(originals), None)

    def refill(self, keyframe: Keyframe, query: Query) -> None:
        self.map.refill(keyframe, Keyframe.of(query.frame, query.encoding, keyframe.stamp))
        self.cache.drop(keyframe)
        self.cache.put(keyframe, query.encoding)

    @property
    def over_budget(self) -> bool:
        return self.map.nbytes > self.config.keyframe_bytes

    def trim(self) -> None:
        """Move the oldest keyframes to disk until the rest are within the budget."""
        for keyframe in list(self.map.keyframes.values()) if self.over_budget else ():
            if keyframe.nbytes and self.over_budget:
                freed = self.map.evict(keyframe)
                with self._lock:
                    self.map.nbytes -= freed
                    self._counts["evicted"] += 1

    def _add(self, keyframe: Keyframe, query: Query) -> None:
        self.map.add(keyframe)
        self.cache.put(keyframe, query.encoding)


def _edge(keyframe: Keyframe, fix: Fix) -> Edge:
    unmodelled = np.diag(np.repeat([_UNMODELLED_SHIFT * keyframe.median_range, _UNMODELLED_TURN], 3) ** 2)
    registration = fix.registration
    return Edge(keyframe.id, fix.keyframe.id, registration.T_target_source, registration.covariance + unmodelled)
