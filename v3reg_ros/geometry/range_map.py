"""How far a sensor saw in each direction: one model for depth images, scans and fused fragments."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather

_POINTS_PER_CELL = 2.5
_FINEST_CELL = math.radians(0.25)


@dataclass(frozen=True)
class RangeMap:
    """The nearest range in each cell of a grid of azimuth about y and sine of elevation.

    ranges: (rows, columns) metres; infinite where nothing was seen, as on the whole border.
    corner: the azimuth and elevation of cell (0, 0).
    """

    ranges: Tensor
    corner: tuple[float, float]
    cell: float

    @classmethod
    def build(cls, points: Tensor) -> RangeMap:
        """points: (3, N), about the sensor."""
        azimuth, elevation, distance = _spherical(points)
        left, right, top, bottom = torch.stack([*azimuth.aminmax(), *elevation.aminmax()]).tolist()
        cell = max(_FINEST_CELL, math.sqrt((right - left) * (bottom - top) * _POINTS_PER_CELL / len(distance)))
        ranges = distance.new_full((int((bottom - top) / cell) + 4, int((right - left) / cell) + 4), torch.inf)
        grid = cls(ranges, (left - 1.5 * cell, top - 1.5 * cell), cell)
        ranges.view(-1).scatter_reduce_(0, grid._cells(azimuth, elevation).long(), distance, "amin")
        return grid

    def eroded(self) -> RangeMap:
        """Each seen cell takes its nearest neighbour's range, so that edges do not count as empty space."""
        closest = -torch.nn.functional.max_pool2d(-self.ranges[None], 3, stride=1, padding=1)[0]
        return RangeMap(torch.where(self.ranges.isinf(), self.ranges, closest), self.corner, self.cell)

    def lookup(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The range of each of the positions (3, ...), and the range that was seen in its direction."""
        azimuth, elevation, distance = _spherical(positions)
        return distance, gather(self.ranges.view(-1), self._cells(azimuth, elevation))

    def _cells(self, azimuth: Tensor, elevation: Tensor) -> Tensor:
        rows, columns = self.ranges.shape
        column = (azimuth - self.corner[0]).div_(self.cell).clamp_(0, columns - 1).int()
        row = (elevation - self.corner[1]).div_(self.cell).clamp_(0, rows - 1).int()
        return column.add_(row, alpha=columns)


def _spherical(positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x, y, z = positions.contiguous()
    distance = (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_().clamp_min_(1e-6)
    return torch.atan2(x, z), y / distance, distance
