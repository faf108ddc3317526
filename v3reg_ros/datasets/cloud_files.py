"""Point cloud files of every kind, by their suffix."""

import logging
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

import numpy as np
import open3d as o3d

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.formats import arrays, las, pcd, ply
from v3reg_ros.runtime.outputs import written_whole

READERS: dict[str, Callable[[Path], Cloud]] = {
    ".ply": ply.read,
    ".pcd": pcd.read,
    ".las": las.read,
    ".laz": las.read,
    ".bin": arrays.read_kitti,
    ".npy": arrays.read_npy,
    **dict.fromkeys((".xyz", ".xyzrgb", ".xyzn", ".txt", ".csv"), arrays.read_rows),
}
ENCODERS: dict[str, Callable[[Cloud], bytes]] = {
    ".ply": ply.encode,
    ".pcd": pcd.encode,
    ".las": las.encode,
    ".laz": partial(las.encode, compress=True),
}
WRITABLE = tuple(ENCODERS)
# In metres: a cloud that lies this far from 0 is georeferenced, and no map of the Earth reaches the other.
_GEOREFERENCED, _OFF_THE_EARTH = 1e3, 1e8

logger = logging.getLogger(__name__)


def read_cloud(path: Path) -> Cloud:
    """A file's measured points, and their colours where it has them. A KITTI scan's viewpoint is its origin."""
    if path.suffix.lower() not in READERS:
        raise ValueError(f"{path} is not a kind of cloud file that can be read: give one of {', '.join(READERS)}")
    # Damaged bytes make any number.
    with np.errstate(all="ignore"):
        cloud = READERS[path.suffix.lower()](path)
        sizes = reduce(np.maximum, map(np.abs, cloud.points.T))
    finite = np.isfinite(sizes)
    kept = finite & (sizes < _OFF_THE_EARTH)
    # One point at 0 may belong to a model. Many, or one far from all others, are missed returns or unwritten bytes.
    zero = sizes == 0
    if zero.sum() > 1 or zero.any() and np.median(sizes[kept]) > _GEOREFERENCED:
        kept &= ~zero
    if not kept.any():
        raise ValueError(f"{path} holds no points")
    if strays := (finite & ~kept).sum():
        logger.warning("%s: %d points at 0 or off the Earth are left out, as missed returns or damage", path, strays)
    if kept.all():
        return cloud
    return Cloud(cloud.points[kept], None if cloud.colors is None else cloud.colors[kept], cloud.viewpoint)


def write_cloud(path: Path, cloud: Cloud) -> None:
    if path.suffix.lower() not in ENCODERS:
        raise ValueError(f"cannot write a cloud as {path.name}: name a {' or '.join(WRITABLE)} file")
    with written_whole(path) as draft:
        draft.write_bytes(ENCODERS[path.suffix.lower()](cloud))


def to_open3d(points: np.ndarray) -> o3d.geometry.PointCloud:
    return o3d.geometry.PointCloud(o3d.utility.Vector3dVector(np.array(points, dtype=np.float64)))
