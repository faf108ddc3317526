"""A rotation-invariant description of the shape round each point: KPConv's input."""

import torch
from torch import Tensor

from v3reg_ros.geometry.channels import cross, dot
from v3reg_ros.model.neighbourhood import PointPairs

BINS = 11
_REACH = 2.0  # convolution radii
_TALLEST = 10.0  # voxels


def width(axes: str) -> int:
    return (4 if axes == "upright" else 3) * BINS


def typical(axes: str) -> Tensor:
    """(width,) about the mean descriptor: that of a nearly flat surface, at any height."""
    flat = (-torch.linspace(-3.5, 3.5, BINS).abs() * 1.6).softmax(0).repeat(3).div(3).sqrt()
    return torch.cat([flat, torch.full((width(axes) - len(flat),), 0.07)])


def angle_histograms(pairs: PointPairs) -> tuple[Tensor, Tensor]:
    """(N, 3 BINS) each point's histograms of FPFH's angles (Rusu et al. 2009), and their mean over its neighbours."""
    facing = dot(pairs.normals, pairs.their_normals)
    across = (1 - pairs.rise.square()).clamp_min_(1e-6).rsqrt_()
    twist = dot(cross(pairs.lines, pairs.normals), pairs.their_normals) * across
    bend = torch.atan2((pairs.their_rise - pairs.rise * facing) * across, facing) / torch.pi
    weights = pairs.weights(_REACH)
    own = _histogram(torch.stack([pairs.rise, twist, bend]), weights).permute(1, 0, 2).flatten(1)
    return own, torch.nn.functional.embedding_bag(pairs.indices, own, per_sample_weights=weights, mode="sum")


def describe(fine: PointPairs, middle: PointPairs, parent: Tensor) -> Tensor:
    """(N, 3 BINS) unit vectors: the roots of angle histograms at two spacings. parent: (N,) in the wider one."""
    near, wide = angle_histograms(fine), angle_histograms(middle)
    spread = torch.nn.functional.embedding_bag(
        fine.indices, (wide[0] + wide[1]).index_select(0, parent), per_sample_weights=fine.weights(_REACH), mode="sum"
    )
    return spread.add_(near[0]).add_(near[1]).div_(12).clamp_min_(0).sqrt_()


def describe_height(heights: Tensor) -> Tensor:
    """(N, BINS) from heights (N,) above the ground, in voxels."""
    position = (heights / _TALLEST).clamp(0, 1).sqrt() * (BINS - 1)
    return 0.2 * (-0.5 * (position[:, None] - torch.arange(BINS, device=heights.device)).square()).exp()


def _histogram(values: Tensor, weights: Tensor) -> Tensor:
    """(..., N, BINS) of values (..., N, k) from -1 to 1, each shared between its two nearest bins."""
    position = (values + 1).mul_((BINS - 1) / 2).clamp_(0, BINS - 1.001)
    lower, upper_share = position.long(), position.frac_().mul_(weights)
    counts = values.new_zeros(*values.shape[:-1], BINS).scatter_add_(-1, lower, weights - upper_share)
    return counts.scatter_add_(-1, lower.add_(1), upper_share)
