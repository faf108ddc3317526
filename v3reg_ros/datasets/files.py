"""Images, scans and tables of numbers, with errors that name the file."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from v3reg_ros.frame import MAX_POINTS

MAX_TEXT_BYTES = 256 << 20
_FIELD = re.compile(r"""[^\s,;\[\]"']+""")

logger = logging.getLogger(__name__)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(
            f"{path} is above the limit of {MAX_TEXT_BYTES >> 20} MB for a text file: is it the right one?"
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_fields(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and its fields, between spaces, commas or semicolons. `#` starts a comment."""
    for line, text in enumerate(read_text(path).splitlines(), start=1):
        if fields := _FIELD.findall(text.partition("#")[0]):
            yield line, fields


def as_numbers(fields: list[str], count: int, path: Path, line: int) -> np.ndarray:
    """A line's fields as `count` numbers."""
    numbers = []
    for field in fields:
        try:
            numbers.append(float(field))
        except ValueError:
            raise ValueError(
                f"{path}, line {line}: {field[:40]!r} is not a number: start titles and comments with #"
            ) from None
    if len(numbers) != count:
        raise ValueError(
            f"{path}, line {line}: {len(numbers)} numbers where {count} belong: "
            "write them with decimal points and spaces between"
        )
    return np.array(numbers)


def read_table(path: Path, columns: int) -> np.ndarray:
    """The (rows, columns) numbers of a text file."""
    rows = [as_numbers(fields, columns, path, line) for line, fields in read_fields(path)]
    if not rows:
        raise ValueError(f"{path} holds no numbers: give rows of {columns}")
    return np.array(rows)


def read_matrix(path: Path, size: int) -> np.ndarray:
    """A square matrix, a row a line or all on one line. A 4x4 transform may lack its last row."""
    lines = list(read_fields(path))
    if len(lines) == 1:
        line, fields = lines[0]
        count = 12 if size == 4 and len(fields) == 12 else size * size
        return as_numbers(fields, count, path, line).reshape(-1, size)
    matrix = read_table(path, size)
    if len(matrix) not in (3, size):
        raise ValueError(f"{path} has {len(matrix)} rows: give a {size}x{size} matrix")
    return matrix


def read_color(path: Path) -> np.ndarray:
    """An (H, W, 3) RGB image, as the sensor wrote it: turning it upright would void the calibration."""
    return cv2.cvtColor(_decode(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION), cv2.COLOR_BGR2RGB)


def read_depth(path: Path, units_per_metre: float = 1000) -> np.ndarray:
    """An (H, W) depth image, as uint16 millimetres where the file holds those, else float32 metres. Holes are 0."""
    depth = _decode(path, cv2.IMREAD_UNCHANGED)
    if depth.ndim != 2 or depth.dtype not in (np.uint16, np.float32):
        raise ValueError(f"{path} is a picture, not depth: give one channel of 16-bit integers or float metres")
    if depth.dtype == np.float32:
        return np.nan_to_num(depth, nan=0, posinf=0, neginf=0)
    depth[depth == 65535] = 0
    return depth if units_per_metre == 1000 else depth / np.float32(units_per_metre)


def read_scan(path: Path) -> np.ndarray:
    """The (N, 3) points of a KITTI scan, which holds x, y, z and reflectance as float32."""
    count, rest = divmod(path.stat().st_size, 16)
    if rest or not count:
        raise ValueError(f"{path} is not a whole KITTI scan of four float32 a point: is it cut short?")
    refuse_too_many(count, path)
    rows = np.fromfile(path, dtype="<f4").reshape(count, 4)
    # With another number of values to a point, coordinates land in the last column, and many are negative.
    if (rows[:, 3] < 0).mean() > 0.05:
        raise ValueError(f"{path} does not hold x, y, z and reflectance as float32: convert it to .ply or .npy")
    return np.ascontiguousarray(rows[:, :3])


def refuse_too_many(count: int, path: Path) -> None:
    if count > MAX_POINTS:
        raise ValueError(f"{path} has {count:,} points, above the limit of {MAX_POINTS:,}: give fewer")


def damaged(path: Path) -> ValueError:
    return ValueError(f"{path} is damaged, empty or cut short: export it again")


def note_open_end(path: Path) -> None:
    """A text cloud that is cut within its last number still parses. Only the missing line end tells."""
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        if not file.read().isspace():
            logger.warning("%s may be cut short: its last line has no end", path)


def _decode(path: Path, flags: int) -> np.ndarray:
    data = np.frombuffer(path.read_bytes(), dtype=np.uint8)
    image = cv2.imdecode(data, flags) if len(data) else None
    if image is None:
        raise ValueError(f"{path} is not an image, or is cut short: copy it again")
    return image
