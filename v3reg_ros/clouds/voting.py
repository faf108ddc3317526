"""Every place in a map where a scan may lie, by Hough votes over all turns about the vertical and all shifts.

A cell of the scan votes for each shift that lays it on a cell of the map with the same label. Indoors a label is the
normal's direction. Outdoors it is the height above the ground, which takes the vertical shift out of the search.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.clouds.relief import Relief
from v3reg_ros.geometry.se3 import compose
from v3reg_ros.geometry.voxels import group
from v3reg_ros.geometry.working_frame import at_most
from v3reg_ros.runtime.kernels import Ints, kernel

_CELL, _RADIUS = 3.0, 66.0  # voxels
_MOST_CELLS = 8_000_000
_VOTERS = 250
_TURNS_INDOORS, _TURNS_OUTDOORS = 36, 90
_BANDS = np.array([1.3, 3.5, 6.0, 9.0, 14.0])  # voxels above the ground
_DIRECTIONS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)], np.float32)
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
# Each of a scan's three axes, either way round, as the vertical.
_TILTS = Rotation.from_rotvec(
    np.pi / 2 * np.array([[x, y, 0] for x, y in ((0, 0), (2, 0), (1, 0), (-1, 0), (0, 1), (0, -1))])
)
_CLOSE = 0.6  # the share of the most votes from which a peak is kept
_PEAKS_PER_TURN = 30


@dataclass(frozen=True, eq=False)
class Grid:
    """A map's occupied cells, as indices into a grid that has a scan's radius to spare on every side.

    cells: sorted by label, then by index. starts: (labels + 1,) where each label's begin.
    floor: the ground's z under each column of the grid, outdoors; NaN where unknown.
    """

    cell: float
    corner: np.ndarray
    shape: np.ndarray
    cells: np.ndarray
    starts: np.ndarray
    floor: np.ndarray | None

    @classmethod
    def build(cls, relief: Relief) -> Grid:
        points, flat = _flattened(relief), relief.ground is not None
        cell, spare = _CELL * relief.voxel, _RADIUS * relief.voxel * np.array([1, 1, not flat])
        while np.prod((np.ptp(points, axis=0) + 2 * spare) / cell + 1) > _MOST_CELLS:
            cell *= 1.1
        spare += 2 * cell * (spare > 0)
        corner = points.min(axis=0) - spare
        shape = ((np.ptp(points, axis=0) + 2 * spare) / cell + 1.5).astype(np.int64)

        def index(positions: np.ndarray) -> np.ndarray:
            return np.rint((positions - corner) / cell).astype(np.int64) @ _strides(shape)

        labels, floor = _labels(relief, np.eye(3)), None
        if flat:
            floor = np.full(shape.prod(), np.nan, np.float32)
            floor[keys := index(points)] = relief.ground
        else:
            # A wall near the border of two cells is in both.
            keys = np.stack([index(points + side * 0.3 * cell * relief.normals) for side in (-1, 1)])
        keys = np.sort(group((keys + labels * shape.prod())[..., labels >= 0].ravel())[0])
        starts = keys.searchsorted(np.arange(len(_DIRECTIONS) + 1) * shape.prod())
        return cls(cell, corner, shape, (keys % shape.prod()).astype(np.uint32), starts, floor)

    def vote(self, scan: Relief, viewpoint: np.ndarray, count: int, level: bool = False) -> np.ndarray:
        """Up to `count` rough poses T_map_scan (H, 4, 4), best first. level: the scan's z is known to be vertical."""
        centre = np.median(scan.points, axis=0)
        scan = scan.part(scan.within(centre, _RADIUS * scan.voxel))
        if not scan.standing.any():
            return np.zeros((0, 4, 4))
        voters, weights = _voters(scan, viewpoint, self.cell)
        flat = self.floor is not None
        turns = _TURNS_OUTDOORS if flat else _TURNS_INDOORS
        yaws = Rotation.from_rotvec(np.arange(turns)[:, None] * [0, 0, 2 * np.pi / turns]).as_matrix()
        rotations = (yaws @ _TILTS.as_matrix()[: 1 if flat else 2 if level else 6, None]).reshape(-1, 3, 3)
        centre = centre * [1, 1, not flat]
        offsets = np.rint((_flattened(voters) - centre) @ rotations.swapaxes(1, 2) / self.cell).astype(np.int64)
        shifts, found, most = offsets @ _strides(self.shape), [], 1
        for turn, R in enumerate(rotations):
            votes = _votes(self.cells, self.starts, shifts[turn], _labels(voters, R), weights, self.shape.prod())
            most = max(most, int(votes.max()))
            peaks = self._peaks(votes, int(_CLOSE * most))
            found.append(np.column_stack([votes[peaks], np.full(len(peaks), turn), peaks]))
        table = np.concatenate(found)
        table = table[np.argsort(-table[:, 0], kind="stable")[:count]]
        _, turn, peak = table[table[:, 0] > _CLOSE * most].T
        t = self.corner + self.cell * np.column_stack(np.unravel_index(peak, self.shape)) - rotations[turn] @ centre
        if self.floor is not None and len(t):
            rises = np.ma.masked_invalid(self.floor[peak[:, None] + shifts[turn]] - voters.ground)
            t[:, 2] = np.ma.median(rises, axis=1).filled(0)
        return compose(rotations[turn], t)

    def _peaks(self, votes: np.ndarray, least: int) -> np.ndarray:
        """The best cell of each of the best blocks of cells."""
        cells = np.flatnonzero(votes > least)
        cells = cells[np.argsort(-votes[cells], kind="stable")[: 30 * _PEAKS_PER_TURN]]
        blocks = np.column_stack(np.unravel_index(cells, self.shape)) // 3 @ _strides(self.shape)
        return cells[np.sort(np.unique(blocks, return_index=True)[1])[:_PEAKS_PER_TURN]]


