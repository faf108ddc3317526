"""How alike the network finds each place of one frame and each of the other.

Its best matches crowd into a few patches. This covers both frames evenly, so the right pose has a say wherever it lies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.sorting import largest
from v3reg_ros.geometry.voxels import downsample

# In voxels, up to this many points. That leaves a few hundred places, and each can be compared with each.
_SPACING, _POINTS = 2.5, 2600
_SOFTNESS = 3.0  # log odds
_LOOKALIKES = 14

# The network's log odds (..., M, N) that the source's points (..., M) match the target's (..., N).
Odds = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Places:
    """centres: (G,) the surface's point that stands for each place. oriented: (G, 6) those with their normals.
    of_point: (N,) the place of each of the surface's points, or G for one that is not matched.
    """

    centres: Tensor
    oriented: Tensor
    of_point: Tensor

    @classmethod
    def build(cls, oriented: Tensor, matched: Tensor, voxel: float) -> Places:
        """oriented: (N, 6) a surface's points. matched: (n,) the indices of those that the network runs on."""
        points, count = gather(oriented[:, :3], matched), len(matched)
        means, place = downsample(points, _SPACING * voxel * math.sqrt(max(1, count / _POINTS)))
        # The mean of a place with a corner in it lies off the surface, so its nearest point stands for it.
        gaps = (points - gather(means, place)).square().sum(1).mul(1000 / voxel**2).long()
        entries = gaps * count + torch.arange(count, device=gaps.device)
        centres = entries.new_zeros(len(means)).scatter_reduce_(0, place, entries, "amin", include_self=False) % count
        of_point = place.new_full((len(oriented),), len(means)).index_copy_(0, matched, place)
        return cls(matched[centres], gather(oriented, matched[centres]), of_point)


@dataclass(frozen=True)
class Likeness:
    """table: (G + 1, G' + 1) how much more alike two places are than either is to the other frame at large.

    One stretch of a white wall is like any other, and says nothing.
    """

    source: Places
    target: Places
    table: Tensor
    odds: Odds

    @classmethod
    def of(cls, source: Places, target: Places, odds: Odds) -> Likeness:
        scores = odds(source.centres, target.centres)
        scores = (scores - scores.amax()).div_(_SOFTNESS).clamp_min_(-60)
        kernel = scores.exp()
        rows, columns = (kernel.mean(axis, keepdim=True).log_().div_(2) for axis in (1, 0))
        return cls(source, target, torch.nn.functional.pad(scores.sub_(rows).sub_(columns), (0, 1, 0, 1)), odds)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """(n,) for indices (n,) of the source's and the target's points."""
        row, column = gather(self.source.of_point, first), gather(self.target.of_point, second)
        return gather(self.table.view(-1), column.add_(row, alpha=self.table.shape[1]))

    def lookalikes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Many loose matches: source and target points with normals (n, 6), and weights (n,) of about 1."""
        best = largest(self.table[:-1, :-1], min(_LOOKALIKES, len(self.target.centres)))
        first = self.source.oriented.repeat_interleave(best.shape[1], dim=0)
        weights = self.table.gather(1, best).flatten().exp()
        return first, gather(self.target.oriented, best.flatten()), weights / weights.mean()
