"""A rotation-invariant description of the shape round each point: KPConv's input."""

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather

_BINS = 11
WIDTH = 3 * _BINS
NEIGHBOURS = 40
_RADIUS = 5.0  # voxels


def describe(points: Tensor, normals: Tensor, distances: Tensor, neighbours: Tensor, voxel: float) -> Tensor:
    """(N, WIDTH) unit vectors: the roots of histograms of the angles between a point's and its neighbours' normals.

    The angles are FPFH's (Rusu et al. 2009). distances, neighbours: (N, k), the point itself first.
    """
    distances, neighbours = distances[:, 1:].clamp_min(1e-9), neighbours[:, 1:]
    others = gather(torch.cat([points, normals], dim=1), neighbours).permute(2, 0, 1).contiguous()
    line, own, theirs = (others[:3] - points.T[..., None]) / distances, normals.T[..., None], others[3:]
    rise, their_rise, facing = (own * line).sum(0), (theirs * line).sum(0), (own * theirs).sum(0)
    across = (1 - rise.square()).clamp_min(1e-6).rsqrt()
    twist = (torch.linalg.cross(line, own.expand_as(line), dim=0) * theirs).sum(0) * across
    bend = torch.atan2((their_rise - rise * facing) * across, facing) / torch.pi

    position = ((torch.stack([rise, twist, bend]).clamp(-1, 1) + 1) * ((_BINS - 1) / 2)).clamp_max(_BINS - 1.001)
    weight = (distances < _RADIUS * voxel).float() + 1e-6
    weight = weight / weight.sum(1, keepdim=True)
    lower, upper_share = position.long(), position.frac() * weight
    own_histogram = points.new_zeros(3, len(points), _BINS)
    own_histogram.scatter_add_(2, lower, weight - upper_share).scatter_add_(2, lower + 1, upper_share)
    own_histogram = own_histogram.permute(1, 0, 2).flatten(1)
    around = torch.nn.functional.embedding_bag(neighbours, own_histogram, per_sample_weights=weight, mode="sum")
    return ((own_histogram + around).clamp_min(0) / 6).sqrt()
