"""Gauss-Newton on distance to the surface, brightness and plane directions together, for many poses at once."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.channels import columns, cross, dot, move, turn
from v3reg_ros.geometry.linalg import solve
from v3reg_ros.geometry.padding import constant
from v3reg_ros.geometry.se3 import rotation, turn_about
from v3reg_ros.pose.directions import Alignment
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


@dataclass(frozen=True)
class Residuals:
    """Each point's gap to the surface, then each point's change of brightness, over their noise: (..., H, 2n).

    own, other: (3, H, 2n) their derivatives in the point's position, as the source and the target each give it.
    lever: (3, H, 2n) from the overlap's `centre` (H, 3).
    """

    values: Tensor
    weights: Tensor
    own: Tensor
    other: Tensor
    lever: Tensor
    centre: Tensor

    @classmethod
    def of(cls, T: Tensor, source: Surfels, target: Layer, voxel: float, slack: float) -> Residuals:
        position, normal, slope = move(T, source.position), turn(T, source.normal), turn(T, source.gradient)
        found = target.take(target.lookup(position))
        offset = position - found.position
        usable = dot(offset, offset).lt_((2 * target.spacing) ** 2) * dot(normal, found.normal).gt_(_FACING)
        own = torch.cat([normal / (_GAP_NOISE * voxel), slope / _DETAIL_NOISE], dim=-1)
        other = torch.cat([found.normal / (_GAP_NOISE * voxel), found.gradient / _DETAIL_NOISE], dim=-1)
        values = dot(own + other, offset.repeat(1, 1, 2)).div_(2)
        values[:, usable.shape[1] :].add_(found.detail - source.detail, alpha=1 / _DETAIL_NOISE)
        close, alike = (values / slack).square_().add_(1).reciprocal_().chunk(2, dim=-1)
        weights = torch.cat([close, alike.square() * found.seen * source.seen], dim=-1) * (usable * close).repeat(1, 2)
        centre = (position * usable).sum(-1) / usable.sum(-1).clamp_min(1)
        return cls(values, weights, own, other, (position - centre[..., None]).repeat(1, 1, 2), centre.T)

    def jacobian(self, direction: Tensor) -> Tensor:
        """(H, 6, 2n) in a twist about the centre, translation first, given derivatives (3, H, 2n) in position."""
        return torch.cat([direction, cross(self.lever, direction)]).transpose(0, 1)


def near_overlap(T: Tensor, source: Layer, target: Layer, candidates: int, count: int) -> Surfels:
    """For each pose, `count` source surfels spread over where it meets the target: (15, H, count)."""
    pool = source.sample(candidates)
    squares = target.nearest(move(T, columns(source.surfels[:3], pool)))[1]
    near = squares.lt_((3 * target.spacing) ** 2).add_(1e-3).cumsum(1)
    wanted = (torch.arange(count, device=T.device) + 0.5) / count * near[:, -1:]
    return source.take(pool[torch.searchsorted(near, wanted).clamp_max(len(pool) - 1)])


def refine(T: Tensor, pair: Pair, source: Surfels, target: Layer, steps: int, first_slack: float) -> Tensor:
    """Improve poses (H, 4, 4), each on its own source surfels (15, H, n)."""
    voxel, count = pair.voxel, source.data.shape[-1]
    damping = _DAMPING * (constant((1, 1, 1, 0, 0, 0), T) / voxel**2 + constant((0, 0, 0, 25, 25, 25), T)).diag()
    for step in range(steps):
        slack = first_slack + (_LAST_SLACK - first_slack) * step / max(1, steps - 1)
        residuals = Residuals.of(T, source, target, voxel, slack)
        jacobian = residuals.jacobian((residuals.own + residuals.other).div_(2))
        weighted = jacobian * residuals.weights[:, None]
        hessian, gradient = weighted @ jacobian.mT + damping, (weighted * residuals.values[:, None]).sum(-1)
        alignment = Alignment.of(T, pair.source.directions, pair.target.directions, _DIRECTION_NOISE * slack)
        for total, term in zip((hessian[:, 3:, 3:], gradient[:, 3:]), alignment.equations(), strict=True):
            total.add_(term, alpha=_DIRECTION_WEIGHT * count)
        twist = -solve(hessian, gradient)
        T = turn_about(rotation(twist[:, 3:]), residuals.centre, twist[:, :3]) @ T
    return T


def information(T: Tensor, pair: Pair, source: Surfels, target: Layer) -> tuple[Tensor, Tensor]:
    """What an average point of each overlap says about the pose (H, 6, 6), in a twist about its centre (H, 3).

    Noise in normals and gradients would pass for information along a blank wall. It is independent in the two
    frames, so it cancels when each frame supplies one of the two Jacobians.
    """
    residuals = Residuals.of(T, source, target, pair.voxel, _LAST_SLACK)
    product = (residuals.jacobian(residuals.own) * residuals.weights[:, None]) @ residuals.jacobian(residuals.other).mT
    hessian = (product + product.mT) / (2 * source.data.shape[-1])
    alignment = Alignment.of(T, pair.source.directions, pair.target.directions, _DIRECTION_NOISE * _LAST_SLACK)
    hessian[:, 3:, 3:].add_(alignment.equations()[0], alpha=_DIRECTION_WEIGHT)
    return hessian, residuals.centre
