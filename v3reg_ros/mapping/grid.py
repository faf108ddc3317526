"""An occupancy grid that is ray-cast from a map's keyframes, and follows their corrections."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.mapping.floor import Patches, fit_floor, lowest_level
from v3reg_ros.mapping.grid_settings import GridConfig
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.levelling import OUTDOOR_RANGE, Z
from v3reg_ros.mapping.ray_casting import FREE, LAYERS, LIDAR_RANGE, OCCUPIED, UNKNOWN, Cast, classify
from v3reg_ros.mapping.sessions import stretches
from v3reg_ros.mapping.sight import Shot

# Beyond this many cells, of 16 bytes each, a cell's side is doubled.
MOST_CELLS = 8_000_000
_INDOOR_RESOLUTION, _OUTDOOR_RESOLUTION = 0.05, 0.2
# The grid grows by so many cells at a time, since Nav2 builds its costmap anew whenever the size changes.
_TILE, _MARGIN = 32, 8
# A level surface is no floor if another lies lower by more than this slope accounts for, as beside a table.
_SLOPE, _NEAR_KEYFRAMES = 0.1, 48
# Metres: a keyframe's own lowest level is the floor if it is this near that of its neighbours.
_SAME_FLOOR = 0.2
# Metres around the path in which unknown cells are free. A sensor seldom sees the floor under its robot.
_FOOTPRINT = 0.25
# Metres above the floor. A higher base may have been carried over furniture, so its path clears no obstacle.
_DRIVEN = 0.3
_LEVEL_POINTS = 400


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """cells: (rows, columns) int8, with rows along y: 0 free, 100 occupied, -1 unknown.

    resolution: metres. origin: (3,) x and y of the first cell's outer corner in the map, and the floor's z.
    """

    cells: np.ndarray
    resolution: float
    origin: np.ndarray

    def at(self, positions: np.ndarray) -> np.ndarray:
        """(N,) the cells under positions (N, 2 or 3), which must lie in the grid."""
        columns, rows = np.floor((positions[:, :2] - self.origin[:2]) / self.resolution).astype(np.intp).T
        return self.cells[rows, columns]


@dataclass(eq=False)
class _Entry:
    """A keyframe as the grid has it. level_points: (n, 3) in its own frame, of which `lowest` (3,) is the lowest level.

    pose, floor, cast: as it was last drawn.
    """

    source: tuple
    tilt: np.ndarray
    level_points: np.ndarray
    lowest: np.ndarray | None
    pose: np.ndarray
    floor: float = 0.0
    cast: Cast | None = None


class GridBuilder:
    """Each keyframe's rays are added to the cells' scores once, and taken out again when it moves or goes."""

    def __init__(self, config: GridConfig) -> None:
        self._config, self.resolution = config, config.resolution
        self._entries: dict[Keyframe, _Entry] = {}
        self._scores, self._corner = np.zeros((0, 0, LAYERS + 1), np.int16), np.zeros(2, np.int64)

    def update(self, keyframes: Sequence[Keyframe], most: int | None = None) -> bool:
        """Catch up with a segment's keyframes, reading at most so many. Says whether nothing is left to do."""
        for keyframe in self._entries.keys() - set(keyframes):
            self._erase(self._entries.pop(keyframe))
        poses = {keyframe: keyframe.pose for keyframe in keyframes}
        unread = [each for each, pose in poses.items() if not self._is_read(each, pose)]
        for keyframe in unread[:most]:
            self._read(keyframe, poses[keyframe])
        if most is not None and len(unread) > most:
            return False
        if not poses:
            return True
        self._use_resolution(self.resolution_for(keyframes))
        floors = dict(zip(poses, self._floors(poses), strict=True))
        stale = [each for each, pose in poses.items() if not self._is_drawn(each, pose, floors[each])]
        for keyframe in stale[:most]:
            self._draw(keyframe, poses[keyframe], floors[keyframe])
        return most is None or len(stale) <= most

    def resolution_for(self, keyframes: Sequence[Keyframe]) -> float:
        """The present resolution, made coarser until these keyframes fit into about the most cells."""
        median_range = float(np.median([each.median_range for each in keyframes]))
        resolution = self.resolution or (_INDOOR_RESOLUTION if median_range < OUTDOOR_RANGE else _OUTDOOR_RESOLUTION)
        reach = min(self._config.max_range or LIDAR_RANGE, 5 * median_range)
        sides = np.ptp([each.pose[:2, 3] for each in keyframes], axis=0) + 2 * reach
        while (sides / resolution + 2 * _TILE).prod() > MOST_CELLS:
            resolution *= 2
        return resolution

    def grid(self, paths: Sequence[np.ndarray] = ()) -> OccupancyGrid:
        """paths: each session's positions (N, 3) of the base. Where the robot has been is free."""
        median_range = float(np.median([each.median_range for each in self._entries]))
        floor = np.median([entry.floor for entry in self._entries.values()])
        parts = [part for path in paths for part in stretches(path, median_range)]
        lines = [np.floor(part[:, :2] / self.resolution) for part in parts]
        for line in lines:
            self._cover(line.min(axis=0).astype(np.int64), line.max(axis=0).astype(np.int64))
        cells = classify(self._scores)
        # No robot fits a gap of a cell or two, which sparse points leave in tables and walls.
        solid = cv2.morphologyEx((cells == OCCUPIED).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        cells[solid > 0] = OCCUPIED
        driven, around = np.zeros((2, *cells.shape), np.uint8)
        for part, line in zip(parts, lines, strict=True):
            corners = [(np.vstack([line[:1], line]) - self._corner).astype(np.int32)]
            cv2.polylines(around, corners, False, (1,), max(round(2 * _FOOTPRINT / self.resolution), 1))
            if np.median(part[:, 2]) < floor + _DRIVEN:
                cv2.polylines(driven, corners, False, (1,))
        cells[(driven > 0) | (around > 0) & (cells == UNKNOWN)] = FREE
        return OccupancyGrid(cells, self.resolution, np.append(self._corner * self.resolution, floor))

    def _is_read(self, keyframe: Keyframe, pose: np.ndarray) -> bool:
        entry = self._entries.get(keyframe)
        return entry is not None and entry.source == _source(keyframe) and entry.tilt @ pose[2, :3] > 0.998

    def _read(self, keyframe: Keyframe, pose: np.ndarray) -> None:
        if keyframe in self._entries:
            self._erase(self._entries[keyframe])
        source, patches, up = _source(keyframe), Patches.of_keyframe(keyframe), pose[2, :3]
        flat = patches.facing(up)
        # The ground far from a LiDAR may lie at any height.
        near = flat[np.linalg.norm(flat, axis=1) < 2 * keyframe.median_range]
        height, lowest = lowest_level(near @ up, len(patches.points), keyframe.median_range), None
        if height is not None:
            lowest = near[np.argsort(np.abs(near @ up - height))[:10]].mean(axis=0, dtype=np.float64)
        self._entries[keyframe] = _Entry(source, up, flat[:: len(flat) // _LEVEL_POINTS + 1].copy(), lowest, pose)

    def _floors(self, poses: dict[Keyframe, np.ndarray]) -> np.ndarray:
        """The floor's z near each keyframe. If none has seen a level surface, the base stands on it."""
        own = [self._entries[each].lowest for each in poses]
        lows = np.array([T[:3] @ (*low, 1) for low, T in zip(own, poses.values(), strict=True) if low is not None])
        if not len(lows):
            return np.zeros(len(poses))
        ranks = list(range(1, min(_NEAR_KEYFRAMES, len(lows)) + 1))
        distances, near = KDTree(lows[:, :2]).query([pose[:2, 3] for pose in poses.values()], ranks)
        # Of many keyframes, one may have seen a reflection or a stairwell.
        best = np.argsort(lows[near, 2] + _SLOPE * distances, axis=1)[:, : 3 if len(lows) > 8 else 1]
        return np.median(lows[np.take_along_axis(near, best, 1), 2], axis=1)

    def _use_resolution(self, resolution: float) -> None:
        if resolution != self.resolution:
            self.resolution, self._scores = resolution, self._scores[:0, :0].copy()
            for entry in self._entries.values():
                entry.cast = None

    def _is_drawn(self, keyframe: Keyframe, pose: np.ndarray, floor: float) -> bool:
        entry = self._entries[keyframe]
        change = np.abs(pose - entry.pose)
        moved = change[:3, 3].max() + keyframe.median_range * change[:3, :3].max()
        return entry.cast is not None and moved < self.resolution / 3 and abs(floor - entry.floor) < self.resolution

    def _draw(self, keyframe: Keyframe, pose: np.ndarray, floor: float) -> None:
        entry, plane = self._entries[keyframe], np.append(Z, -floor)
        if entry.lowest is not None and abs((lowest := transform_points(pose, entry.lowest))[2] - floor) < _SAME_FLOOR:
            flat = transform_points(pose, entry.level_points.astype(np.float64))
            plane = fit_floor(flat, Z, lowest, keyframe.median_range)
        cast = Cast.of(Shot.of(keyframe, images=False), pose, plane, self.resolution, self._config)
        self._erase(entry)
        self._cover(cast.corner, cast.corner + cast.size)
        cast.add_to(self._scores, self._corner, 1)
        entry.pose, entry.floor, entry.cast = pose, floor, cast

    def _erase(self, entry: _Entry) -> None:
        if entry.cast:
            entry.cast.add_to(self._scores, self._corner, -1)
        entry.cast = None

    def _cover(self, low: np.ndarray, high: np.ndarray) -> None:
        """Grow the grid to hold the cells between two corners (2,)."""
        low, high = (low - _MARGIN) // _TILE * _TILE, -(-(high + _MARGIN) // _TILE) * _TILE
        if not self._scores.size:
            self._corner = low
        before, after = (
            np.maximum(self._corner - low, 0),
            np.maximum(high - self._corner - self._scores.shape[1::-1], 0),
        )
        if before.any() or after.any():
            self._scores = np.pad(self._scores, [(before[1], after[1]), (before[0], after[0]), (0, 0)])
            self._corner = self._corner - before


def _source(keyframe: Keyframe) -> tuple:
    """It differs once the keyframe's points do."""
    return keyframe.frame.step, keyframe.median_range, keyframe.bend.tobytes()
