"""LAS and LAZ, through laspy."""

import io
import logging
import re
from pathlib import Path

import laspy
import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.files import damaged, refuse_too_many

# GeoTIFF keys and values: a geographic model, and feet or US survey feet across or up.
_NOT_METRES = {(1024, 2), (3076, 9002), (3076, 9003), (4099, 9002), (4099, 9003)}
_NOT_METRES_WKT = re.compile(r'^(?!.*PROJCR?S\[).*GEOGCR?S\[|UNIT\["[^"]*(foot|feet)', re.IGNORECASE | re.DOTALL)
# In metres: what 32-bit integers span in steps of a millimetre.
_WIDEST = 2e6

logger = logging.getLogger(__name__)


def read(path: Path) -> Cloud:
    with path.open("rb") as file:
        start = file.read(247)
        # laspy would spend hours on a damaged count of metadata records, each of which takes 54 bytes or more.
        counts = start[100:104], start[243:] if start[25:26] >= b"\4" else b""
        if 54 * sum(int.from_bytes(count, "little") for count in counts) > path.stat().st_size:
            raise damaged(path)
        try:
            file.seek(0)
            reader = laspy.LasReader(file, laz_backend=laspy.LazBackend.Lazrs)
        except Exception:  # laspy has no one error for a bad header.
            raise damaged(path) from None
        header = reader.header
        refuse_too_many(header.point_count, path)
        _refuse_other_units(header, path)
        end = header.offset_to_point_data + header.point_count * header.point_format.size
        if not header.are_points_compressed and path.stat().st_size < end:
            raise damaged(path)
        try:
            records = reader.read_points(-1)
        except Exception:
            raise damaged(path) from None
    points = np.column_stack([records.x, records.y, records.z])
    # The format has no checksum, but damage throws points far and wide.
    if outside := ((points < header.mins - header.scales) | (points > header.maxs + header.scales)).any(axis=1).sum():
        logger.warning("%s may be damaged: %d points lie outside the bounds in its header", path, outside)
    if "red" not in header.point_format.dimension_names:
        return Cloud(points)
    colors = np.column_stack([records.red, records.green, records.blue])
    # Colours have 16 bits, though many writers fill only the lower 8.
    return Cloud(points, (colors >> 8 * int(colors.max(initial=0) > 255)).astype(np.uint8) if colors.any() else None)


def encode(cloud: Cloud, compress: bool = False) -> bytes:
    """On a grid of micrometres, or for clouds over 2 km across on the finest decimal grid that holds them."""
    points, colors = cloud.points.astype(np.float64), cloud.colors
    if len(points) and np.ptp(points, axis=0).max() > _WIDEST:
        # Missed returns at 0 must not cost a georeferenced cloud its precision.
        measured = points.any(axis=1)
        points, colors = points[measured], None if colors is None else colors[measured]
        if np.ptp(points, axis=0).max() > _WIDEST:
            raise ValueError("the cloud is over 2,000 km across, which LAS cannot hold to 1 mm: name a .ply file")
    header = laspy.LasHeader(point_format=0 if colors is None else 2, version="1.2")
    header.offsets = np.floor(points.min(axis=0)) - 1 if len(points) else np.zeros(3)
    header.scales = 10 ** np.ceil(np.log10((points - header.offsets).max(axis=0, initial=2000) / 2e9))
    data = laspy.LasData(header)
    data.x, data.y, data.z = points.T
    data.return_number = data.number_of_returns = np.ones(len(points), np.uint8)
    if colors is not None:
        data.red, data.green, data.blue = 257 * colors.astype(np.uint16).T
    stream = io.BytesIO()
    data.write(stream, do_compress=compress)
    return stream.getvalue()


def _refuse_other_units(header: laspy.LasHeader, path: Path) -> None:
    for record in (*header.vlrs, *(header.evlrs or ())):
        keys = {(key.id, key.value_offset) for key in getattr(record, "geo_keys", ())}
        if keys & _NOT_METRES or _NOT_METRES_WKT.search(getattr(record, "string", "")):
            raise ValueError(f"{path} is in degrees or feet: reproject it to metres, such as in UTM")
