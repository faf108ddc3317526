"""Arithmetic within kernels, on vectors that are tuples and so stay in registers."""

import math
from typing import Any

import numpy as np

from v3reg_ros.runtime.kernels import inlined

Vector = tuple[Any, Any, Any]
# The top three rows of a transform.
Rows = tuple[Any, Any, Any]


@inlined
def vector(values: np.ndarray) -> Vector:
    return values[0], values[1], values[2]


@inlined
def at(table: np.ndarray, row: Any, column: int = 0) -> Vector:
    return table[row, column], table[row, column + 1], table[row, column + 2]


@inlined
def column(table: np.ndarray, index: int, row: int = 0) -> Vector:
    """Loops over vectors that are stored as columns are vectorised."""
    return table[row, index], table[row + 1, index], table[row + 2, index]


@inlined
def put(values: np.ndarray, v: Vector) -> None:
    values[0], values[1], values[2] = v


@inlined
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inlined
def sub(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def scale(a: Vector, factor: Any) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def norm(a: Vector) -> Any:
    return np.sqrt(dot(a, a))


@inlined
def unit(a: Any) -> Vector:
    return scale(a, 1 / max(norm(a), 1e-30))


@inlined
def rows_of(T: np.ndarray) -> Rows:
    """Of a (4, 4) or (3, 4) matrix, in single precision."""
    return _row(T, 0), _row(T, 1), _row(T, 2)


@inlined
def _row(T: np.ndarray, i: int) -> tuple[Any, Any, Any, Any]:
    return np.float32(T[i, 0]), np.float32(T[i, 1]), np.float32(T[i, 2]), np.float32(T[i, 3])


@inlined
def rotate(T: Rows, v: Vector) -> Vector:
    return dot(T[0], v), dot(T[1], v), dot(T[2], v)


@inlined
def move(T: Rows, p: Vector) -> Vector:
    return add(rotate(T, p), (T[0][3], T[1][3], T[2][3]))


@inlined
def clamp(value: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
    """NaN gives `low`, so an index made of the result is always in range."""
    return min(value if value > low else low, high)


@inlined
def atan2(y: Any, x: Any) -> Any:
    """Within 2e-5 (Abramowitz and Stegun, 4.4.49). Unlike the library's, it lets a loop be vectorised."""
    t = min(abs(x), abs(y)) / max(abs(x), abs(y), np.float32(1e-30))
    s = t * t
    angle = t * (0.9998660 + s * (-0.3302995 + s * (0.1801410 + s * (-0.0851330 + s * 0.0208351))))
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    angle = math.pi - angle if x < 0 else angle
    return -angle if y < 0 else angle
