"""Tying a new keyframe to every earlier one that it overlaps, and believing a far one only when another agrees."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.alignment import Belief, Target, align, spread, support
from v3reg_ros.mapping.cache import EncodingCache
from v3reg_ros.mapping.correction import MOST_ADDED, absorb, relax
from v3reg_ros.mapping.healing import heal
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap
from v3reg_ros.mapping.local_map import MOST_CONFLICT, UNMODELLED, LocalMap, local_to, overlapping
from v3reg_ros.mapping.pose_graph import Edge, chi_square
from v3reg_ros.mapping.query import SAME_PLACE, Fix, Query
from v3reg_ros.mapping.refinement import FLOOR, VAGUE, evenly, is_sound

_MOST_LOCAL_EDGES = 6
# Within this separation a keyframe is worth a registration, even if drift has put it out of view.
_LOOP_SEPARATION = 2.5
# Two claims agree when they put a keyframe within this share of the range.
_AGREEMENT = 0.12
_MOST_CLAIMS = 24
# The keyframes that must agree before they are set against edges that the map has.
_WITNESSES = 3
# A claim is followed up by so many keyframes after it.
_FOLLOW_UP = 3


def edge_of(keyframe: Keyframe, fix: Fix) -> Edge:
    covariance = fix.registration.covariance + spread(UNMODELLED, keyframe.median_range)
    return Edge(keyframe.id, fix.keyframe.id, fix.registration.T_target_source, covariance)


class LoopCloser:
    """A registration that would join two segments, or move a keyframe far, is a claim until a later one agrees.
    One that the graph refuses stays a claim too, since it may be the graph that is wrong.

    It takes `lock` briefly.
    """

    def __init__(self, keyframes: KeyframeMap, cache: EncodingCache, lock: threading.RLock, counts: Counter) -> None:
        self._map, self._config, self._cache, self._lock, self._counts = (
            keyframes,
            keyframes.config,
            cache,
            lock,
            counts,
        )
        self._claims: deque[Edge] = deque(maxlen=_MOST_CLAIMS)
        self._unsure: set[Edge] = set()
        self.wants_witness = False

    def close(self, keyframe: Keyframe, query: Query) -> None:
        self.wants_witness = False
        if keyframe.degenerate:
            return relax(self._map, [keyframe.id], self._lock)
        tried, looks = {keyframe}, 0
        for turn in range(self._config.loop_candidates):
            with self._lock:
                other, guess = self._claimed(keyframe, tried) if not turn else (None, None)
                if other is None and not (turn and not looks):
                    other, guess = self._overlapped(keyframe, tried), keyframe.pose
                # One look a keyframe finds any revisit within a few. A segment that is adrift is in more of a hurry.
                if other is None and (not looks or keyframe.segment != MAP_SEGMENT):
                    other, guess, looks = self._alike(keyframe, tried), None, looks + 1
            if other is not None:
                tried.add(other)
                self._try(keyframe, query, other, guess)
        self._tie_locally(keyframe)

    def _claimed(self, keyframe: Keyframe, tried: set[Keyframe]) -> tuple[Keyframe | None, np.ndarray | None]:
        """Where the latest claim would put the keyframe, and the one nearest to that."""
        for claim in reversed(self._standing(keyframe.segment)):
            if 0 < keyframe.id - claim.source <= _FOLLOW_UP:
                pose, target = self._implied(claim, keyframe), self._map.keyframes[claim.target]
                own = set(local_to(self._map, keyframe)) | tried
                near = overlapping(self._cache.surfels(keyframe), pose, local_to(self._map, target))
                return next((each for each in near if each not in own), None), pose
        return None, None

    def _overlapped(self, keyframe: Keyframe, tried: set[Keyframe]) -> Keyframe | None:
        """A keyframe that should see the same, and is far along the graph."""
        known = tried.union(local_to(self._map, keyframe))
        others = [each for each in self._map.segment(keyframe.segment) if each not in known]
        near = overlapping(self._cache.surfels(keyframe), keyframe.pose, others)
        return next(iter(near or self._map.nearest(keyframe.pose, others, _LOOP_SEPARATION)), None)

    def _alike(self, keyframe: Keyframe, tried: set[Keyframe]) -> Keyframe | None:
        # Keyframes a step or two away always look alike, and would crowd out the ones that close a real loop.
        known = tried.union(local_to(self._map, keyframe))
        alike = [other for other in self._map.most_similar(keyframe.descriptor) if other not in known]
        if keyframe.segment != MAP_SEGMENT:
            alike.sort(key=lambda other: other.segment == keyframe.segment)
        return next(iter(alike), None)

    def _try(self, keyframe: Keyframe, query: Query, other: Keyframe, guess: np.ndarray | None) -> None:
        fix = query.register(other, guess)
        if not fix.holds():
            return
        with self._lock:
            local = LocalMap(query, self._map, other, fix.pose)
        fix = local.polish(fix)
        if local.support(fix.pose).conflict > MOST_CONFLICT or keyframe not in self._map or other not in self._map:
            return
        self.offer(edge_of(keyframe, fix), sure=fix.holds(self._config.search_confidence))

    def offer(self, edge: Edge, sure: bool = True) -> None:
        """Close the loop of a registration from the newest keyframe, or keep it as a claim.

        sure: enough for a search. Neighbours share their mistakes, so several unsure claims do not make a sure one.
        """
        keyframes, counts = self._map, self._counts
        source, target = keyframes.keyframes[edge.source], keyframes.keyframes[edge.target]
        with self._lock:
            pose = self._implied(edge, source)
            agreeing = [
                claim
                for claim in self._standing(source.segment)
                if keyframes.keyframes[claim.target].segment == target.segment
                and source.shift_between(pose, self._implied(claim, source)) < _AGREEMENT
            ]
            joins = source.segment != target.segment
            near = not joins and source.shift_between(pose, source.pose) < SAME_PLACE
        edges = [edge, *agreeing]
        witnesses = len({each.source for each in edges})
        self._unsure = self._unsure.intersection(self._claims) | (set() if sure else {edge})
        if not near and (
            witnesses <= min(self._config.confirmations, _WITNESSES - 1) or self._unsure.issuperset(edges)
        ):
            self.wants_witness = True
        elif joins:
            with self._lock:
                keyframes.close_loop(edge)
            return self._settle(
                edges, 1 + (len(agreeing) if agreeing and absorb(keyframes, agreeing, self._lock) else 0)
            )
        elif (
            absorb(keyframes, edges, self._lock)
            or witnesses >= _WITNESSES
            and heal(keyframes, edges, self._conflict, self._lock)
        ):
            return self._settle(edges, len(edges))
        else:
            counts["refused loops"] += 1
        self._claims.append(edge)

    def _settle(self, edges: list[Edge], closed: int) -> None:
        self._counts["loops"] += closed
        self._claims = deque((claim for claim in self._claims if claim not in edges), _MOST_CLAIMS)

    def _standing(self, segment: int) -> list[Edge]:
        """The claims from a segment whose two keyframes are still there."""
        keyframes = self._map.keyframes
        claims = (claim for claim in self._claims if claim.source in keyframes and claim.target in keyframes)
        return [claim for claim in claims if keyframes[claim.source].segment == segment]

    def _implied(self, claim: Edge, keyframe: Keyframe) -> np.ndarray:
        """A keyframe's pose if it moved with the claim's source."""
        source, target = self._map.keyframes[claim.source], self._map.keyframes[claim.target]
        return target.pose @ claim.T_target_source @ invert(source.pose) @ keyframe.pose

    def _tie_locally(self, keyframe: Keyframe) -> None:
        """Near along the graph, poses are right to within the reach of alignment, and the network is not needed."""
        surfels, edges = self._cache.surfels(keyframe), []
        with self._lock:
            near = [each for each in local_to(self._map, keyframe)[1:] if not each.degenerate]
            near = [each for each in overlapping(surfels, keyframe.pose, near) if each not in self._cache.disturbed]
            poses = {each.id: each.pose for each in (keyframe, *near)}
        for other in evenly(near, _MOST_LOCAL_EDGES):
            target, start = self._cache.surfels(other), invert(poses[other.id]) @ poses[keyframe.id]
            found = align(surfels, [Target(target, np.eye(4))], start, Belief(start, spread(VAGUE, other.median_range)))
            edge = Edge(keyframe.id, other.id, found.pose, found.covariance + spread(FLOOR, keyframe.median_range))
            if is_sound(edge, surfels, target) and chi_square(poses, [edge]) < 3 * MOST_ADDED:
                edges.append(edge)
        with self._lock:
            for edge in edges:
                self._counts["loops"] += edge.target not in self._map.links[keyframe.id]
                self._map.link(edge)
        relax(self._map, [keyframe.id], self._lock)

    def _conflict(self, names: set[int], poses: Mapping[int, np.ndarray]) -> float:
        """The mean, over these keyframes and their neighbours, of the worst conflict with one that lies near."""
        with self._lock:
            placed = {name: replace(self._map.keyframes[name], pose=pose) for name, pose in poses.items()}
            judged = self._map.around(names, hops=1, most=3 * len(names))
        worst = []
        for keyframe in (placed[name] for name in judged if name in placed):
            near = self._map.nearest(keyframe.pose, list(placed.values()), 2 * _LOOP_SEPARATION)[1:9]
            own, *others = (self._cache.surfels(self._map.keyframes[each.id]) for each in (keyframe, *near))
            found = (
                support(own, [Target(other, each.pose)], keyframe.pose)
                for other, each in zip(others, near, strict=True)
            )
            worst.append(max((each.conflict for each in found), default=0.0))
        return float(np.mean(worst))
