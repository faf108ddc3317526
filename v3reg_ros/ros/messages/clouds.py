"""PointCloud2 messages to and from arrays."""

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField
from sensor_msgs_py import point_cloud2
from std_msgs.msg import Header

from v3reg_ros.ros.messages.conversions import seconds_of

# Velodyne's, Ouster's, Livox's and Hesai's names. Integers are nanoseconds, and floats seconds.
_TIME_FIELDS = ("time", "t", "offset_time", "time_stamp", "timestamp")
_LONGEST_SWEEP = 1.0
_COLORED = [
    PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
    for index, name in enumerate(("x", "y", "z", "rgb"))
]


def decode_cloud(message: PointCloud2, most: int, time_offset: float = 0.0) -> tuple[np.ndarray, np.ndarray | None]:
    """At most `most` points (N, 3), some perhaps NaN, and how many seconds (N,) after the stamp each was measured.

    time_offset: seconds that have been added to the stamp, and not to the points' own times.
    """
    records = _records(message)
    if records.size > most:
        # One at random from each run of points, since a fixed stride can land on the same few beams.
        chosen = (np.arange(most) + np.random.default_rng(0).random(most)) * (records.size / most)
        records = records[np.unravel_index(chosen.astype(np.intp), records.shape)]
    with np.errstate(all="ignore"):
        points = np.stack([records[axis].ravel() for axis in "xyz"], axis=1).astype(np.float32, copy=False)
        name = next((name for name in _TIME_FIELDS if name in (records.dtype.names or ())), None)
        return points, _delays(records[name].ravel(), seconds_of(message.header.stamp) - time_offset) if name else None


def is_swept(message: PointCloud2) -> bool:
    """Whether its points have a beam or a time of their own, as only a LiDAR's do."""
    return any(field.name in ("ring", *_TIME_FIELDS) for field in message.fields)


def cloud_message(header: Header, points: np.ndarray, colors: np.ndarray) -> PointCloud2:
    """Points (N, 3) with RGB colours (N, 3), packed as RViz reads them."""
    records = np.zeros((len(points), 4), np.float32)
    records[:, :3] = points
    records.view(np.uint8)[:, 12:15] = colors[:, ::-1]
    if not len(points):
        return PointCloud2(header=header, height=1, fields=_COLORED, point_step=16)
    return point_cloud2.create_cloud(header, _COLORED, records.view(point_cloud2.dtype_from_fields(_COLORED))[:, 0])


def _records(message: PointCloud2) -> np.ndarray:
    """The (height, width) points in place. `read_points` would ignore the rows' padding, and swap bytes in place."""
    height, width, point_step = message.height, message.width, message.point_step
    if not height * width:
        raise ValueError("the cloud is empty")
    wanted = {field.name: field for field in message.fields if field.name in ("x", "y", "z", *_TIME_FIELDS)}
    floats = (PointField.FLOAT32, PointField.FLOAT64)
    if not all(axis in wanted and wanted[axis].datatype in floats for axis in "xyz"):
        names = " ".join(field.name for field in message.fields)
        raise ValueError(f"the cloud's fields are '{names}': it needs x, y and z as floats")
    # Some drivers leave the count at zero.
    fields = [
        PointField(name=name, offset=field.offset, datatype=field.datatype, count=1)
        for name, field in wanted.items()
        if PointField.INT8 <= field.datatype <= PointField.FLOAT64
    ]
    row_step = max(message.row_step, width * point_step)
    try:
        dtype = point_cloud2.dtype_from_fields(fields, point_step).newbyteorder(">" if message.is_bigendian else "<")
        return np.ndarray((height, width), dtype, message.data or b"?", strides=(row_step, point_step))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"a {width}x{height} cloud with point_step {point_step} and row_step {message.row_step} does not fit "
            f"its fields and its {len(message.data)} bytes: check the driver"
        ) from error


def _delays(times: np.ndarray, stamp: float) -> np.ndarray | None:
    """The one reading of a time field that puts every point near the stamp, or None."""
    values = np.nan_to_num(times.astype(np.float64))
    readings = [(1e-9, 0.0)] if times.dtype.kind != "f" else [(1.0, 0.0), (1.0, stamp), (1e-9, stamp), (1e-9, 0.0)]
    # Where rays had no return, drivers leave the time at zero too.
    known = values != 0
    if not known.any():
        return None
    ends = np.array([values[known].min(), values[known].max()])
    fitting = [reading for reading in readings if np.abs(ends * reading[0] - reading[1]).max() <= _LONGEST_SWEEP]
    if not fitting:
        return None
    unit, origin = min(fitting, key=lambda reading: (-reading[0], np.abs(ends * reading[0] - reading[1]).max()))
    return np.where(known, values * unit - origin, 0).astype(np.float32)
