"""What the true pose says about two views' points and patches."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.se3 import apply
from v3reg_ros.model.layers import gather
from v3reg_ros.model.pyramid import Pyramid

# Patches are a match from this overlap up, and no match only without any.
POSITIVE_OVERLAP = 0.1
# In voxels: points this near are a match, and those beyond the second are none.
_NEAR, _FAR = 1.0, 1.6
_SPREAD = 0.45


@dataclass(frozen=True)
class Targets:
    """weights: (..., M, N) how good each match is; 0 if it is not one. wrong: (..., M, N) surely no match."""

    weights: Tensor
    wrong: Tensor


@dataclass(frozen=True)
class Labels:
    """points: both views' (N, 3), in the target's frame, in voxels.
    shared: the indices of each view's points that have a match. overlaps: (S, S) of the patches.
    """

    points: tuple[Tensor, Tensor]
    shared: tuple[Tensor, Tensor]
    overlaps: Tensor

    @classmethod
    def build(cls, source: Pyramid, target: Pyramid, T_target_source: Tensor) -> Labels:
        voxel = max(source.voxel, target.voxel)
        a, b = apply(T_target_source, source.points) / voxel, target.points / voxel
        a_shared, a_in_b = _shares(a, b, source.patches, target.patches)
        b_shared, b_in_a = _shares(b, a, target.patches, source.patches)
        return cls((a, b), (a_shared, b_shared), (a_in_b + b_in_a.T) / 2)

    def of_patches(self) -> Targets:
        return Targets(self.overlaps * (self.overlaps >= POSITIVE_OVERLAP), self.overlaps == 0)


def point_targets(source: Tensor, target: Tensor) -> Targets:
    """From points (..., M, 3) and (..., N, 3) in one frame, in voxels."""
    with torch.autocast(source.device.type, enabled=False):
        gaps = torch.cdist(source, target, compute_mode="use_mm_for_euclid_dist")
    weights = gaps.clamp_max(_FAR).square_().div_(-2 * _SPREAD**2).exp_()
    return Targets(weights.mul_(gaps.clone().lt_(_NEAR)), gaps > _FAR)


def _shares(points: Tensor, other: Tensor, patches: Tensor, other_patches: Tensor) -> tuple[Tensor, Tensor]:
    """The points that have a match, and the share (S, S) of each patch whose matches are in each other patch."""
    found = nearest(points.cpu().numpy(), other.cpu().numpy(), 1)
    gaps, partner = (torch.from_numpy(values[:, 0]).to(points.device) for values in found)
    # The last row is for the points with no match.
    members = points.new_zeros(len(other) + 1, len(other_patches)).scatter_(0, other_patches.T, 1.0)
    rows = gather(torch.where(gaps < _NEAR, partner, len(other)), patches)
    return (gaps < _NEAR).nonzero()[:, 0], nn.functional.embedding_bag(rows, members, mode="mean")
