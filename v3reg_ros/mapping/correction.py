"""Moving a map's keyframes to fit their edges. The caller's lock is held to read and to write, and not to solve."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.pose_graph import ROBUST_SCALE, Edge, Graph

if TYPE_CHECKING:
    from v3reg_ros.mapping.keyframe_map import KeyframeMap

# A right edge adds a chi-square of six degrees of freedom to the solved graph: above 38 once in a million.
MOST_ADDED = 38.0
# An edge that is this far off in the solved graph is wrong.
OUTLIER = 150.0
# So many keyframes around new edges move first. If they take up all but this chi-square an edge, the rest stay.
_WINDOW, _TAKEN_UP = 40, 17.0
UNLOCKED: AbstractContextManager = nullcontext()


class Problem:
    """A copy of a segment's graph, or of the window of it around some keyframes."""

    def __init__(self, keyframes: KeyframeMap, around: Iterable[int], whole: bool) -> None:
        self._map, self._newest = keyframes, keyframes.next_id
        moving = set(keyframes.around(around, most=len(keyframes) if whole else _WINDOW))
        self.edges = [
            edge
            for source in moving
            for target, edge in keyframes.links[source].items()
            if target < source or target not in moving
        ]
        self._fixed = {edge.target for edge in self.edges} - moving
        self.is_whole = not self._fixed
        self.poses = {name: keyframes.keyframes[name].pose for name in moving | self._fixed}
        levels = ((name, keyframes.keyframes[name].level) for name in moving if keyframes.is_level)
        self._levels = {name: level for name, level in levels if level}
        if (self._fixed or keyframes.loaded) and (first := next(iter(keyframes.keyframes))) in moving:
            self._fixed.add(first)

    def graph(self, edges: Sequence[Edge], poses: dict[int, np.ndarray] | None = None) -> Graph:
        return Graph(poses or self.poses, edges, self._fixed, self._levels)

    def apply(self, poses: dict[int, np.ndarray]) -> None:
        keyframes = self._map
        moves = {
            name: pose @ invert(self.poses[name]) for name, pose in poses.items() if self._newest < keyframes.next_id
        }
        for name in poses.keys() & keyframes.keyframes.keys():
            keyframes.keyframes[name].pose = poses[name]
        # A keyframe that was made meanwhile moves with the one that it hangs on.
        for name in range(self._newest, keyframes.next_id):
            if (parent := next(iter(keyframes.links.get(name, ())), None)) in moves:
                moves[name] = moves[parent]
                keyframes.keyframes[name].pose = moves[name] @ keyframes.keyframes[name].pose
        keyframes.changes += 1


def absorb(keyframes: KeyframeMap, edges: Sequence[Edge], lock: AbstractContextManager = UNLOCKED) -> bool:
    """Add edges within a segment and correct it, unless they contradict what the others allow."""
    with lock:
        near = set(keyframes.around([edges[0].source], most=_WINDOW))
    # A long loop's correction belongs to all of it.
    for whole in (False, True) if all(edge.target in near for edge in edges) else (True,):
        with lock:
            problem = Problem(keyframes, [end for edge in edges for end in (edge.source, edge.target)], whole)
        before = problem.graph(problem.edges)
        graph = problem.graph([*problem.edges, *edges])
        scales = np.repeat([ROBUST_SCALE, np.inf], [len(problem.edges), len(edges)])
        added = (graph.solve(scales) - before.solve(ROBUST_SCALE, steps=2)) / len(edges)
        if added < _TAKEN_UP or problem.is_whole:
            break
    if not added < MOST_ADDED:
        return False
    with lock:
        for edge in edges:
            keyframes.link(edge)
        _adopt(keyframes, problem, graph)
    return True


def relax(
    keyframes: KeyframeMap, around: Iterable[int], lock: AbstractContextManager = UNLOCKED, whole: bool = False
) -> None:
    """Solve the graph as it is, around some keyframes of one segment."""
    with lock:
        problem = Problem(keyframes, around, whole)
    if problem.edges:
        graph = problem.graph(problem.edges)
        graph.solve(ROBUST_SCALE)
        with lock:
            _adopt(keyframes, problem, graph)


def _adopt(keyframes: KeyframeMap, problem: Problem, graph: Graph) -> None:
    problem.apply(graph.poses)
    for index in np.flatnonzero(graph.chi_squares()[: len(problem.edges)] > OUTLIER):
        keyframes.unlink(problem.edges[index])
