"""A frame's tokens as one vector, by which to find frames of the same place."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

WIDTH = 1024


def pooled(tokens: Sequence[Tensor]) -> np.ndarray:
    """A unit vector (WIDTH,) from each view's tokens (rows, columns, C); 0 with no view.

    Along each of many fixed directions, it holds the tokens' generalised mean (Radenović et al. 2019), which a few
    of them decide. So one object that two frames share shows in it, where the plain mean holds mostly wall and floor.
    """
    if not tokens:
        return np.zeros(WIDTH, np.float32)
    table = torch.cat([grid.flatten(0, 1) for grid in tokens])
    means = (table @ _directions(table.shape[1]).to(table.device)).relu_().square_().square_().mean(0) ** 0.25
    return nn.functional.normalize(means - means.mean(), dim=0).cpu().numpy()


@cache
def _directions(channels: int) -> Tensor:
    directions = np.random.default_rng(0).standard_normal((channels, WIDTH), np.float32)
    return torch.from_numpy(directions / np.linalg.norm(directions, axis=0))
