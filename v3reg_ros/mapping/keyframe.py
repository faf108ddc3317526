"""A keyframe: a pose, a descriptor, and the frame itself, packed small so that it can be encoded again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import cv2
import numpy as np

from v3reg_ros.frame import Frame, View
from v3reg_ros.geometry.se3 import invert, rotation_angle
from v3reg_ros.mapping.array_file import Array
from v3reg_ros.mapping.bend import NO_BEND
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.retrieval import describe
from v3reg_ros.mapping.surfels import Surfels

if TYPE_CHECKING:
    from v3reg_ros.encoding import Encoding

_JPEG_QUALITY = 95
_LARGEST_CELL = np.iinfo(np.int16).max
# A few stray returns far away must not cost every other point its precision.
_FURTHEST_IN_MEDIANS = 20
_SKETCH_POINTS = 64


@dataclass(frozen=True, eq=False)
class PackedView:
    jpeg: Array
    intrinsics: np.ndarray
    T_camera_sensor: np.ndarray


@dataclass(frozen=True, eq=False)
class PackedFrame:
    """A frame with its images as JPEG and its points as (N, 3) int16 `cells` of `step` metres. colors: a cloud's."""

    cells: Array
    step: float
    views: tuple[PackedView, ...]
    origin: np.ndarray | None
    colors: Array | None = None

    @classmethod
    def pack(cls, frame: Frame) -> PackedFrame:
        extents = np.abs(frame.points).max(axis=1)
        kept = extents <= _FURTHEST_IN_MEDIANS * np.median(extents)
        step = max(float(extents[kept].max()) / _LARGEST_CELL, 1e-6)
        views = tuple(PackedView(_compress(view.image), view.intrinsics, view.T_camera_sensor) for view in frame.views)
        colors = None if frame.colors is None or views else frame.colors[kept]
        return cls(np.rint(frame.points[kept] / step).astype(np.int16), step, views, frame.origin, colors)

    def unpack(self) -> Frame:
        views = tuple(View(_decompress(view.jpeg), view.intrinsics, view.T_camera_sensor) for view in self.views)
        colors = None if self.colors is None else np.asarray(self.colors)
        return Frame(np.asarray(self.cells) * np.float32(self.step), views, self.origin, colors=colors)

    def same_sensor(self, other: PackedFrame | Frame) -> bool:
        """Going by the calibration, which no two cameras share."""
        return bool(self.views and other.views and np.array_equal(self.views[0].intrinsics, other.views[0].intrinsics))

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + getattr(self.colors, "nbytes", 0) + sum(view.jpeg.nbytes for view in self.views)


@dataclass(eq=False)
class Keyframe:
    """pose: (4, 4) T_map_sensor. Segment 0 is the map; each other segment has a frame of its own.

    points, colors: (N, 3) a sparse copy of the cloud, to show.
    median_range: the median range in metres, which sets the scale of every distance that concerns this keyframe.
    bend: of its depth camera, as far as that is known. degenerate: its surfaces left its pose free in some direction.
    """

    id: int
    stamp: float
    segment: int
    pose: np.ndarray
    frame: PackedFrame
    descriptor: np.ndarray
    points: Array
    colors: Array
    median_range: float
    level: Level | None = None
    bend: np.ndarray = field(default_factory=lambda: NO_BEND)
    degenerate: bool = False

    @classmethod
    def of(cls, frame: Frame, encoding: Encoding, stamp: float) -> Keyframe:
        """A keyframe that has no place in a map yet."""
        points = encoding.points.astype(np.float32)
        median_range = float(np.median(np.linalg.norm(points, axis=1)))
        descriptor = describe(frame, encoding)
        return cls(-1, stamp, -1, np.eye(4), PackedFrame.pack(frame), descriptor, points, encoding.colors, median_range)

    @property
    def nbytes(self) -> int:
        """The memory that its points and images hold. On disk they hold none."""
        held = isinstance(self.points, np.ndarray)
        return self.frame.nbytes + self.points.nbytes + self.colors.nbytes if held else 0

    @cached_property
    def sketch(self) -> np.ndarray:
        """(n, 3) a few of its points, which stay in memory."""
        return np.asarray(self.points)[np.arange(_SKETCH_POINTS) * len(self.points) // _SKETCH_POINTS]

    def surfels(self, bend: np.ndarray | None = None) -> Surfels:
        bend = self.bend if bend is None else bend
        return Surfels.of(np.asarray(self.points), np.asarray(self.colors), self.frame.origin, bend)

    def shift_between(self, first: np.ndarray, second: np.ndarray) -> float:
        """About how far apart two poses put the points of a frame like this one, as a share of their range."""
        motion = invert(first) @ second
        return float(np.linalg.norm(motion[:3, 3]) / self.median_range + rotation_angle(motion))

    def move(self, place: Callable[[Array], Array]) -> None:
        """Put its points and images in another place: in memory, or on disk."""
        views = tuple(replace(view, jpeg=place(view.jpeg)) for view in self.frame.views)
        colors = None if self.frame.colors is None else place(self.frame.colors)
        frame = replace(self.frame, cells=place(self.frame.cells), views=views, colors=colors)
        self.frame, self.points, self.colors = frame, place(self.points), place(self.colors)


def _compress(image: np.ndarray) -> np.ndarray:
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1]


def _decompress(jpeg: Array) -> np.ndarray:
    image = cv2.imdecode(np.asarray(jpeg), cv2.IMREAD_COLOR)
    if image is None:
        raise ValueError("a keyframe's image is damaged: restore the map from a copy")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
