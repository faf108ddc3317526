"""How alike the network finds each place of one frame and each of the other.

Its best matches crowd into a few patches. This covers both frames evenly, so the right pose has a say wherever it lies.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.padding import count_of, live, masked, trim
from v3reg_ros.geometry.sorting import largest
from v3reg_ros.geometry.voxels import downsample
from v3reg_ros.graphs import graphed

# In voxels, up to this many points. That leaves a few hundred places, and each can be compared with each.
_SPACING, _POINTS = 2.5, 2600
_USUAL_PLACES = 0.4  # for each of those points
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
        found = cls._untrimmed(oriented, matched, voxel)
        places = trim(found.oriented, _USUAL_PLACES * min(len(matched), 1.5 * _POINTS))
        return cls(found.centres[: len(places)], places, found.of_point.clamp_max(len(places)))

    @classmethod
    @graphed
    def _untrimmed(cls, oriented: Tensor, matched: Tensor, voxel: float) -> Places:
        points, count = gather(oriented[:, :3], matched), len(matched)
        crowding = torch.as_tensor(count_of(live(points), count) / _POINTS, device=points.device).clamp_min(1)
        means, place = downsample(points, _SPACING * voxel * crowding.sqrt())
        # The mean of a place with a corner in it lies off the surface, so its nearest point stands for it.
        gaps = (points - gather(means, place)).square().sum(1).mul(1000 / voxel**2).long()
        entries = gaps * count + torch.arange(count, device=gaps.device)
        centres = entries.new_full((len(means),), count - 1)
        centres = matched[centres.scatter_reduce_(0, place, entries, "amin", include_self=False) % count]
        of_point = place.new_full((len(oriented),), len(means)).index_copy_(0, matched, place)
        return cls(centres, gather(oriented, centres), of_point)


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
        rows, columns = live(source.oriented), live(target.oriented)
        scores = masked(masked(odds(source.centres, target.centres), rows, -torch.inf).T, columns, -torch.inf).T
        scores = (scores - scores.amax()).div_(_SOFTNESS).clamp_min_(-60)
        kernel = scores.exp()
        for axis, others in ((1, columns), (0, rows)):
            scores.sub_(kernel.sum(axis, keepdim=True).div_(count_of(others, kernel.shape[axis])).log_(), alpha=0.5)
        return cls(source, target, torch.nn.functional.pad(scores, (0, 1, 0, 1)), odds)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """(n,) for indices (n,) of the source's and the target's points."""
        row, column = gather(self.source.of_point, first), gather(self.target.of_point, second)
        return gather(self.table.view(-1), column.add_(row, alpha=self.table.shape[1]))

    def lookalikes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Many loose matches: source and target points with normals (n, 6), and weights (n,) of about 1."""
        best = largest(self.table[:-1, :-1], min(_LOOKALIKES, len(self.target.centres)))
        first = self.source.oriented.repeat_interleave(best.shape[1], dim=0)
        weights = self.table.gather(1, best).flatten().exp()
        mean = weights.sum() / count_of(live(first), len(first))
        return first, gather(self.target.oriented, best.flatten()), weights / mean
