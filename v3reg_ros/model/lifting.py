"""Image tokens lifted onto points (eq. 3 to 5)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from v3reg_ros.geometry.padding import constant
from v3reg_ros.geometry.projection import Projector


@dataclass(frozen=True)
class Lifting:
    """Each point as a weighted sum of rows of a table that holds the invalid token, then every view's tokens.

    The sum commutes with a linear layer, which can therefore run on the few tokens and not on the many points.
    rows, weights: (N, T) the mean of eq. 5 over the views that see a point; the invalid token where none does.
    view: (N,) the view that sees it nearest its centre, or -1. position: (N, 2) there, in patches.
    """

    rows: Tensor
    weights: Tensor
    view: Tensor
    position: Tensor

    @classmethod
    def build(cls, points: Tensor, grids: Sequence[Sequence[int]], projectors: Sequence[Projector]) -> Lifting:
        """points: (N, 3). grids: each view's count of token rows and columns."""
        position = points.new_zeros(len(points), 2)
        view = torch.full_like(points[:, 0], -1, dtype=torch.long)
        if not projectors:
            return cls(torch.zeros_like(view)[:, None], points.new_ones(len(points), 1), view, position)
        best = torch.zeros_like(points[:, 0])
        rows, weights, start = [], [], 1
        for index, ((height, width), projector) in enumerate(zip(grids, projectors, strict=True)):
            coordinates, _, centrality = projector.project(points)
            visible, better = centrality > 0, centrality > best
            patches = (coordinates + 1) / 2 * constant((width, height), points) - 0.5
            corners, shares = _bilinear(patches, height, width)
            rows.append((start + corners) * visible[:, None])
            weights.append(shares * visible[:, None])
            start += height * width
            view, best = torch.where(better, index, view), torch.maximum(centrality, best)
            position = torch.where(better[:, None], patches, position)
        shares = torch.cat(weights, dim=1) + (view < 0)[:, None]
        return cls(torch.cat(rows, dim=1), shares / shares.sum(1, keepdim=True), view, position)

    def sample(self, table: Tensor) -> Tensor:
        """(N, C) from a table (1 + tokens, C)."""
        # With hundreds of channels, a weighted bag of rows is several times faster than grid_sample.
        weights = self.weights.to(table.dtype)
        return torch.nn.functional.embedding_bag(self.rows, table, per_sample_weights=weights, mode="sum")

    def unit(self, tokens: Tensor) -> tuple[Lifting, Tensor]:
        """The lifting that gives unit vectors from these tokens (tokens, C), and those vectors: 0 where unseen."""
        lifted = self.sample(torch.nn.functional.pad(tokens.detach(), (0, 0, 1, 0)))
        scale = torch.where(self.view < 0, 1, lifted.norm(dim=1).clamp_min(1e-6).reciprocal())[:, None]
        return replace(self, weights=self.weights * scale), lifted.mul_(scale)


def _bilinear(patches: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The four tokens (N, 4) round each of the patch coordinates (N, 2), and their weights (N, 4)."""
    x, y = patches.T.contiguous()
    left, top = x.floor(), y.floor()
    columns = torch.stack([left, left + 1]).clamp_(0, width - 1)
    rows = torch.stack([top, top + 1]).clamp_(0, height - 1)
    shares = torch.stack([top + 1 - y, y - top])[:, None] * torch.stack([left + 1 - x, x - left])
    return (rows[:, None] * width + columns).flatten(0, 1).T.long(), shares.flatten(0, 1).T
