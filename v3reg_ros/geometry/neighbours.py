"""Neighbour search: exact for a cloud's own structure, and by table look-up for many poses at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from pykdtree.kdtree import KDTree
from torch import Tensor

from v3reg_ros.geometry.padding import constant
from v3reg_ros.graphs import is_padded

_DISTANCES_AT_ONCE = 1 << 24
# Cells that share a slot are at least some hundred steps apart.
_STRIDES = (1, 7919, 611_953)
_STEPS = (-1, 0, 1)
_AROUND = tuple(tuple(tuple((x + y * _STRIDES[1] + z * _STRIDES[2],) for z in _STEPS) for y in _STEPS) for x in _STEPS)


def nearest(queries: Tensor, points: Tensor, k: int, reach: float | None = None) -> tuple[Tensor, Tensor]:
    """Distances and indices (Q, k) of each query's k nearest points, or of all if there are fewer.

    With a `reach`, the search may give up beyond it: the distance is then larger, and the index invalid.
    """
    k = min(k, len(points))
    if is_padded() or not points.is_cpu:
        return nearest_exhaustive(queries, points, k)
    tree = KDTree(points.contiguous().numpy())
    distances, indices = tree.query(queries.contiguous().numpy(), k=k, distance_upper_bound=reach)
    return torch.from_numpy(distances).view(-1, k), torch.from_numpy(indices.astype(np.int64)).view(-1, k)


def nearest_exhaustive(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`nearest` by comparing every pair, which on a GPU beats any tree."""
    squares = points.square().sum(1)

    def search(chunk: Tensor) -> Tensor:
        # A query's own square is the same for all points, so it does not change their order.
        gaps = torch.addmm(squares, chunk, points.T, alpha=-2)
        return gaps.argmin(1, keepdim=True) if k == 1 else gaps.topk(k, largest=False).indices

    indices = torch.cat([search(chunk) for chunk in queries.split(max(1, _DISTANCES_AT_ONCE // len(points)))])
    return (points[indices] - queries[:, None]).norm(dim=-1), indices


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]`, several times faster on a CPU."""
    return values.index_select(0, indices.flatten()).view(indices.shape + values.shape[1:])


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
        x, y, z = ((scaled - cells - 0.5)[:, None] - constant(_STEPS, points)[:, None]).square().mul(64).int()
        slot = (_hash(cells) + constant(_AROUND, x)) & (slots - 1)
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
