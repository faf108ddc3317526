"""What the true poses say about the points and patches of a batch of pairs."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.model.layers import gather

# Patches are a match from this overlap up, and no match only without any.
POSITIVE_OVERLAP = 0.1
# In voxels: points this near are a match, and those beyond the second are none.
_NEAR, _FAR = 1.0, 1.6
_SPREAD = 0.45
# Where the points go that only fill up a batch, in voxels.
_NOWHERE = 1e4


@dataclass(frozen=True)
class Targets:
    """weights: (B, ..., M, N) how good each match is; 0 if it is not one. wrong: the same shape, surely no match."""

    weights: Tensor
    wrong: Tensor


@dataclass(frozen=True)
class Labels:
    """points: both views' (B, N, 3), in the target's frame, in voxels.
    shared: (B, N) whether each of a view's points has a match. overlaps: (B, S, S) of the patches.
    """

    points: tuple[Tensor, Tensor]
    shared: tuple[Tensor, Tensor]
    overlaps: Tensor

    @classmethod
    def build(cls, points: list[Tensor], masses: list[Tensor], patches: list[Tensor]) -> Labels:
        """Of each side: its points as they are kept here, their masses (B, N), and its patches (B, S, P)."""
        a, b = (it + sign * _NOWHERE * (1 - m[..., None]) for it, m, sign in zip(points, masses, (1, -1), strict=True))
        squares = _squared_gaps(a, b)
        a_shared, a_in_b = _shares(*squares.min(2), patches[0], patches[1], b.shape[1])
        b_shared, b_in_a = _shares(*squares.min(1), patches[1], patches[0], a.shape[1])
        return cls((a, b), (a_shared, b_shared), (a_in_b + b_in_a.mT) / 2)

    def of_patches(self, masses: list[Tensor]) -> Targets:
        """masses: (B, S) of each side's superpoints."""
        overlaps = self.overlaps * masses[0][:, :, None] * masses[1][:, None]
        return Targets(overlaps * (overlaps >= POSITIVE_OVERLAP), overlaps == 0)


def point_targets(source: Tensor, target: Tensor) -> Targets:
    """From points (B, ..., M, 3) and (B, ..., N, 3) in one frame, in voxels."""
    squares = _squared_gaps(source, target)
    weights = squares.clamp(0, _FAR**2).div_(-2 * _SPREAD**2).exp_()
    return Targets(weights.mul_(squares < _NEAR**2), squares > _FAR**2)


def _squared_gaps(a: Tensor, b: Tensor) -> Tensor:
    """In one product, which passes over the result only once."""
    lengths, ones = (
        [it.square().sum(-1, keepdim=True) for it in (a, b)],
        [torch.ones_like(it[..., :1]) for it in (a, b)],
    )
    return torch.cat([-2 * a, lengths[0], ones[0]], -1) @ torch.cat([b, ones[1], lengths[1]], -1).mT


def _shares(squares: Tensor, partner: Tensor, own: Tensor, other: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The points that have a match, and the share (B, S, S) of each own patch whose matches are in each other one."""
    shared = squares < _NEAR**2
    partners = squares.new_zeros(*own.shape[:2], count)
    partners.scatter_add_(2, gather(partner, own, True), gather(shared, own, True) / own.shape[2])
    return shared, partners @ squares.new_zeros(*other.shape[:2], count).scatter_(2, other, 1.0).mT
