"""How far a sensor saw in each direction: one model for depth images, scans and fused fragments."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import apply
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.padding import count_of, live, masked
from v3reg_ros.graphs import graphed

_POINTS_PER_CELL = 2.5
_FINEST_CELL = math.radians(0.25)
_BORDER = 4  # cells, both sides together
_MOST_BORDER_CELLS = int(_BORDER * (2 * math.pi + 2) / _FINEST_CELL) + 2 * _BORDER**2


@dataclass(frozen=True)
class RangeMap:
    """The nearest range in each cell of a grid of azimuth about y and sine of elevation.

    ranges: metres, row by row; infinite where nothing was seen, as on the whole border.
    corner: (2,) the azimuth and elevation of the first cell. last: (2,) the last column and row. cell: () its size.
    """

    ranges: Tensor
    corner: Tensor
    last: Tensor
    cell: Tensor

    @classmethod
    @graphed
    def build(cls, points: Tensor, T_sensor_points: Tensor | None = None) -> RangeMap:
        """points: (N, 3), about the sensor unless it has a pose (4, 4)."""
        rows = live(points)
        points = masked(points, rows, points[:1])
        angles, distance = _spherical((points if T_sensor_points is None else apply(T_sensor_points, points)).T)
        low, high = angles.amin(1), angles.amax(1)
        cell = ((high - low).prod() * _POINTS_PER_CELL / count_of(rows, len(points))).sqrt().clamp_min(_FINEST_CELL)
        last = ((high - low) / cell).floor() + (_BORDER - 1)
        length = (last + 1).prod() if rows is None else len(points) / _POINTS_PER_CELL + _MOST_BORDER_CELLS
        grid = cls(distance.new_full((int(length),), torch.inf), low - 1.5 * cell, last, cell)
        grid.ranges.scatter_reduce_(0, grid._cells(angles).long(), masked(distance, rows, torch.inf), "amin")
        return grid

    def eroded(self) -> RangeMap:
        """Each seen cell takes its nearest neighbour's range, so that edges do not count as empty space."""
        ranges, row = self.ranges, self.last[0].int() + 1
        across = torch.minimum(ranges, torch.minimum(ranges.roll(1), ranges.roll(-1)))
        cells = torch.arange(len(ranges), dtype=torch.int32, device=ranges.device)
        above, below = gather(across, torch.stack([cells - row, cells + row]).clamp_(0, len(ranges) - 1))
        closest = torch.minimum(across, torch.minimum(above, below))
        return replace(self, ranges=torch.where(ranges == torch.inf, ranges, closest))

    def lookup(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The range of each of the positions (3, ...), and the range that was seen in its direction."""
        angles, distance = _spherical(positions)
        return distance, gather(self.ranges, self._cells(angles.view(2, -1))).view_as(distance)

    def _cells(self, angles: Tensor) -> Tensor:
        column, row = (angles - self.corner[:, None]).div_(self.cell).clamp_max_(self.last[:, None]).relu_().floor_()
        return column.addcmul_(row, self.last[0] + 1).int()


def _spherical(positions: Tensor) -> tuple[Tensor, Tensor]:
    """Azimuth and sine of elevation (2, ...), and range (...)."""
    x, y, z = positions.contiguous()
    distance = (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_().clamp_min_(1e-6)
    angles = x.new_empty(2, *x.shape)
    torch.atan2(x, z, out=angles[0])
    torch.div(y, distance, out=angles[1])
    return angles, distance
