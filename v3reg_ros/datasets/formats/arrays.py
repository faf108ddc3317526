"""Clouds as plain tables of numbers: KITTI's scans, NumPy's files, and text."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.files import as_numbers, note_open_end, read_fields, read_scan, refuse_too_many


def read_kitti(path: Path) -> Cloud:
    return Cloud(read_scan(path), viewpoint=np.zeros(3))


def read_npy(path: Path) -> Cloud:
    """Rows that start with x, y and z. Of six columns, the last three are RGB if they run from 0 to 1 or to 255."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise ValueError(f"{path} is not a whole array of numbers: save (N, 3) floats with numpy.save") from None
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind != "f":
        raise ValueError(f"{path} holds {array.dtype} of shape {array.shape}: save (N, 3) floats")
    refuse_too_many(len(array), path)
    rest, colors = np.asarray(array[:, 3:]), None
    if rest.shape[1] == 3 and ((rest >= 0) & (rest <= 255)).all():
        colors = np.round(rest * (255 if (rest <= 1.001).all() else 1)).astype(np.uint8)
    return Cloud(np.array(array[:, :3], dtype=np.float64), colors)


def read_rows(path: Path) -> Cloud:
    """Rows that start with x, y and z, or that have them where a header says."""
    rows: list[np.ndarray] = []
    width, axes = 0, [0, 1, 2]
    for line, fields in read_fields(path):
        if not rows and {*"xyz"} <= {*(names := [field.lower().lstrip("/") for field in fields])}:
            width, axes = len(names), [names.index(axis) for axis in "xyz"]
            continue
        width = width or max(len(fields), 3)
        if len(fields) != width:
            raise ValueError(
                f"{path}, line {line}: {len(fields)} cells where {width} belong: "
                "write decimals with a point, leave no cell empty, and start titles with #"
            )
        rows.append(as_numbers([fields[axis] for axis in axes], 3, path, line))
    points = np.array(rows).reshape(-1, 3)
    if len(points) and width > 3 and (points == np.round(points)).all():
        raise ValueError(f"{path} holds only whole numbers: give metres, written with decimal points")
    if len(points):
        note_open_end(path)
    return Cloud(points)
