"""Image tokens lifted onto points (eq. 3 to 5)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.geometry.projection import Projector, bilinear_weights, projected
from v3reg_ros.model.layers import interpolate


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
    def build(
        cls, points: np.ndarray, grids: Sequence[Sequence[int]], projectors: Sequence[Projector], split: int = 1
    ) -> Lifting:
        """points: (N, 3). grids: each view's count of token rows and columns.

        split: each token has so many parts a side, which follow each other in the table.
        """
        count, start = len(points), 1
        rows, weights = (np.zeros((count, max(1, 4 * len(grids))), kind) for kind in (np.int64, np.float32))
        view, position, (best, seen) = (
            np.full(count, -1),
            np.zeros((2, count), np.float32),
            np.zeros((2, count), np.float32),
        )
        for index, ((height, width), projector) in enumerate(zip(grids, projectors, strict=True)):
            x, y, _, centrality = projected(projector, points)
            visible, better = centrality > 0, centrality > best
            corners, shares = bilinear_weights(x, y, split * height, split * width)
            corners = (
                np.arange(height * width * split**2).reshape(height, width, split, split).swapaxes(1, 2).take(corners)
            )
            columns = slice(4 * index, 4 * index + 4)
            rows[:, columns], weights[:, columns] = (start + corners) * visible[:, None], shares * visible[:, None]
            view, best, seen = np.where(better, index, view), np.maximum(centrality, best), seen + visible
            position = np.where(better, [(x + 1) * (width / 2) - 0.5, (y + 1) * (height / 2) - 0.5], position)
            start += height * width * split**2
        weights[:, 0] += seen == 0
        return cls(*map(torch.from_numpy, (rows, weights / np.maximum(seen, 1)[:, None], view, position.T)))

    def sample(self, table: Tensor) -> Tensor:
        """(N, C) from a table (1 + tokens, C)."""
        return interpolate(table, self.rows, self.weights)

    def unit(self, tokens: Tensor) -> Lifting:
        """The lifting that gives unit vectors from these tokens (1 + tokens, C), wherever a view sees the point."""
        scale = torch.where(self.view < 0, 1, self.sample(tokens.detach()).norm(dim=1).clamp_min(1e-6).reciprocal())
        return replace(self, weights=self.weights * scale[:, None])
