"""Neighbour search: exact for a cloud's own structure, and by table look-up for many poses at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from pykdtree.kdtree import KDTree
from torch import Tensor

_DISTANCES_AT_ONCE = 1 << 26
# Cells that share a slot are at least some hundred steps apart.
_STRIDES = (1, 7919, 611_953)


def nearest(queries: Tensor, points: Tensor, k: int, reach: float | None = None) -> tuple[Tensor, Tensor]:
    """Distances and indices (Q, k) of each query's k nearest points, or of all if there are fewer.

    With a `reach`, the search may give up beyond it: the distance is then larger, and the index invalid.
    """
    k = min(k, len(points))
    if points.device.type != "cpu":
        return nearest_exhaustive(queries, points, k)
    tree = KDTree(points.contiguous().numpy())
    distances, indices = tree.query(queries.contiguous().numpy(), k=k, distance_upper_bound=reach)
    return torch.from_numpy(distances).view(-1, k), torch.from_numpy(indices.astype(np.int64)).view(-1, k)


def nearest_exhaustive(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`nearest` by comparing every pair, which on a GPU beats any tree."""
    chunks = queries.split(max(1, _DISTANCES_AT_ONCE // len(points)))
    indices = torch.cat([torch.cdist(chunk, points).topk(k, largest=False).indices for chunk in chunks])
    return (points[indices] - queries[:, None]).norm(dim=-1), indices


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]`, several times faster on a CPU."""
    return values.index_select(0, indices.flatten()).view(*indices.shape, *values.shape[1:])


@dataclass(frozen=True)
class NearestField:
    """A hashed grid that holds, for each cell on or beside a surface, the point nearest its centre.

    A look-up far from the surface returns an arbitrary point, so callers check the distance.
    """

    table: Tensor
    cell: float

    @classmethod
    def build(cls, points: Tensor, cell: float) -> NearestField:
        """points: (N, 3), about one to a cell."""
        slots = 1 << (24 * len(points)).bit_length()
        scaled = points.T / cell
        cells = scaled.floor()
        steps = torch.arange(-1, 2, device=points.device)[:, None]
        x, y, z = ((scaled - cells - 0.5)[:, None] - steps).square().mul(64).int()
        a, b, c = (steps * stride for stride in _STRIDES)
        slot = (_hash(cells) + (a[:, None, None] + b[:, None] + c)) & (slots - 1)
        # Distance in the high bits and the index in the low ones, so that one minimum finds both.
        index = torch.arange(len(points), dtype=torch.int32, device=points.device)
        entries = ((x[:, None, None] + y[:, None] + z) << 20) + index
        table = entries.new_full((slots,), 1 << 30).scatter_reduce_(0, slot.flatten(), entries.flatten(), "amin")
        return cls(table & ((1 << 20) - 1), cell)

    def lookup(self, positions: Tensor) -> Tensor:
        """The index (...) of a point near each of the positions (3, ...)."""
        return gather(self.table, _hash((positions / self.cell).floor_()) & (len(self.table) - 1))


def _hash(cells: Tensor) -> Tensor:
    x, y, z = cells.int()
    return x.add(y, alpha=_STRIDES[1]).add_(z, alpha=_STRIDES[2])
