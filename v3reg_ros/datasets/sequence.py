"""A recording as a list of samples that are loaded one at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from v3reg_ros.frame import Frame


@dataclass(frozen=True, eq=False)
class Sample:
    """One moment of a recording: a depth image or a scan, and the colour image taken with it.

    stamp: seconds.
    color: (H, W, 3) RGB uint8. Only a scan may come without it.
    depth: (H, W) float32 metres or uint16 millimetres, 0 where there is none.
    points: (N, 3) metres, in the LiDAR's frame.
    intrinsics: (3, 3) of the depth image or, with a scan, of the colour image.
    color_intrinsics: (3, 3) of the colour image, when it differs from the depth image's.
    T_camera_sensor: (4, 4) from the depth camera or LiDAR to the colour camera; None when they are one.
    T_world_sensor: (4, 4) the true pose of the depth camera or LiDAR, where it is known.
    """

    name: str
    stamp: float
    color: np.ndarray | None = None
    depth: np.ndarray | None = None
    points: np.ndarray | None = None
    intrinsics: np.ndarray | None = None
    color_intrinsics: np.ndarray | None = None
    T_camera_sensor: np.ndarray | None = None
    T_world_sensor: np.ndarray | None = None

    def frame(self) -> Frame:
        if self.depth is not None and self.color is not None and self.intrinsics is not None:
            return Frame.from_rgbd(self.color, self.depth, self.intrinsics, self.color_intrinsics, self.T_camera_sensor)
        if self.points is not None and self.color is None:
            return Frame.from_points(self.points, origin=np.zeros(3))
        if self.points is None or self.color is None or self.intrinsics is None or self.T_camera_sensor is None:
            raise ValueError(
                f"sample {self.name} is incomplete: give depth with colour and intrinsics, points alone, "
                "or points with colour, intrinsics and T_camera_sensor"
            )
        return Frame.from_lidar(self.color, self.points, self.intrinsics, self.T_camera_sensor)


@dataclass(frozen=True, eq=False)
class Sequence:
    """Samples in time order. Names, stamps and poses are there without loading an image.

    poses: each sample's T_world_sensor, or None.
    load: reads or renders the sample at an index from 0.
    incomplete: the names of frames that are left out because one of their files is missing.
    rough_poses: the poses are decimetres off, as a GPS gives them, so refine them before judging by them.
    reference: the point, in the sensor's frame, whose positions the dataset publishes, as KITTI does camera 0's.
    """

    name: str
    preset: Literal["indoor", "outdoor"]
    names: tuple[str, ...]
    stamps: tuple[float, ...]
    poses: tuple[np.ndarray | None, ...]
    load: Callable[[int], Sample]
    incomplete: tuple[str, ...] = ()
    rough_poses: bool = False
    reference: tuple[float, ...] = (0.0, 0.0, 0.0)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.load, range(len(self)))

    def __contains__(self, name: str) -> bool:
        return name in self._indices or _number(name) in self._indices

    def __getitem__(self, key: int | str) -> Sample:
        """The sample at an index, or of a name."""
        return self.load(self.index(key) if isinstance(key, str) else range(len(self))[key])

    def index(self, name: str) -> int:
        """Where a name stands. Its number alone will do, since spreadsheets drop the zeros round it."""
        if name not in self:
            known = f": its frames go from {self.names[0]} to {self.names[-1]}" if self.names else ""
            raise ValueError(f"{self.name} has no frame {name!r}{known}")
        return self._indices[name if name in self._indices else _number(name)]

    @cached_property
    def _indices(self) -> dict[str, int]:
        exact = {name: index for index, name in enumerate(self.names)}
        return {_number(name): index for name, index in exact.items()} | exact


def _number(name: str) -> str:
    match = re.fullmatch(r"(?:frame-)?0*(\d+)(?:\.(\d*?)0*)?", name)
    return f"{match[1]}.{match[2] or 0}" if match else name
