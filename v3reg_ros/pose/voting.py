"""Poses from single matches: once the rotation is known, each match votes for a translation."""

import torch
from torch import Tensor

from v3reg_ros.geometry.channels import columns, turn
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.se3 import compose
from v3reg_ros.geometry.sorting import unique
from v3reg_ros.geometry.voxels import voxel_keys

_FACING = 0.85  # cosine


def vote(R: Tensor, source: Tensor, target: Tensor, weights: Tensor, axes: Tensor, cell: float, count: int) -> Tensor:
    """The `count` poses (H, 4, 4) with most votes, over up to 32 rotations R (K, 3, 3).

    source, target: (M, 6) matched points with normals. weights: (M,). axes: (3, 3) the target's main directions.
    """
    facing = R.flatten(1) @ (target[:, 3:].T.contiguous()[:, None] * source[:, 3:].T.contiguous()).flatten(0, 1)
    rotation, match = (facing > _FACING).nonzero().unbind(1)
    shifts = target[:, :3].T.contiguous()[:, None] - turn(R, source[:, :3].T)
    shifts = columns(shifts.flatten(1), rotation * len(source) + match)
    sides = columns((axes.T @ target[:, 3:].T).square_(), match)
    ballots = torch.cat([sides, shifts]).mul_(gather(weights, match))
    # Two grids, half a cell apart, so that no peak is split by a cell's edge.
    keys = voxel_keys(torch.cat([shifts, shifts + cell / 2], dim=1).T, cell) * 64 + torch.cat(
        [2 * rotation, 2 * rotation + 1]
    )
    keys, box = unique(keys)
    sums = ballots.new_zeros(6, len(keys)).index_add_(1, box, ballots.repeat(1, 2))
    # Votes from surfaces that face different ways fix a translation; any number from one plane do not.
    best = sums[:3].sqrt().sum(0).topk(min(count, len(keys))).indices
    return compose(R[keys[best] % 64 // 2], (sums[3:, best] / sums[:3, best].sum(0)).T)
