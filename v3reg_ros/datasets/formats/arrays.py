"""Clouds as plain tables of numbers: KITTI's scans, NumPy's files, and text."""

from array import array as Column
from pathlib import Path
from tokenize import TokenError

import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.files import as_numbers, note_open_end, read_fields, read_scan, refuse_too_many
from v3reg_ros.datasets.formats.colors import NAMES, colors_among, if_colors


def read_kitti(path: Path) -> Cloud:
    return Cloud(read_scan(path), viewpoint=np.zeros(3))


def read_npy(path: Path) -> Cloud:
    """Rows that start with x, y and z, or records with fields of those names."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise ValueError(f"{path} is not a whole array of numbers: save (N, 3) floats with numpy.save") from None
    fields = {name.lower(): array[name] for name in array.dtype.names or ()}
    if array.ndim == 1 and all(it in fields and fields[it].ndim == 1 and fields[it].dtype.kind == "f" for it in "xyz"):
        refuse_too_many(len(array), path)
        return Cloud(np.column_stack([fields[axis] for axis in "xyz"]).astype(np.float64), colors_among(fields))
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind != "f":
        raise ValueError(f"{path} holds {array.dtype} of shape {array.shape}: save (N, 3) floats")
    refuse_too_many(len(array), path)
    return Cloud(np.array(array[:, :3], dtype=np.float64), _unnamed_colors(np.asarray(array[:, 3:])))


def read_rows(path: Path) -> Cloud:
    """Rows that start with x, y and z, or that have them where a header says."""
    numbers, names, width, axes = Column("d"), [], 0, [0, 1, 2]
    extras: dict[int, Column] = {}
    for line, fields in read_fields(path):
        if not numbers and {*"xyz"} <= {*(header := [field.lower().lstrip("/") for field in fields])}:
            names, width, axes = header, len(header), [header.index(axis) for axis in "xyz"]
            continue
        width = width or max(len(fields), 3)
        if len(fields) != width:
            raise ValueError(
                f"{path}, line {line}: {len(fields)} cells where {width} belong: "
                "write decimals with a point, leave no cell empty, and start titles with #"
            )
        if not numbers:
            extras = {at: Column("d") for at in range(width) if (names[at] in NAMES if names else at > 2)}
        try:
            numbers.extend([float(fields[axis]) for axis in axes])
        except ValueError:
            as_numbers([fields[axis] for axis in axes], 3, path, line)
        try:
            for at, column in extras.items():
                column.append(float(fields[at]))
        except ValueError:
            extras = {}
    points = np.array(numbers).reshape(-1, 3)
    if len(points) and width > 3 and (points == np.round(points)).all():
        raise ValueError(f"{path} holds only whole numbers: give metres, written with decimal points")
    if len(points):
        note_open_end(path)
    if names or not extras:
        return Cloud(points, colors_among({names[at]: np.array(column) for at, column in extras.items()}))
    return Cloud(points, _unnamed_colors(np.column_stack(list(extras.values()))))


def _unnamed_colors(rest: np.ndarray) -> np.ndarray | None:
    """Among the columns after x, y and z: RGB alone, with an opaque alpha, after an intensity, or beside normals."""
    if not len(rest) or rest.shape[1] not in (3, 4, 6):
        return None
    if rest.shape[1] == 4:
        return if_colors(rest[:, :3] if np.ptp(rest[:, 3]) == 0 else rest[:, 1:])
    triples = (it for it in np.hsplit(rest, rest.shape[1] // 3) if not _are_normals(it))
    return next(map(if_colors, triples), None)


def _are_normals(values: np.ndarray) -> bool:
    lengths = np.linalg.norm(values[:: len(values) // 500 + 1], axis=1)
    return bool((values < 0).any() and np.median(np.abs(lengths - 1)) < 0.01)
