"""Finding the edges that are wrong, once several new ones agree with each other and not with the map."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from v3reg_ros.mapping.correction import MOST_ADDED, OUTLIER, Problem
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.pose_graph import ROBUST_SCALE, Edge

# A map whose overlapping keyframes conflict more than this is wrong somewhere.
_TORN = 0.1
# The robust loss starts nearly quadratic, and narrows until the strain has gathered in a few edges.
_NARROWING = ROBUST_SCALE * 4.0 ** np.arange(4, -2, -1)

# How much some keyframes conflict with those that they overlap, at given poses.
Conflict = Callable[[set[int], Mapping[int, np.ndarray]], float]


def heal(keyframes: KeyframeMap, edges: Sequence[Edge], conflict: Conflict, lock: AbstractContextManager) -> bool:
    """Take the edges in and remove fewer that they contradict, if the keyframes then fit each other better.

    Two rooms that look alike also give edges that agree. So the chain along which the map grew is cut only where the
    map visibly conflicts with itself, and the cut mends that.
    """
    with lock:
        problem = Problem(keyframes, [edges[0].source], whole=True)
    old, witnesses = problem.edges, {edge.source for edge in edges}
    cost = problem.graph(old).cost(ROBUST_SCALE)
    for cut_chain in (False, True):
        suspects = np.append(cut_chain | ~_in_chain(old), np.zeros(len(edges), bool))
        graph = problem.graph([*old, *edges])
        graph.solve(steps=5)
        for scale in _NARROWING:
            graph.solve(np.where(suspects, scale, np.inf), steps=3)
        wrong = (suspects & (graph.chi_squares() > OUTLIER))[: len(old)]
        removed = [old[index] for index in np.flatnonzero(wrong)]
        if not 0 < len({max(edge.source, edge.target) for edge in removed}) < len(witnesses):
            continue
        kept = [*(old[index] for index in np.flatnonzero(~wrong)), *edges]
        if _tree(kept).nnz < len(problem.poses) - 1:
            continue
        healed = problem.graph(kept, graph.poses)
        if healed.solve(ROBUST_SCALE) - cost > MOST_ADDED + 6 * len(edges):
            continue
        concerned = witnesses | {end for edge in removed for end in (edge.source, edge.target)}
        before, after = conflict(concerned, problem.poses), conflict(concerned, healed.poses)
        if before > max(_TORN, 2 * after) if cut_chain else after <= max(before, _TORN):
            with lock:
                problem.apply(healed.poses)
                for edge in edges:
                    keyframes.link(edge)
                for edge in removed:
                    keyframes.unlink(edge)
            return True
    return False


def _tree(edges: Sequence[Edge]) -> sparse.csr_matrix:
    """The spanning forest that prefers edges between keyframes which were made one after the other."""
    ends = np.sort([(edge.source, edge.target) for edge in edges])
    gaps = sparse.csr_matrix((ends[:, 1] - ends[:, 0], tuple(ends.T)), shape=(ends.max() + 1,) * 2)
    return minimum_spanning_tree(gaps)


def _in_chain(edges: Sequence[Edge]) -> np.ndarray:
    chain = {frozenset(ends) for ends in np.transpose(_tree(edges).nonzero()).tolist()}
    return np.array([frozenset((edge.source, edge.target)) in chain for edge in edges])
