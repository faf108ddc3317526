"""Gauss-Newton on distance to the surface, brightness and plane directions together, for many poses at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import rotation, turn_about
from v3reg_ros.geometry.channels import columns, cross, dot, move
from v3reg_ros.geometry.linalg import solve
from v3reg_ros.geometry.padding import constant
from v3reg_ros.graphs import is_padded, together
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Layer, Surfels

_FACING = 0.7  # cosine
_GAP_NOISE = 0.25  # voxels
_DETAIL_NOISE = 0.05  # log brightness
_DIRECTION_NOISE = 0.035  # radians
_DIRECTION_WEIGHT = 40.0  # for each point
# Residuals fade from this many times their noise, so that a person walking through has no pull.
_LAST_SLACK = 1.5
_DAMPING = 0.3
_LEVER = 20.0  # voxels, at which a turn is weighed against a shift


@dataclass(frozen=True)
class Residuals:
    """Each point's gap to the surface, and its change of brightness, over their noise. values, weights: (2, H, n).

    own, other: (3, 2, H, n) their derivatives in the point's position, as the source and the target each give it.
    mean: that of the two. lever: (3, 1, H, n) from the overlap's `centre` (H, 3).
    """

    values: Tensor
    weights: Tensor
    own: Tensor
    other: Tensor
    mean: Tensor
    lever: Tensor
    centre: Tensor

    @classmethod
    def of(cls, T: Tensor, source: _Source, target: Layer, slack: float) -> Residuals:
        moved = (T[:, :3] @ source.vectors).view(len(T), 3, 3, -1).permute(1, 2, 0, 3)
        position, own = moved[:, 0], moved[:, 1:]
        found = target.take(target.lookup(position), color=False)
        other = found.data[3:9].unflatten(0, (2, 3)).transpose(0, 1) * source.precision
        offset, mean = position - found.position, own.lerp(other, 0.5)
        usable = dot(offset, offset).lt_(source.reach).mul_(dot(own[:, 0], found.normal).gt_(source.facing))
        values = dot(mean, offset[:, None])
        values[1].add_(found.detail - source.detail, alpha=1 / _DETAIL_NOISE)
        weights = torch.addcmul(constant(1, T), values, values, value=slack**-2).reciprocal_()
        weights[1].square_().mul_(found.seen).mul_(source.seen)
        weights = weights * (usable * weights[0])
        centre = (position * usable).sum(-1, keepdim=True).div_(usable.sum(-1, keepdim=True).clamp_min_(1))
        return cls(values, weights, own, other, mean, (position - centre)[:, None], centre[..., 0].T)

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        """(H, 7, 7) the weighted products of two Jacobians, in a twist about the centre, translation first.

        left, right: derivatives (3, 2, H, n) in position. The residuals themselves are the seventh row of each.
        """

        def jacobian(direction: Tensor) -> Tensor:
            rows = direction, cross(self.lever, direction), self.values[None]
            return torch.cat([it.permute(2, 0, 1, 3) for it in rows], dim=1)

        first = jacobian(left)
        second = first if right is left else jacobian(right)
        return (first * self.weights.transpose(0, 1)[:, None]).flatten(2) @ second.flatten(2).mT


@dataclass(frozen=True)
class _Source:
    """What stays the same from step to step. precision: (2, 1, 1) one over each residual's noise.

    vectors: (H, 4, 3n) homogeneous positions, then normals and gradients times their precision.
    reach, facing: the largest squared distance to a partner, and the least product with its normal.
    """

    vectors: Tensor
    detail: Tensor
    seen: Tensor
    precision: Tensor
    reach: float
    facing: float

    @classmethod
    def of(cls, surfels: Surfels, target: Layer, voxel: float) -> _Source:
        data, gap = surfels.data, 1 / (_GAP_NOISE * voxel)
        scales = (constant((1, 0, 1 / _DETAIL_NOISE), data) + constant((0, 1, 0), data) * gap)[:, None]
        vectors = data[:9].unflatten(0, (3, 3)).permute(2, 1, 0, 3) * scales
        ones = constant(((1,), (0,), (0,)), data).expand_as(vectors[:, :1])
        vectors = torch.cat([vectors, ones], dim=1).flatten(2)
        return cls(vectors, surfels.detail, surfels.seen, scales[1:, None], (2 * target.spacing) ** 2, _FACING * gap)


def near_overlap(T: Tensor, source: Layer, target: Layer, candidates: int, count: int) -> Surfels:
    """For each pose, `count` source surfels spread over where it meets the target: (15, H, count)."""
    pool = source.sample(candidates)
    squares = target.nearest(move(T, columns(source.surfels[:3], pool)))[1]
    near = squares.lt_((3 * target.spacing) ** 2).add_(1e-3).cumsum(1)
    wanted = (torch.arange(count, device=T.device) + 0.5) / count * near[:, -1:]
    return source.take(pool[torch.searchsorted(near, wanted).clamp_max(len(pool) - 1)])


def refine(
    T: Tensor, pair: Pair, surfels: Surfels, target: Layer, steps: int, first_slack: float, settled: float = 0.0
) -> Tensor:
    """Improve poses (H, 4, 4), each on its own source surfels (15, H, n).

    settled: stop after a step of fewer voxels than this. A graph cannot, and takes all its steps.
    """
    source, weight = _Source.of(surfels, target, pair.voxel), _DIRECTION_WEIGHT * surfels.data.shape[-1]
    damping = _DAMPING * (constant((1, 1, 1, 0, 0, 0), T) / pair.voxel**2 + constant((0, 0, 0, 25, 25, 25), T))

    def from_points(T: Tensor, slack: float) -> tuple[Tensor, Tensor]:
        residuals = Residuals.of(T, source, target, slack)
        return residuals.products(residuals.mean, residuals.mean)[:, :6], residuals.centre

    def from_planes(T: Tensor, slack: float) -> Tensor:
        return pair.alignment(T, _DIRECTION_NOISE * slack).equations()

    for step in range(steps):
        slack = first_slack + (_LAST_SLACK - first_slack) * step / max(1, steps - 1)
        (system, centre), planes = together(partial(from_points, T, slack), partial(from_planes, T, slack))
        system.diagonal(dim1=1, dim2=2).add_(damping)
        system[:, 3:, 3:].add_(planes, alpha=weight)
        shift, turning = solve(system).neg().chunk(2, dim=1)
        T = turn_about(rotation(turning), centre, shift) @ T
        if settled and not is_padded() and max(shift.norm() / pair.voxel, turning.norm() * _LEVER) < settled:
            break
    return T


def information(T: Tensor, pair: Pair, surfels: Surfels, target: Layer) -> tuple[Tensor, Tensor]:
    """What an average point of each overlap says about the pose (H, 6, 6), in a twist about its centre (H, 3).

    Noise in normals and gradients would pass for information along a blank wall. It is independent in the two
    frames, so it cancels when each frame supplies one of the two Jacobians.
    """
    residuals = Residuals.of(T, _Source.of(surfels, target, pair.voxel), target, _LAST_SLACK)
    product = residuals.products(residuals.own, residuals.other)[:, :6, :6]
    hessian = (product + product.mT) / (2 * surfels.data.shape[-1])
    planes = pair.alignment(T, _DIRECTION_NOISE * _LAST_SLACK).equations()
    hessian[:, 3:, 3:].add_(planes[..., :3], alpha=_DIRECTION_WEIGHT)
    return hessian, residuals.centre
