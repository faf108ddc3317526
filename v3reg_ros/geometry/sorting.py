"""Sorting primitives. On a CPU they are NumPy's, which are vectorised and several times faster than PyTorch's."""

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.geometry.padding import Live, masked
from v3reg_ros.graphs import is_padded

NO_KEY = torch.iinfo(torch.int64).max


def unique(keys: Tensor, rows: Live = None) -> tuple[Tensor, Tensor]:
    """The distinct keys (M,) in order, and the index (N,) of each of the keys (N,) among them.

    Padded, M is N and the spare keys are `NO_KEY`. Rows of padding get one each, so that sums over them do not queue.
    """
    if not (is_padded() or keys.is_cpu):
        return torch.unique(keys, return_inverse=True)
    if not is_padded():
        distinct, index = np.unique(keys.numpy(), return_inverse=True)
        return torch.from_numpy(distinct), torch.from_numpy(index)
    ordered, order = masked(keys, rows, NO_KEY).sort()
    ranks = (ordered.diff(prepend=ordered[:1]) != 0).cumsum(0)
    ranks = torch.where(ordered == NO_KEY, torch.arange(len(keys), device=keys.device), ranks)
    return torch.full_like(keys, NO_KEY).scatter_(0, ranks, ordered), torch.empty_like(keys).scatter_(0, order, ranks)


def live_keys(distinct: Tensor) -> Live:
    return distinct != NO_KEY if is_padded() else None


def largest(values: Tensor, count: int) -> Tensor:
    """The indices (..., count) of the largest values (..., N), in no order."""
    if is_padded() or not values.is_cpu:
        return values.topk(count, sorted=False).indices
    return torch.from_numpy(values.numpy().argpartition(-count)[..., -count:])
