"""Dense refinement of many keyframes together: every pair that overlaps, and a depth camera's bend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache

import numpy as np

from v3reg_ros.geometry.se3 import apply, compose, invert, motion_of
from v3reg_ros.mapping.alignment import NEAR, Target, normal_equations, spread, stride_of, support
from v3reg_ros.mapping.bend import TERMS, terms
from v3reg_ros.mapping.correction import UNLOCKED, relax
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.local_map import MOST_CONFLICT, overlapping
from v3reg_ros.mapping.pose_graph import ROBUST_SCALE, Edge, Graph
from v3reg_ros.mapping.surfels import Surfels, residuals

# Shares of the range: what alignment cannot know, and how little is assumed of a direction that it leaves free.
FLOOR, VAGUE = 0.003, 0.5
LEAST_MATCHED = 0.05
_MOST_PARTNERS = 12
# Earlier edges still hold what the surfaces leave free, but are taken as this much less sure, likewise.
_DEMOTED = 0.02
# Each of the bend's terms is expected within this, a metre.
_BEND_DEVIATION = 0.02
# A bend that changes ranges by less than this share is not worth the risk of a wrong one.
_LEAST_BEND = 0.006
_FEWEST_FOR_A_BEND = 10
# A range error that grows with depth stretches motion along the view by twice what it adds to the range.
_MOST_STRETCH = 2.0


def evenly(keyframes: Sequence[Keyframe], most: int) -> list[Keyframe]:
    """Of a ranking, the best few, and others from all the way down. Thin overlaps tie far parts of the map."""
    if len(keyframes) <= most:
        return list(keyframes)
    ranks = np.linspace(most // 3, len(keyframes) - 1, most - most // 3).astype(int)
    return [*keyframes[: most // 3], *(keyframes[rank] for rank in ranks)]


def refine_map(keyframes: KeyframeMap) -> None:
    """Refine every segment. A loaded map's keyframes move too, but a segment's first stays where it is."""
    for segment in keyframes.segments():
        for _ in refine(keyframes, keyframes.segment(segment)):
            pass


def refine(
    keyframes: KeyframeMap, chosen: Sequence[Keyframe], lock: AbstractContextManager = UNLOCKED
) -> Iterator[None]:
    """Measure the edges among some keyframes of one segment anew, and correct the map. It yields between steps."""
    with lock:
        poses = {each.id: each.pose for each in chosen}
        earlier = [edge for edge in keyframes.edges(poses) if edge.target in poses]
    # Copies, because the map may be corrected meanwhile.
    firm = {each.id: replace(each) for each in chosen if not each.degenerate and len(each.points)}
    if len(firm) < 2:
        return
    newest = firm[max(firm)]
    bent = {name for name, each in firm.items() if each.frame.same_sensor(newest.frame)}
    if not newest.surfels().is_depth_image or len(bent) < _FEWEST_FOR_A_BEND:
        bent = set()
    bend, most_held = newest.bend, max(2, int(keyframes.config.cache_bytes / newest.surfels().nbytes))

    def straight() -> Callable[[int], Surfels]:
        return lru_cache(most_held)(lambda name: firm[name].surfels(bend if name in bent else None))

    surfels, pairs, samples = straight(), [], []
    for name, keyframe in firm.items():
        others = [each for each in firm.values() if each.id < name]
        pairs += [(name, each.id) for each in evenly(overlapping(surfels(name), keyframe.pose, others), _MOST_PARTNERS)]
        if name in bent:
            samples.append(terms(np.asarray(keyframe.points)[::50]))
        yield
    sampled = np.concatenate(samples) if bent else np.zeros((1, TERMS))
    centre, doubt = sampled.mean(axis=0), spread(_DEMOTED, float(np.median([each.median_range for each in chosen])))
    weak = [replace(edge, covariance=edge.covariance + doubt) for edge in earlier]
    # The chosen keyframes need not be connected among themselves.
    ties = [
        Edge(b.id, a.id, invert(poses[a.id]) @ poses[b.id], spread(10, b.median_range))
        for a, b in zip(chosen, chosen[1:], strict=False)
    ]
    for step, (width, reach) in enumerate(NEAR):
        edges, slopes, shared = [], [], np.zeros((TERMS + 1, TERMS + 1))
        for source, target in pairs:
            edge, slope, system = _measure(firm, poses, surfels, (source, target), width, reach, bent, centre)
            edges.append(edge)
            slopes.append(slope)
            shared += system
            if len(edges) % _MOST_PARTNERS == 0:
                yield
        if step == len(NEAR) - 1 or not edges:
            break
        graph = Graph(poses, [*edges, *weak, *ties])
        if bent:
            shared[:TERMS] += np.column_stack([np.eye(TERMS), bend[:TERMS]]) / _BEND_DEVIATION**2
            padded = np.concatenate([slopes, np.zeros((len(weak) + len(ties), 6, TERMS))])
            change = graph.step_with(padded, shared[:TERMS], ROBUST_SCALE)
            if np.std(sampled @ (bend[:TERMS] + change)) < _LEAST_BEND and not newest.bend.any():
                graph, bent = Graph(poses, [*edges, *weak, *ties]), set()
                surfels = straight() if step else surfels
            else:
                # Nothing tells the scale, so the motion keeps its measured length and odometry its pace. A camera that
                # mostly turns measures that length badly, so the change of shape bounds that of scale.
                most = _MOST_STRETCH * np.std(sampled @ change) * (len(bent) == len(firm))
                stretch = np.clip(_stretch(edges, np.array(slopes) @ change), -most, most)
                bend = bend + np.append(change, -centre @ change - stretch)
                poses, surfels = _scaled(graph.poses, 1 - stretch), straight()
        if not bent:
            graph.solve(ROBUST_SCALE, steps=2)
            poses = graph.poses
        yield
    edges = [edge for edge in edges if is_sound(edge, surfels(edge.source), surfels(edge.target))]
    with lock:
        for name in bent & keyframes.keyframes.keys():
            keyframes.keyframes[name].bend = bend
        measured = {(edge.source, edge.target) for edge in edges}
        renewed = {end for ends in measured for end in ends}
        for edge in weak:
            if (edge.source, edge.target) not in measured and {edge.source, edge.target} <= renewed:
                keyframes.relink(edge)
        priors = {(edge.source, edge.target): edge for edge in weak}
        for edge in edges:
            prior = priors.get((edge.source, edge.target))
            keyframes.relink(edge.fused(prior) if prior else edge)
        around = [each.id for each in chosen if each in keyframes][:1]
    relax(keyframes, around, lock, whole=True)


def is_sound(edge: Edge, source: Surfels, target: Surfels) -> bool:
    found = support(source, [Target(target, np.eye(4))], edge.T_target_source)
    return found.matched >= LEAST_MATCHED and found.conflict < MOST_CONFLICT


def _stretch(edges: Sequence[Edge], changes: np.ndarray) -> float:
    """The share by which the sensor's motion grows when the edges' errors change by (E, 6)."""
    shifts = np.array([invert(edge.T_target_source)[:3, 3] for edge in edges])
    weights = np.array([1 / np.trace(edge.covariance[:3, :3]) for edge in edges])
    return float(weights @ (shifts * changes[:, :3]).sum(axis=1) / (weights @ np.square(shifts).sum(axis=1) + 1e-12))


def _scaled(poses: Mapping[int, np.ndarray], factor: float) -> dict[int, np.ndarray]:
    """About the first."""
    pivot = poses[min(poses)][:3, 3]
    return {name: compose(T[:3, :3], pivot + factor * (T[:3, 3] - pivot)) for name, T in poses.items()}


def _measure(
    keyframes: Mapping[int, Keyframe],
    poses: Mapping[int, np.ndarray],
    surfels: Callable[[int], Surfels],
    ends: tuple[int, int],
    width: float,
    reach: float,
    bent: set[int],
    centre: np.ndarray,
) -> tuple[Edge, np.ndarray, np.ndarray]:
    """One Gauss-Newton step of a pair as an edge; how its error changes with the bend (6, TERMS); and what the pair
    says of the bend whatever its pose, as normal equations with the residual last.
    """
    (source, target), T = map(surfels, ends), invert(poses[ends[1]]) @ poses[ends[0]]
    found = residuals(T, source, target, stride := 2 * stride_of(source), width, reach)
    direction, more = (found.rows[:, :3] + found.rows[:, 6:9]) / 2, np.zeros((len(found.rows), TERMS))
    # Both slopes are taken at one point. At each frame's own, shrinking noisy points would pass for a better fit.
    points = source.points[found.sources].astype(np.float64)
    if ends[0] in bent:
        more += (direction * points).sum(axis=1, keepdims=True) * (terms(points) - centre)
    if ends[1] in bent:
        moved = apply(T, points)
        more -= (direction * (moved @ T[:3, :3])).sum(axis=1, keepdims=True) * (terms(moved) - centre)
    system, _ = normal_equations([found], len(source.points) / stride, more=more)
    median_range = keyframes[ends[0]].median_range
    covariance = np.linalg.inv(system[:6, :6] + np.linalg.inv(spread(VAGUE, median_range)))
    solved = covariance @ system[:6, 6:]
    edge = Edge(*ends, T @ motion_of(-solved[:, -1]), (covariance + covariance.T) / 2 + spread(FLOOR, median_range))
    return edge, solved[:, :-1], system[6:, 6:] - system[6:, :6] @ solved
