"""Sorting primitives. On a CPU they are NumPy's, which are vectorised and several times faster than PyTorch's."""

import numpy as np
import torch
from torch import Tensor


def unique(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct keys (M,) in order, and the index (N,) of each of the keys (N,) among them."""
    if keys.device.type != "cpu":
        return torch.unique(keys, return_inverse=True)
    distinct, index = np.unique(keys.numpy(), return_inverse=True)
    return torch.from_numpy(distinct), torch.from_numpy(index)


def largest(values: Tensor, count: int) -> Tensor:
    """The indices (..., count) of the largest values (..., N), in no order."""
    if values.device.type != "cpu":
        return values.topk(count, sorted=False).indices
    return torch.from_numpy(values.numpy().argpartition(-count)[..., -count:])
