"""Poses from single matches: once the rotation is known, each match votes for a translation."""

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import compose
from v3reg_ros.geometry.channels import columns, turn
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.padding import indices_of, masked
from v3reg_ros.geometry.sorting import unique
from v3reg_ros.geometry.voxels import voxel_keys

_FACING = 0.85  # cosine
# A match faces its partner under four of the 24 quarter turns if it lies along an axis, and under two on average.
_MOST_VOTES = 5


def vote(R: Tensor, source: Tensor, target: Tensor, weights: Tensor, axes: Tensor, cell: float, count: int) -> Tensor:
    """The `count` poses (H, 4, 4) with most votes, over up to 32 rotations R (K, 3, 3). Padding holds NaN.

    source, target: (M, 6) matched points with normals. weights: (M,). axes: (3, 3) the target's main directions.
    """
    facing = R.flatten(1) @ (target[:, 3:].T.contiguous()[:, None] * source[:, 3:].T.contiguous()).flatten(0, 1)
    entry, rows = indices_of((facing > _FACING).view(-1), min(len(R), _MOST_VOTES) * len(source))
    rotation, match = entry // len(source), entry % len(source)
    shifts = columns((target[:, :3].T.contiguous()[:, None] - turn(R, source[:, :3].T)).flatten(1), entry)
    sides = columns((axes.T @ target[:, 3:].T).square_(), match)
    ballots = torch.cat([sides, shifts]).mul_(masked(gather(weights, match), rows, 0))
    # Two grids, half a cell apart, so that no peak is split by a cell's edge.
    keys = voxel_keys(torch.cat([shifts, shifts + cell / 2], dim=1).T, cell) * 64 + torch.cat(
        [2 * rotation, 2 * rotation + 1]
    )
    keys, box = unique(keys, None if rows is None else rows.repeat(2))
    sums = ballots.new_zeros(6, len(keys)).index_add_(1, box, ballots.repeat(1, 2))
    # Votes from surfaces that face different ways fix a translation; any number from one plane do not.
    best = sums[:3].sqrt().sum(0).topk(min(count, len(keys))).indices
    return compose(R[(keys[best] % 64 // 2).clamp_max_(len(R) - 1)], (sums[3:, best] / sums[:3, best].sum(0)).T)
