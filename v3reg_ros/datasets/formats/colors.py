"""A cloud's colours among its named fields, under the names that writers give them."""

from collections.abc import Mapping

import numpy as np

from v3reg_ros.frame import as_colors

_CHANNELS = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
PACKED = ("rgb", "rgba")
NAMES = {*PACKED, *(name for names in _CHANNELS for name in names)}


def colors_among(fields: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """(N, 3) RGB uint8, from three channels or from PCL's packed field. Names are in lower case."""
    for names in _CHANNELS:
        if all(name in fields for name in names):
            return if_colors(np.column_stack([fields[name] for name in names]))
    for name in PACKED:
        if name in fields:
            values = fields[name].reshape(len(fields[name]), -1)
            return _unpacked(values) if values.shape[1] == 1 else if_colors(values)
    return None


def if_colors(values: np.ndarray) -> np.ndarray | None:
    """Three columns as RGB uint8. None if they cannot be colours, as normals cannot."""
    try:
        return as_colors(values)
    except ValueError:
        return None


def _unpacked(values: np.ndarray) -> np.ndarray:
    """From (N, 1) 32 bits each, which text gives as an integer or as the float with those bits."""
    if values.dtype.itemsize != 4:
        # Without alpha that float is subnormal, which a cast may flush to zero.
        whole = np.where((values >= 0) & (values < 2.0**-125), np.round(values * 2.0**149), values)
        integer = (whole >= -(2**31)) & (whole < 2**32) & (whole % 1 == 0)
        values = np.where(integer, whole.astype("<i8").astype("<u4"), values.astype("<f4").view("<u4"))
    return np.ascontiguousarray(values).view(np.uint8)[:, [2, 1, 0]]
