"""The two files that Nav2's map server loads."""

from pathlib import Path

import cv2
import numpy as np
import yaml

from v3reg_ros.mapping.grid import OccupancyGrid
from v3reg_ros.mapping.ray_casting import FREE, OCCUPIED
from v3reg_ros.runtime.outputs import written_whole

GRID_SUFFIXES = (".yaml", ".yml")
_FREE_GREY, _OCCUPIED_GREY, _UNKNOWN_GREY = 254, 0, 205
# Unknown's grey is an occupancy just above this. With Nav2's usual 0.25, it would load as free.
_FREE_THRESHOLD = 0.196


def image_path(path: Path) -> Path:
    return path.with_suffix(".pgm")


def as_image(grid: OccupancyGrid) -> np.ndarray:
    """(rows, columns) uint8, with the highest y on top."""
    kinds = [grid.cells[::-1] == FREE, grid.cells[::-1] == OCCUPIED]
    return np.select(kinds, [np.uint8(_FREE_GREY), np.uint8(_OCCUPIED_GREY)], np.uint8(_UNKNOWN_GREY))


def write_grid(path: Path, grid: OccupancyGrid) -> None:
    """The YAML file at `path`, and its image beside it."""
    description = {
        "image": image_path(path).name,
        "mode": "trinary",
        "resolution": float(grid.resolution),
        "origin": [*(round(float(value), 6) for value in grid.origin[:2]), 0.0],
        "negate": 0,
        "occupied_thresh": 0.65,
        "free_thresh": _FREE_THRESHOLD,
    }
    with written_whole(path) as text, written_whole(image_path(path)) as image:
        text.write_bytes(yaml.safe_dump(description, sort_keys=False, default_flow_style=None, encoding="utf-8"))
        image.write_bytes(cv2.imencode(".pgm", as_image(grid))[1].tobytes())
