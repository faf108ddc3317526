"""Fixed shapes for data of any size, which CUDA graphs need. Unless graphs are running, nothing is padded.

A padded cloud ends in at least one row that lies `FAR` away and has no normal, so it is nobody's neighbour.
Whatever sums over all rows must leave the padding out, by its `Live` mask.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from v3reg_ros.graphs import is_padded

FAR = 1e6  # metres
_ALIGNMENT = 64

# (N,) bool, the rows that are not padding. None where nothing is padded, which spares a CPU the masking.
Live = Tensor | None


def live(points: Tensor) -> Live:
    """Of points (N, 3), or points with normals (N, 6)."""
    return points[:, 0] < FAR / 2 if is_padded() else None


def masked(values: Tensor, rows: Live, fill: Tensor | float) -> Tensor:
    """Values (N, ...) with `fill` in the rows that are padding."""
    if rows is None:
        return values
    fill = fill if isinstance(fill, Tensor) else constant(fill, values)
    return torch.where(rows.view(-1, *[1] * (values.ndim - 1)), values, fill)


def count_of(rows: Live, length: int) -> Tensor | int:
    return length if rows is None else rows.sum()


def size_of(points: Tensor) -> int:
    """How many points are not padding. It waits for the device, so it belongs between stages."""
    return int(count_of(live(points), len(points)))


def capacity(size: int, usual: float) -> int:
    """The length for `size` rows: the same for all sizes below the usual one, so that one graph serves them."""
    if not is_padded():
        return size
    length = -(-int(usual + 1) // _ALIGNMENT) * _ALIGNMENT
    return length << (size // length).bit_length()


def pad(points: Tensor, usual: float) -> Tensor:
    spare = capacity(len(points), usual) - len(points)
    return torch.nn.functional.pad(points, (0, 0, 0, spare), value=FAR) if spare else points


def trim(points: Tensor, usual: float) -> Tensor:
    """Padded points, cut to their `capacity`. It waits for the device."""
    return points[: capacity(size_of(points), usual)]


def within(indices: Tensor, trimmed: Tensor) -> Tensor:
    """Indices from before a `trim`, with those of the padding kept in range."""
    return indices.clamp_max(len(trimmed) - 1) if is_padded() else indices


def indices_of(mask: Tensor, most: int | None = None) -> tuple[Tensor, Live]:
    """Where a mask (N,) is true, in order. Padded, there are `most`, and the spare ones are the last index."""
    if not is_padded():
        return mask.nonzero()[:, 0], None
    indices = torch.searchsorted(mask.cumsum(0), torch.arange(1, (most or len(mask)) + 1, device=mask.device))
    return indices.clamp_max(len(mask) - 1), indices < len(mask)


def candidates(mask: Tensor) -> Tensor:
    """Flat indices that cover a mask's true entries: only those on a CPU, to save work, and padded all."""
    return torch.arange(mask.numel(), device=mask.device) if is_padded() else mask.view(-1).nonzero()[:, 0]


def sum_by_row(values: Tensor, row: Tensor, rows: int) -> Tensor:
    """(C, rows) from values (C, n) at the `candidates` of a mask (rows, columns), given the row (n,) of each."""
    if is_padded():
        return values.view(len(values), rows, -1).sum(-1)
    ends = torch.searchsorted(row, torch.arange(rows + 1, device=row.device))
    return torch.segment_reduce(values, "sum", offsets=ends.repeat(len(values), 1), axis=1)


def strided(values: Tensor, size: float, most: int) -> Tensor:
    """Up to `most` of the first `size` values (N, C), evenly spaced. Padded, the rest are the last value."""
    if not is_padded():
        return values[:: int(size) // most + 1]
    indices = torch.arange(most, device=values.device) * (size // most + 1)
    return values[indices.long().clamp_max_(len(values) - 1)]


def spread(size: float, count: int, device: torch.device) -> Tensor:
    """`count` indices, spread evenly over `size` rows."""
    return (torch.arange(0.5, count, device=device) * (size / count)).long()


def larger(a: float, b: float) -> float:
    """`max`, also within a graph, where floats are tensors."""
    return torch.maximum(a, b) if isinstance(a, Tensor) else max(a, b)  # type: ignore[arg-type, return-value]


def constant(values: Any, like: Tensor) -> Tensor:
    """`like.new_tensor` of a number or nested tuples, made once: a graph cannot upload. It must not be changed."""
    return _constant(values, like.dtype, like.device)


@cache
def _constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)
