"""Registrations between keyframes as the edges of a graph, and its sparse, robust Gauss-Newton solver."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from v3reg_ros.geometry.se3 import compose, invert, motion_of, move_covariance, skew, twist_of
from v3reg_ros.mapping.level import Level

# Cauchy's loss halves the weight of an edge with this chi-square. A right one has 6 on average.
ROBUST_SCALE = 25.0
_MOST_STEPS = 25
# A step that gains less chi-square than this is the last.
_SETTLED = 0.05
_HALVINGS = 4
# Holds the first pose's position and heading where gravity sets its tilt.
_GAUGE = 1e10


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

    def fused(self, other: Edge) -> Edge:
        """With an independent measurement of the same pose."""
        gain = self.covariance @ np.linalg.inv(self.covariance + other.covariance)
        T = self.T_target_source @ motion_of(gain @ twist_of(invert(self.T_target_source) @ other.T_target_source))
        covariance = gain @ other.covariance
        return Edge(self.source, self.target, T, (covariance + covariance.T) / 2)


class Graph:
    """Poses by their ids, and the edges among them, as arrays.

    fixed: the poses that stay put; by default the one with the lowest id. The edges must tie all others to them.
    levels: what gravity or the floor says of some poses. With any, the default fixed pose may still tilt.
    """

    def __init__(
        self,
        poses: Mapping[int, np.ndarray],
        edges: Sequence[Edge],
        fixed: Collection[int] = (),
        levels: Mapping[int, Level] | None = None,
    ) -> None:
        self._ids = sorted(poses)
        index = {name: position for position, name in enumerate(self._ids)}
        self._poses = np.array([poses[name] for name in self._ids])
        self._ends = np.array([(index[edge.source], index[edge.target]) for edge in edges], int).reshape(-1, 2)
        self._T_source_target = invert(np.array([edge.T_target_source for edge in edges]).reshape(-1, 4, 4))
        self._whiten = np.linalg.inv(
            np.linalg.cholesky(np.array([edge.covariance for edge in edges]).reshape(-1, 6, 6))
        )
        levels = levels or {}
        self._levelled = np.array([index[name] for name in levels], int)
        self._levels = np.array([level.as_array() for level in levels.values()]).reshape(-1, Level.SIZE)
        self._tilts = bool(levels) and not fixed
        self._free = np.ones(len(index), bool)
        self._free[[index[name] for name in fixed] or [0]] = self._tilts

    @property
    def poses(self) -> dict[int, np.ndarray]:
        return dict(zip(self._ids, self._poses, strict=True))

    def chi_squares(self) -> np.ndarray:
        """(E,) each edge's squared Mahalanobis error."""
        return np.square(self._residuals(self._poses)[0]).sum(axis=1)

    def cost(self, scales: np.ndarray | float) -> float:
        return self._cost(self._poses, scales)

    def solve(self, scales: np.ndarray | float = np.inf, steps: int = _MOST_STEPS) -> float:
        """Move the poses to the least cost, and return that. scales: (E,) of each edge's Cauchy loss; inf for none."""
        cost = self.cost(scales)
        for _ in range(steps if self._free.any() else 0):
            twists, gain, _ = self._step(scales)
            for _ in range(_HALVINGS):
                moved = self._moved(twists)
                if (lower := self._cost(moved, scales)) < cost:
                    break
                twists /= 4
            else:
                break
            self._poses, cost = moved, lower
            if gain < _SETTLED:
                break
        # Each pose is a product of many others, so rounding would grow with every solve.
        self._poses[self._free, :3, :3] = Rotation.from_matrix(self._poses[:, :3, :3]).as_matrix()[self._free]
        return cost

    def step_with(self, slopes: np.ndarray, known: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
        """One step in the poses and in k unknowns that all edges share. Returns the change (k,) in those.

        slopes: (E, 6, k) of each edge's error in them. known: (k, k + 1) their own Hessian, beside its gradient.
        """
        twists, _, change = self._step(scales, slopes, known)
        self._poses = self._moved(twists)
        return change

    def _moved(self, twists: np.ndarray) -> np.ndarray:
        return self._poses @ compose(Rotation.from_rotvec(twists[:, 3:]).as_matrix(), twists[:, :3])

    def _residuals(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The whitened errors (E, 6), the misfits (E, 4, 4) that they come from, and their rotation vectors."""
        misfit = self._T_source_target @ invert(poses[self._ends[:, 1]]) @ poses[self._ends[:, 0]]
        turns = Rotation.from_matrix(misfit[:, :3, :3]).as_rotvec() if len(misfit) else np.zeros((0, 3))
        return (self._whiten @ np.hstack([misfit[:, :3, 3], turns])[..., None])[..., 0], misfit, turns

    def _cost(self, poses: np.ndarray, scales: np.ndarray | float) -> float:
        squares, scales = np.square(self._residuals(poses)[0]).sum(axis=1), np.minimum(scales, 1e15)
        tilts = np.square(Level.linearise(self._levels, poses[self._levelled])[0]).sum(axis=1)
        return float((scales * np.log1p(squares / scales)).sum() + ROBUST_SCALE * np.log1p(tilts / ROBUST_SCALE).sum())

    def _step(
        self, scales: np.ndarray | float, shared: np.ndarray | None = None, known: np.ndarray | None = None
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Each pose's twist (N, 6) in its own frame, the cost that they should take away, and the shared change."""
        poses, (sources, targets) = self._poses, self._ends.T
        residuals, misfit, turns = self._residuals(poses)
        own, carry = np.zeros((2, len(misfit), 6, 6))
        own[:, :3, :3], own[:, 3:, 3:] = misfit[:, :3, :3], np.eye(3) + skew(turns) / 2
        between = invert(poses[sources]) @ poses[targets]
        carry[:, :3, :3] = carry[:, 3:, 3:] = between[:, :3, :3]
        carry[:, :3, 3:] = skew(between[:, :3, 3]) @ between[:, :3, :3]
        roots = (1 + np.square(residuals).sum(axis=1) / scales)[:, None] ** -0.5
        own = roots[..., None] * self._whiten @ own
        blocks, columns = np.stack([own, -own @ carry], axis=1).reshape(-1, 6, 6), self._ends.ravel()
        jacobian = sparse.bsr_matrix(
            (blocks, columns, np.arange(0, len(columns) + 1, 2)), shape=(6 * len(misfit), 6 * len(poses))
        )
        hessian, gradient = jacobian.T @ jacobian, (jacobian.T @ (roots * residuals).ravel()).reshape(-1, 6)
        if len(self._levels):
            errors, slopes = Level.linearise(self._levels, poses[self._levelled])
            weighted = slopes.swapaxes(1, 2) / (1 + np.square(errors).sum(axis=1) / ROBUST_SCALE)[:, None, None]
            diagonal, count = np.zeros((len(poses), 6, 6)), np.arange(len(poses) + 1)
            diagonal[self._levelled] = weighted @ slopes
            gradient[self._levelled] += (weighted @ errors[..., None])[..., 0]
            if self._tilts:
                diagonal[0, :3, :3] += _GAUGE * np.eye(3)
                diagonal[0, 3:, 3:] += _GAUGE * np.outer(poses[0, 2, :3], poses[0, 2, :3])
            hessian = hessian + sparse.bsr_matrix((diagonal, count[:-1], count))
        free = np.repeat(self._free, 6)
        hessian = hessian.tocsc()[:, free][free].tocsc()
        factors = splu(hessian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        step, change = -factors.solve(gradient.ravel()[free]), np.zeros(0)
        if shared is not None and known is not None:
            columns = (roots[..., None] * self._whiten @ shared).reshape(-1, len(known))
            coupling = (jacobian.T @ columns)[free]
            following = factors.solve(coupling)
            pull = known[:, -1] + columns.T @ (roots * residuals).ravel() + coupling.T @ step
            change = -np.linalg.solve(known[:, :-1] + columns.T @ columns - coupling.T @ following, pull)
            step -= following @ change
        twists = np.zeros((len(poses), 6))
        twists[self._free] = step.reshape(-1, 6)
        return twists, float(-(twists * gradient).sum()), change


def chi_square(poses: Mapping[int, np.ndarray], edges: Sequence[Edge]) -> float:
    """The sum of the edges' squared Mahalanobis errors at these poses."""
    ends = {name: poses[name] for edge in edges for name in (edge.source, edge.target)}
    return float(Graph(ends, edges).chi_squares().sum()) if edges else 0.0


def optimize(poses: Mapping[int, np.ndarray], edges: Sequence[Edge]) -> dict[int, np.ndarray]:
    """The poses of least chi-square. The edges must connect them all, and the one with the lowest id stays put."""
    graph = Graph(poses, edges)
    graph.solve()
    return graph.poses