def balanced(scan: Relief, count: int) -> Relief:
    """Some of a scan's points, with more of those whose label is rare: a large wall says little more than a small."""
    scan = scan.part(scan.standing)
    labels = _labels(scan, np.eye(3)).clip(0)
    draws = np.random.default_rng(0).exponential(np.sqrt(np.bincount(labels))[labels])
    return scan.part(np.sort(draws.argsort()[:count]))


def _voters(scan: Relief, viewpoint: np.ndarray, cell: float) -> tuple[Relief, np.ndarray]:
    """Points and their votes. Outdoors, free space votes against, or a thicket would fit every scan."""
    voters = balanced(scan.part(scan.standing).one_per_cell(2 / 3 * cell), _VOTERS)
    if scan.ground is None or voters.ground is None:
        return voters, np.ones(len(voters.points), np.int64)
    along = np.random.default_rng(0).random((len(voters.points), 1)) ** 0.5
    free = (viewpoint + along * (voters.points - viewpoint)).astype(np.float32)
    gaps = np.linalg.norm(free[:, None, :2] - at_most(3000, scan.points[scan.standing])[:, :2], axis=2).min(axis=1)
    clear = gaps > cell
    rows = np.concatenate([np.arange(len(free)), np.flatnonzero(clear)])
    points = np.vstack([voters.points, free[clear]])
    both = Relief(scan.voxel, points, voters.normals[rows], voters.tints[rows], voters.ground[rows])
    return both, np.where(np.arange(len(rows)) < len(free), 1, -1)


def _labels(relief: Relief, R: np.ndarray) -> np.ndarray:
    """(N,) after a rotation; -1 on the ground."""
    if relief.ground is None:
        return np.abs(relief.normals @ (_DIRECTIONS @ R.astype(np.float32)).T).argmax(axis=1)
    return _BANDS.searchsorted((relief.points[:, 2] - relief.ground) / relief.voxel) - 1


def _flattened(relief: Relief) -> np.ndarray:
    return relief.points if relief.ground is None else relief.points * np.array([1, 1, 0], np.float32)


def _strides(shape: np.ndarray) -> np.ndarray:
    return np.array([shape[1] * shape[2], shape[2], 1])


@kernel
def _votes(
    cells: Annotated[np.ndarray, 1, np.uint32], starts: Ints, shifts: Ints, labels: Ints, weights: Ints, size: int
) -> np.ndarray:
    """(size,) for each cell that the scan's centre may lie in."""
    votes = np.zeros(size, np.int16)
    for voter in range(len(shifts)):
        shift, weight, label = shifts[voter], np.int16(weights[voter]), labels[voter]
        if label >= 0:
            for cell in cells[starts[label] : starts[label + 1]]:
                votes[np.uint32(cell - shift)] += weight
    return votes
