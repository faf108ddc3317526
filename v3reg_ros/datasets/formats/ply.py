"""PLY: read by Open3D, and written with 8-byte coordinates."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import open3d as o3d

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.files import damaged, note_open_end, refuse_too_many
from v3reg_ros.datasets.formats.colors import NAMES, colors_among, if_colors
from v3reg_ros.runtime.outputs import silenced

_COUNT = re.compile(rb"^element\s+vertex\s+(\d+)", re.MULTILINE)
_OTHER_COLORS = re.compile(rb"^property\s+\w+\s+(%s)\s" % "|".join(NAMES).encode(), re.MULTILINE | re.IGNORECASE)
# Open3D 0.18 takes paths only as text, which later versions' annotations rule out.
_io: Any = o3d.io
_tensor_io: Any = o3d.t.io


def read(path: Path) -> Cloud:
    with path.open("rb") as file:
        header = file.read(1 << 16).partition(b"end_header")[0]
    count = _COUNT.search(header)
    refuse_too_many(int(count[1]) if count else 0, path)
    # Open3D fills in what a file lacks with stale memory, and at most prints that it has done so.
    if not count or not all(re.search(rb"^property\s+\w+\s+%c\s" % axis, header, re.MULTILINE) for axis in b"xyz"):
        raise damaged(path)
    with silenced() as printed, o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Warning):
        cloud = _io.read_point_cloud(str(path), format="ply")
        # Open3D divides red, green and blue by 255 whatever their type, and only its other reader knows other names.
        colors = if_colors((np.asarray(cloud.colors) * 255).astype(np.float32)) if cloud.has_colors() else None
        if not cloud.has_colors() and _OTHER_COLORS.search(header):
            fields = _tensor_io.read_point_cloud(str(path), format="ply").point.items()
            colors = colors_among({name.lower(): values.numpy() for name, values in fields})
    if "failed" in printed.getvalue().lower():
        raise damaged(path)
    if b"format ascii" in header:
        note_open_end(path)
    return Cloud(np.array(cloud.points), colors)


def encode(cloud: Cloud) -> bytes:
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud.points)}"]
    lines += [f"property double {axis}" for axis in "xyz"]
    rows = np.ascontiguousarray(cloud.points, "<f8").view(np.uint8)
    if cloud.normals is not None:
        lines += [f"property float n{axis}" for axis in "xyz"]
        rows = np.hstack([rows, np.ascontiguousarray(cloud.normals, "<f4").view(np.uint8)])
    if cloud.colors is not None:
        lines += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        rows = np.hstack([rows, cloud.colors.astype(np.uint8)])
    return "\n".join([*lines, "end_header\n"]).encode() + rows.tobytes()
