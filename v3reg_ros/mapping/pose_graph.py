"""Registrations between keyframes as the edges of a graph, which Open3D solves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import open3d
from scipy.spatial.transform import Rotation

from v3reg_ros.geometry.se3 import as_rigid, invert, move_covariance

# Open3D's twists have their rotation first.
_ROTATION_FIRST = np.ix_([3, 4, 5, 0, 1, 2], [3, 4, 5, 0, 1, 2])
# Its solver is dense: a hundred poses take a twentieth of a second, and a thousand 25 s and a gigabyte.
_MOST_POSES = 120
_POSES_NEAR_THE_EDGE = 30
# A right edge adds a chi-square of six degrees of freedom to the solved graph: above 38 once in a million.
_MOST_ADDED_CHI_SQUARE = 38.0
# Solving for less than this would move nothing by a standard deviation.
_NEGLIGIBLE_CHI_SQUARE = 1.0


@dataclass(frozen=True, eq=False)
class Edge:
    """A measured pose between two keyframes' ids, with the covariance (6, 6) of a twist in the source's frame."""

    source: int
    target: int
    T_target_source: np.ndarray
    covariance: np.ndarray

    def reversed(self) -> Edge:
        T = self.T_target_source
        return Edge(self.target, self.source, invert(T), move_covariance(T, self.covariance))

    def then(self, onward: Edge) -> Edge:
        """This edge followed by one that starts at its target."""
        T = self.T_target_source
        covariance = self.covariance + move_covariance(invert(T), onward.covariance)
        return Edge(self.source, onward.target, onward.T_target_source @ T, covariance)


Links = Mapping[int, Mapping[int, Edge]]


def absorb(poses: Mapping[int, np.ndarray], links: Links, edge: Edge) -> Mapping[int, np.ndarray] | None:
    """A connected graph's poses with one more edge, or None if that contradicts what the others allow.

    links: each pose's edges, with it as their source, by their targets.
    """
    if chi_square(poses, [edge]) < _NEGLIGIBLE_CHI_SQUARE:
        return poses
    ties = _tie_into_groups(poses, links, edge)
    leaders = {name: pose for name, pose in poses.items() if ties[name].target == name}
    edges = [
        old if source in leaders and target in leaders else ties[source].reversed().then(old).then(ties[target])
        for source in poses
        for target, old in links[source].items()
        if target < source and ties[source].target != ties[target].target
    ]
    before = chi_square(optimize(leaders, edges) if len(leaders) < len(poses) else leaders, edges)
    solved = optimize(leaders, [*edges, edge])
    if not chi_square(solved, [*edges, edge]) - before < _MOST_ADDED_CHI_SQUARE:
        return None
    # Each pose is now a product of many others, so rounding would grow with every closure.
    return {name: as_rigid(solved[tie.target] @ tie.T_target_source, "a solved pose") for name, tie in ties.items()}


def _tie_into_groups(poses: Mapping[int, np.ndarray], links: Links, edge: Edge) -> dict[int, Edge]:
    """Each pose's edge to the one that it moves with. In a small graph, and near the new edge, that is itself."""
    leaders = sorted(poses)
    if len(leaders) > _MOST_POSES:
        near = [edge.source, edge.target]
        for name in near:
            near += [other for other in links[name] if other not in near][: _POSES_NEAR_THE_EDGE - len(near)]
        leaders = list(dict.fromkeys(near + leaders[:: len(leaders) // (_MOST_POSES - len(near)) + 1]))
    ties = {name: Edge(name, name, np.eye(4), np.zeros((6, 6))) for name in leaders}
    for name in (queue := list(leaders)):
        for other in links[name].keys() - ties.keys():
            step = Edge(other, name, invert(poses[name]) @ poses[other], links[other][name].covariance)
            ties[other] = step.then(ties[name])
            queue.append(other)
    return ties


def chi_square(poses: Mapping[int, np.ndarray], edges: Sequence[Edge]) -> float:
    """The sum of the edges' squared Mahalanobis errors at these poses."""
    if not edges:
        return 0.0
    measured = np.array([edge.T_target_source for edge in edges])
    sources, targets = np.array([(poses[edge.source], poses[edge.target]) for edge in edges]).swapaxes(0, 1)
    misfit = invert(targets @ measured) @ sources
    errors = np.hstack([misfit[:, :3, 3], Rotation.from_matrix(misfit[:, :3, :3]).as_rotvec()])[..., None]
    return float((errors * np.linalg.solve(np.array([edge.covariance for edge in edges]), errors)).sum())


def optimize(poses: Mapping[int, np.ndarray], edges: Sequence[Edge]) -> dict[int, np.ndarray]:
    """The poses of least chi-square. The edges must connect them all, and the one with the lowest id stays put."""
    solver = open3d.pipelines.registration
    index = {name: position for position, name in enumerate(sorted(poses))}
    # The solver linearises rotations about the origin, so far from it a small turn would look like a long way.
    T_map_centre = np.eye(4)
    T_map_centre[:3, 3] = np.mean([pose[:3, 3] for pose in poses.values()], axis=0)
    graph = solver.PoseGraph()
    for name in index:
        graph.nodes.append(solver.PoseGraphNode(invert(T_map_centre) @ poses[name]))
    for edge in edges:
        information = np.linalg.inv(edge.covariance)[_ROTATION_FIRST]
        graph.edges.append(
            solver.PoseGraphEdge(index[edge.source], index[edge.target], edge.T_target_source, information)
        )
    criteria = solver.GlobalOptimizationConvergenceCriteria()
    criteria.min_relative_residual_increment = 1e-3
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        solver.global_optimization(
            graph,
            solver.GlobalOptimizationLevenbergMarquardt(),
            criteria,
            solver.GlobalOptimizationOption(reference_node=0),
        )
    return {name: T_map_centre @ graph.nodes[position].pose for name, position in index.items()}
