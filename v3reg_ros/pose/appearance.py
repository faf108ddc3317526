"""What the backbone's tokens say about which places of two frames are the same."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.geometry.voxels import downsample

# In voxels. That is about what one token covers, and leaves few enough places to compare each with each.
_SPACING = 2.5
_WIDTH = 96
_SOFTNESS = 0.1
_LOOKALIKES = 10


@dataclass(frozen=True)
class Places:
    """tokens: (G, C) the unit appearance of each place that a camera sees. centres: (G, 6) with normals.
    of_point: (N,) the place of each of the surface's points, or G where no camera sees it.
    """

    tokens: Tensor
    centres: Tensor
    of_point: Tensor

    @classmethod
    def build(cls, surface: Surface, points: Tensor, tokens: Tensor) -> Places | None:
        """points: (n,) indices in the surface. tokens: (n, C) theirs, zero where unseen. None if all are."""
        seen = tokens[:, 0].nonzero()[:, 0]
        if not len(seen):
            return None
        points = gather(points, seen)
        positions = gather(surface.points, points)
        means, place = downsample(positions, _SPACING * surface.voxel)
        # The mean of a place with a corner in it lies off the surface, so its nearest point stands for it.
        gaps = (positions - gather(means, place)).square().sum(1).mul(1000 / surface.voxel**2).long()
        entries = gaps * len(seen) + torch.arange(len(seen), device=seen.device)
        central = entries.new_zeros(len(means)).scatter_reduce_(0, place, entries, "amin", include_self=False)
        central = central % len(seen)
        narrow = gather(tokens, seen[central]) @ _projection(tokens.shape[1], tokens.device)
        return cls(
            torch.nn.functional.normalize(narrow, dim=1),
            torch.cat([surface.points[points[central]], surface.normals[points[central]]], dim=1),
            place.new_full((len(surface.points),), len(means)).index_copy_(0, points, place),
        )


@dataclass(frozen=True)
class Likeness:
    """How much more alike two places look than either does to the other frame at large.

    One stretch of a white wall is like any other, and says nothing. table: (G + 1, G' + 1), 0 for the unseen.
    """

    source: Places
    target: Places
    table: Tensor

    @classmethod
    def of(cls, source: Places, target: Places) -> Likeness:
        cosines = source.tokens @ target.tokens.T
        kernel = (cosines / _SOFTNESS).exp_()
        rows, columns = (kernel.mean(axis, keepdim=True).log_().mul_(_SOFTNESS / 2) for axis in (1, 0))
        return cls(source, target, torch.nn.functional.pad(cosines.sub_(rows).sub_(columns), (0, 1, 0, 1)))

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """(n,) for indices (n,) of the source's and the target's points."""
        row, column = gather(self.source.of_point, first), gather(self.target.of_point, second)
        return gather(self.table.view(-1), column.add_(row, alpha=self.table.shape[1]))

    def lookalikes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Many loose matches: source and target points with normals (n, 6), and weights (n,) of about 1."""
        scores, best = self.table[:-1, :-1].topk(min(_LOOKALIKES, len(self.target.centres)), sorted=False)
        weights = scores.flatten().div_(_SOFTNESS).exp_()
        first = self.source.centres.repeat_interleave(best.shape[1], dim=0)
        return first, gather(self.target.centres, best.flatten()), weights / weights.mean()


@cache
def _projection(width: int, device: torch.device) -> Tensor:
    """A fixed rotation onto fewer channels, which keeps cosines on average."""
    random = torch.randn(width, min(width, _WIDTH), generator=torch.Generator().manual_seed(0), device="cpu")
    return torch.linalg.qr(random).Q.to(device)
