"""PCL's PCD, as text, binary or compressed. Open3D's reader gives zeros for doubles, and pads a cut text file."""

import struct
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.files import damaged, note_open_end, refuse_too_many
from v3reg_ros.datasets.formats.colors import colors_among

# Up to this many metres, the 4-byte floats that PCL's point types need are good to 0.1 mm.
_FLOAT_RANGE = 2048


def read(path: Path) -> Cloud:
    with path.open("rb") as file:
        header: dict[str, list[str]] = {}
        while "DATA" not in header and file.tell() < 1 << 16 and (line := file.readline(1 << 16)):
            key, *values = line.decode("utf-8-sig", "replace").split() or [""]
            header[key] = values
        count = "".join(header.get("POINTS", []))
        if not count.isdecimal() or not int(count) or not file.peek():
            raise damaged(path)
        refuse_too_many(int(count), path)
        try:
            fields = _read_fields(file, header, int(count))
            points = np.hstack([fields[axis] for axis in "xyz"]).astype(np.float64).reshape(int(count), 3)
            colors = colors_among({name.lower(): values for name, values in fields.items()})
        except (ValueError, TypeError, LookupError, struct.error):
            raise damaged(path) from None
    if header["DATA"] == ["ascii"]:
        note_open_end(path)
    return Cloud(points, colors)


def encode(cloud: Cloud) -> bytes:
    """Binary floats where they are fine enough, and else doubles as text, which Open3D reads too."""
    near, count = np.abs(cloud.points).max(initial=0) < _FLOAT_RANGE, len(cloud.points)
    fields = [(axis, "4" if near else "8", "F", "1") for axis in "xyz"]
    columns = list(cloud.points.astype("<f4" if near else "<f8").T)
    if cloud.colors is not None:
        fields.append(("rgb", "4", "F" if near else "U", "1"))
        columns.append((cloud.colors @ np.array([1 << 16, 1 << 8, 1])).astype("<u4"))
    if cloud.normals is not None:
        fields += [(f"normal_{axis}", "4", "F", "1") for axis in "xyz"]
        columns += list(cloud.normals.astype("<f4").T)
    keys = "FIELDS", "SIZE", "TYPE", "COUNT"
    lines = ["VERSION 0.7", *(" ".join(words) for words in zip(keys, *fields, strict=True))]
    lines += [f"WIDTH {count}", "HEIGHT 1", "VIEWPOINT 0 0 0 1 0 0 0", f"POINTS {count}"]
    rows = np.rec.fromarrays(columns)
    body = rows.tobytes() if near else "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist()).encode()
    return "\n".join([*lines, "DATA binary\n" if near else "DATA ascii\n"]).encode() + body


def _read_fields(file: BinaryIO, header: dict[str, list[str]], count: int) -> dict[str, np.ndarray]:
    """Each field's (count, values) array, by its name."""
    names, (encoding,) = header["FIELDS"], header["DATA"]
    types = [np.dtype(f"<{kind.lower()}{size}") for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)]
    widths = [int(width) for width in header.get("COUNT", ["1"] * len(names))]
    sizes = [kind.itemsize * width for kind, width in zip(types, widths, strict=True)]
    if encoding == "ascii":
        table = np.loadtxt(file, ndmin=2)
        columns = np.hsplit(table.reshape(count, sum(widths)), np.cumsum(widths)[:-1])
        # Coordinates keep all their digits, whatever size the header gives them.
        return dict(zip(names, columns, strict=True))
    if encoding == "binary":
        rows = np.frombuffer(file.read(), np.uint8, count * sum(sizes)).reshape(count, -1)
        parts = np.hsplit(rows, np.cumsum(sizes)[:-1])
    else:
        stored, whole = struct.unpack("<II", file.read(8))
        if encoding != "binary_compressed" or whole != count * sum(sizes):
            raise ValueError("the header does not describe the data")
        fields = np.frombuffer(lzf.decompress(file.read()[:stored], whole), np.uint8, whole)
        parts = [part.reshape(count, -1) for part in np.split(fields, count * np.cumsum(sizes)[:-1])]
    return {name: part.copy().view(kind) for name, part, kind in zip(names, parts, types, strict=True)}
