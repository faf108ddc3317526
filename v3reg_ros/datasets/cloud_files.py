"""Point cloud files: what Open3D reads and writes, and KITTI's scans."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import open3d as o3d

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.files import as_numbers, read_fields, read_scan, refuse_too_many
from v3reg_ros.runtime.outputs import silenced, written_whole

READABLE = (".ply", ".pcd", ".bin", ".npy", ".xyz", ".txt", ".csv")
WRITABLE = (".ply", ".pcd")
_DECLARED_COUNT = re.compile(rb"^(?:element vertex|POINTS)[ \t]+(\d+)", re.MULTILINE)
# Open3D 0.18 takes paths only as text, which later versions' annotations rule out.
_io: Any = o3d.io


def read_cloud(path: Path) -> Cloud:
    """A file's finite points, and their colours where it has them. A KITTI scan's viewpoint is its origin."""
    suffix = path.suffix.lower()
    if suffix not in READABLE:
        raise ValueError(f"{path} is not a kind of cloud file that can be read: give one of {', '.join(READABLE)}")
    colors = None
    if suffix == ".bin":
        points = read_scan(path)
    elif suffix == ".npy":
        points = _read_array(path)
    elif suffix in WRITABLE:
        points, colors = _read_with_open3d(path)
    else:
        points = _read_rows(path)
    finite = np.isfinite(points).all(axis=1)
    if not finite.any():
        raise ValueError(f"{path} holds no points")
    return Cloud(points[finite], None if colors is None else colors[finite], np.zeros(3) if suffix == ".bin" else None)


def write_cloud(path: Path, cloud: Cloud) -> None:
    if path.suffix.lower() not in WRITABLE:
        raise ValueError(f"cannot write a cloud as {path.name}: name a {' or '.join(WRITABLE)} file")
    written = to_open3d(cloud.points)
    if cloud.colors is not None:
        written.colors = o3d.utility.Vector3dVector(cloud.colors / 255)
    with written_whole(path) as draft, silenced():
        if not _io.write_point_cloud(str(draft), written):
            raise ValueError(f"{path} could not be written: is the disk full?")


def to_open3d(points: np.ndarray) -> o3d.geometry.PointCloud:
    return o3d.geometry.PointCloud(o3d.utility.Vector3dVector(np.array(points, dtype=np.float64)))


def _read_with_open3d(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    with path.open("rb") as file:
        declared = _DECLARED_COUNT.search(file.read(1 << 16))
    refuse_too_many(int(declared[1]) if declared else 0, path)
    # Open3D only prints that a file is damaged, and returns what it has, padded with stale memory.
    with silenced() as printed:
        cloud = _io.read_point_cloud(str(path), format=path.suffix.lower()[1:])
    if "failed" in printed.getvalue().lower():
        raise ValueError(f"{path} is damaged, empty or cut short: export it again")
    colors = np.round(np.asarray(cloud.colors).clip(0, 1) * 255).astype(np.uint8) if cloud.has_colors() else None
    return np.array(cloud.points), colors


def _read_array(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError:
        raise ValueError(f"{path} is not a whole array of numbers: save (N, 3) floats with numpy.save") from None
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind != "f":
        raise ValueError(f"{path} holds {array.dtype} of shape {array.shape}: save (N, 3) floats")
    refuse_too_many(len(array), path)
    return np.array(array[:, :3], dtype=np.float64)


def _read_rows(path: Path) -> np.ndarray:
    """Rows that start with x, y and z, below an optional header that names them first."""
    rows: list[np.ndarray] = []
    width = 0
    for line, fields in read_fields(path):
        if not rows and [field.lower().lstrip("/") for field in fields[:3]] == ["x", "y", "z"]:
            width = len(fields)
            continue
        width = width or max(len(fields), 3)
        rows.append(as_numbers(fields, width, path, line)[:3])
    points = np.array(rows).reshape(-1, 3)
    if len(points) and width > 3 and (points == np.round(points)).all():
        raise ValueError(f"{path} holds only whole numbers: give metres, written with decimal points")
    return points
