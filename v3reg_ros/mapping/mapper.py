"""Growing the map: new keyframes, and staying within the memory budget."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from v3reg_ros.mapping.cache import EncodingCache
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap
from v3reg_ros.mapping.levelling import first_level, level_of
from v3reg_ros.mapping.local_map import LocalMap
from v3reg_ros.mapping.loops import LoopCloser, edge_of
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.query import Fix, Query
from v3reg_ros.mapping.refinement import refine
from v3reg_ros.registrar import Registrar

# A depth camera's bend is measured when a run has made so many keyframes. With fewer, drift passes for bend.
_MEASURED_AT = (24, 48, 96)
# Nearer than this, a keyframe repeats another. Overlap also falls with noise and passers-by,
# which alone must not fill the map.
_DUPLICATE_SEPARATION = 0.25

# A frame that may become a keyframe, with its pose and its stamp.
Posed = tuple[Query, Fix, float]


class Mapper:
    """`prepare`, `close_loops` and `trim` are slow, and take `lock` briefly. The caller holds it for all else.

    chores: long work, which yields between its steps so that new keyframes can go first.
    """

    def __init__(self, registrar: Registrar, keyframes: KeyframeMap, lock: threading.RLock, counts: Counter) -> None:
        self.map, self.config = keyframes, keyframes.config
        self.cache = EncodingCache(registrar, self.config.cache_bytes)
        self.loops = LoopCloser(keyframes, self.cache, lock, counts)
        self.chores: deque[Iterator[None]] = deque()
        self._lock, self._counts, self._made = lock, counts, 0
        # Only a map that this run began is turned by the floor, so a loaded one keeps its frame.
        self._by_floor = False
        self._loaded = next(reversed(keyframes.keyframes.values()), None)

    def query(self, observation: Observation) -> Query:
        if self._loaded and self._loaded.frame.same_sensor(observation.frame):
            self.cache.bend, self._loaded = self._loaded.bend, None
        return Query(observation, self.cache, None if self._by_floor else self.map.usable(observation.level))

    def start_segment(self, query: Query, seen: Observation) -> Keyframe:
        keyframe = Keyframe.of(query.frame, query.encoding, seen.stamp)
        if query.level is None and self.config.find_floor and (self._by_floor or not len(self.map)):
            keyframe.level = first_level(query.encoding.points, seen)
            self._by_floor |= keyframe.level is not None
        level = query.level or keyframe.level
        keyframe.pose = (level.upright(seen.T_base_sensor) if level else np.eye(4)) @ seen.T_base_sensor
        keyframe.segment = max(self.map.segments(), default=MAP_SEGMENT - 1) + 1
        self._add(keyframe, query)
        return keyframe

    def is_apart(self, fix: Fix) -> bool:
        return bool(self.map.separations(fix.pose, [fix.keyframe])[0] > _DUPLICATE_SEPARATION)

    def needs_keyframe(self, fix: Fix) -> bool:
        separation = self.map.separations(fix.pose, [fix.keyframe])[0]
        wanted = fix.registration.overlap < self.config.keyframe_overlap or self.loops.wants_witness
        return bool(separation > (_DUPLICATE_SEPARATION if wanted else 1))

    def prepare(self, query: Query, fix: Fix, stamp: float) -> tuple[Keyframe, Fix]:
        """A tracked frame as a keyframe, and the fix to attach it by: the network's, where that holds."""
        if not query.used_network and not fix.is_settled:
            fix = checked if (checked := query.register(fix.keyframe, fix.pose)).holds() else fix
            query.surfels()
            with self._lock:
                local = LocalMap(query, self.map, fix.keyframe, fix.pose)
            fix = local.polish(fix)
        query.surfels()
        keyframe = replace(Keyframe.of(query.frame, query.encoding, stamp), bend=query.bend)
        keyframe.level = level_of(keyframe, fix.pose) if self._by_floor else None
        return keyframe, fix

    def attach(self, keyframe: Keyframe, query: Query, fix: Fix) -> None:
        keyframe.segment, keyframe.pose, keyframe.degenerate = fix.keyframe.segment, fix.pose, bool(fix.free)
        self._add(keyframe, query)
        self.map.link(edge_of(keyframe, fix))
        self.map.anchor(keyframe, query.T_base_sensor)

    def close_loops(self, keyframe: Keyframe, query: Query) -> None:
        if self.config.loop_closure:
            self.loops.close(keyframe, query)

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
        keyframe.level, keyframe.bend = query.level or keyframe.level, query.bend
        self.map.add(keyframe)
        self.cache.put(keyframe, query.encoding)
        self.cache.put_surfels(keyframe, query.bend, query.surfels())
        self._made += 1
        wanted = self.config.refine and self.config.loop_closure and self._made in _MEASURED_AT
        if wanted and query.surfels().is_depth_image:
            self.chores.append(self._measure_bend(keyframe, self._made))

    def _measure_bend(self, newest: Keyframe, count: int) -> Iterator[None]:
        with self._lock:
            chosen = self.map.segment(newest.segment)[-count:]
        yield from refine(self.map, chosen, self._lock)
        self.cache.bend = next((each.bend for each in reversed(chosen) if each.bend.any()), self.cache.bend)
