"""One keyframe's share of the occupancy grid. Each cell has a bit for the floor, and one for each layer above it."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.mapping.grid_settings import GridConfig
from v3reg_ros.mapping.sight import Shot
from v3reg_ros.runtime.kernels import Doubles, Doubles2, Ints, kernel

Masks = Annotated[np.ndarray, 3, np.uint8]
Scores = Annotated[np.ndarray, 3, np.int16]

LAYERS = 7
FREE, OCCUPIED, UNKNOWN = 0, 100, -1
_CAMERA_RANGE, LIDAR_RANGE = 5.0, 30.0
_MOST_POINTS = 40_000
# A point's error, as a share of its range. Rays stop this short, and obstacles must stand this much higher.
_ERROR = 0.015
# An obstacle stays until this many keyframes have looked through it for each one that saw it.
_HIT = 2
# A ray that passes higher than this layer says nothing of what stands on the floor.
_LOW = 4
_OBSTACLE, _FLOOR = 1, 2


@dataclass(frozen=True, eq=False)
class Cast:
    """corner, size: (2,) x and y in cells. packed: (rows, columns, 2) the layers that were hit, and seen empty."""

    corner: np.ndarray
    size: np.ndarray
    packed: bytes

    @classmethod
    def of(cls, shot: Shot, pose: np.ndarray, floor: np.ndarray, resolution: float, config: GridConfig) -> Cast:
        """floor: (4,) a plane that gives heights in the map. Without a sensor's position, only seen floor is free."""
        points = shot.frame.points[:: len(shot.frame.points) // _MOST_POINTS + 1].astype(np.float64)
        centre, rays = transform_points(pose, shot.centre), (points - shot.centre) @ pose[:3, :3].T
        ranges, sensed = np.maximum(np.linalg.norm(rays, axis=1), 1e-6), shot.frame.origin is not None
        reach = config.max_range or (_CAMERA_RANGE if shot.is_depth_image else LIDAR_RANGE)
        rays *= np.minimum(reach / ranges, 1)[:, None]
        above = floor[:3] @ centre + floor[3]
        heights, errors = above + rays @ floor[:3], _ERROR * np.minimum(ranges, reach) * sensed
        layer = (config.max_height - config.min_height) / LAYERS
        blocks = (ranges < reach) & (heights > config.min_height + errors) & (heights < config.max_height)
        cells = np.vstack([centre[:2], centre[:2] + rays[:, :2]]) / resolution
        corner = np.floor(cells.min(axis=0)).astype(np.int64)
        size = np.floor(cells.max(axis=0)).astype(np.int64) - corner + 1
        ends = np.column_stack([cells - corner, (np.append(above, heights) - config.min_height) / layer])
        kinds = _OBSTACLE * blocks + _FLOOR * ((ranges < reach) & (np.abs(heights) <= config.min_height + errors))
        short = 1.5 + errors / resolution if sensed else np.full(len(rays), 1e18)
        masks = _trace(ends[0], ends[1:], short, kinds, int(size[1]), int(size[0]))
        return cls(corner, size, zlib.compress(masks.tobytes(), 1))

    def add_to(self, scores: np.ndarray, corner: np.ndarray, sign: int) -> None:
        """scores: (rows, columns, 1 + LAYERS), whose first cell is at `corner`. A sign of -1 takes it out again."""
        masks = np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self.size[1], self.size[0], 2)
        (left, bottom), (columns, rows) = self.corner - corner, self.size
        window = scores[bottom : bottom + rows, left : left + columns]
        (np.add if sign > 0 else np.subtract)(window, _votes(masks), out=window)


@kernel
def classify(scores: Scores) -> np.ndarray:
    """(rows, columns) FREE, OCCUPIED or UNKNOWN."""
    cells = np.empty(scores.shape[:2], np.int8)
    for row in range(scores.shape[0]):
        for column in range(scores.shape[1]):
            cell = FREE if scores[row, column, 0] > 0 else UNKNOWN
            for layer in range(1, LAYERS + 1):
                cell = OCCUPIED if scores[row, column, layer] > 0 else cell
            cells[row, column] = cell
    return cells


@kernel
def _trace(start: Doubles, ends: Doubles2, short: Doubles, kinds: Ints, rows: int, columns: int) -> np.ndarray:
    """The masks of rays from a start (3,) to ends (N, 3), in cells and layers, which stop `short` (N,) cells early."""
    masks, hits = np.zeros((rows, columns, 2), np.uint8), np.zeros((rows, columns), np.int32)
    for i in range(len(ends)):
        x, y, z = ends[i, 0] - start[0], ends[i, 1] - start[1], ends[i, 2] - start[2]
        length = math.hypot(x, y)
        for step in range(int(length - short[i]) + 1 if length > short[i] else 0):
            along = step / length
            layer = math.floor(start[2] + along * z)
            bits = (2 << layer if 0 <= layer < LAYERS else 0) | (layer < _LOW)
            masks[int(start[1] + along * y), int(start[0] + along * x), 1] |= bits
        row, column = int(ends[i, 1]), int(ends[i, 0])
        if kinds[i] == _OBSTACLE:
            # Rays that skim a table share its layer, so it also takes the one below.
            masks[row, column, 0] |= 2 << min(int(ends[i, 2]), LAYERS - 1) | 2 << int(max(ends[i, 2] - 0.6, 0.0))
            hits[row, column] += 1
        elif kinds[i] == _FLOOR:
            masks[row, column, 1] |= 1
    for row in range(rows):
        for column in range(columns):
            if hits[row, column]:
                near = slice(max(row - 1, 0), row + 2), slice(max(column - 1, 0), column + 2)
                # A lone return is a flying pixel or dust. Beside others, a ray has only slipped between them.
                if hits[near].sum() > 1:
                    masks[near[0], near[1], 1] &= ~masks[row, column, 0]
                else:
                    masks[row, column, 0] = 0
    return masks


@kernel
def _votes(masks: Masks) -> np.ndarray:
    """(rows, columns, 1 + LAYERS) what the masks add to the scores. Within one keyframe, a hit outweighs any ray."""
    votes = np.empty((masks.shape[0], masks.shape[1], LAYERS + 1), np.int16)
    for row in range(masks.shape[0]):
        for column in range(masks.shape[1]):
            hit, empty = masks[row, column, 0], masks[row, column, 1]
            votes[row, column, 0] = empty & 1
            for layer in range(1, LAYERS + 1):
                votes[row, column, layer] = _HIT if hit >> layer & 1 else -np.int16(empty >> layer & 1)
    return votes
