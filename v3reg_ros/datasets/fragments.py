"""The 3DMatch benchmark: fragments, fused from frames or read from files, and the official lists of their pairs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from v3reg_ros.datasets.cloud_files import read_cloud
from v3reg_ros.datasets.clouds import INDOOR_VOXEL, thin
from v3reg_ros.datasets.files import as_numbers, read_fields
from v3reg_ros.datasets.fusion import fuse_depth
from v3reg_ros.datasets.layouts import find_recordings, open_sequence
from v3reg_ros.datasets.sequence import Sample, Sequence
from v3reg_ros.datasets.threedmatch import frame_number, holds_3dmatch
from v3reg_ros.frame import Frame, View
from v3reg_ros.geometry.se3 import as_rigid, invert

FRAMES_PER_FRAGMENT = 50


@dataclass(frozen=True, eq=False)
class OfficialPair:
    """An entry of `gt.log`, with its (6, 6) information matrix from `gt.info`."""

    source: int
    target: int
    T_target_source: np.ndarray
    information: np.ndarray


def read_official_pairs(folder: Path) -> list[OfficialPair]:
    """The pairs of a scene that count, which leaves out consecutive fragments."""
    poses, information = _read_log(folder / "gt.log", 4), _read_log(folder / "gt.info", 6)
    pairs = []
    for (i, j), pose in poses.items():
        if (i, j) not in information or not information[i, j][0, 0] > 0:
            raise ValueError(f"{folder / 'gt.info'} has no matrix for pair {i} {j}: use the one published with gt.log")
        if j > i + 1:
            pairs.append(OfficialPair(j, i, as_rigid(pose, f"pair {i} {j} of {folder / 'gt.log'}"), information[i, j]))
    return pairs


class Fragments:
    """A scene's fragments by number, at 2.5 cm, each in the frame of its first camera.

    They are fused where the folder has frames, and else read from its `cloud_bin_N.ply` files.
    views: how many images go with a fused fragment.
    """

    def __init__(self, folder: Path, views: int = 5) -> None:
        self.folder, self.views = folder, views
        self._parts: dict[int, tuple[Sequence, int]] = {}
        # Numbers run on through a scene's sequences.
        for recording in filter(holds_3dmatch, find_recordings(folder) if folder.is_dir() else []):
            sequence = open_sequence(recording)
            for first in range(0, frame_number(sequence.names[-1]) + 1, FRAMES_PER_FRAGMENT):
                self._parts[len(self._parts)] = sequence, first

    @property
    def fused(self) -> bool:
        return bool(self._parts)

    def pose(self, number: int) -> np.ndarray | None:
        """T_world_fragment of a fused fragment, if its first frame is there."""
        sequence, first = self._parts.get(number, (None, 0))
        return sequence.poses[sequence.index(str(first))] if sequence and str(first) in sequence else None

    def load(self, number: int) -> Frame:
        if not self.fused:
            points = read_cloud(self.folder / f"cloud_bin_{number}.ply").points
            return Frame.from_points(thin(points, INDOOR_VOXEL).astype(np.float32), origin=np.zeros(3))
        if self.pose(number) is None:
            raise ValueError(f"{self.folder} lacks the frames or poses of fragment {number}")
        sequence, first = self._parts[number]
        names = [str(frame) for frame in range(first, first + FRAMES_PER_FRAGMENT)]
        return fuse([sequence[name] for name in names if name in sequence], self.views)


def fuse(samples: list[Sample], views: int) -> Frame:
    """One frame from posed depth images, in the first one's coordinates, with `views` of their colour images."""
    posed = [(sample, sample.T_world_sensor) for sample in samples if sample.T_world_sensor is not None]
    cameras = [(sample, invert(pose) @ posed[0][1]) for sample, pose in posed]
    depths = [(it.depth, it.intrinsics, T) for it, T in cameras if it.depth is not None and it.intrinsics is not None]
    points = thin(fuse_depth(depths), INDOOR_VOXEL)
    # The middle camera comes first and is the origin, since it is the nearest to all the others.
    middle = (len(cameras) - 1) / 2
    spread = np.linspace(0, len(cameras) - 1, views) if views > 1 else np.full(views, middle)
    chosen = sorted(set(spread.round().astype(int).tolist()), key=lambda index: (abs(index - middle), index))
    seen = [(cameras[index][0].frame().views[0], cameras[index][1]) for index in chosen]
    origin = invert(cameras[chosen[0] if chosen else round(middle)][1])[:3, 3]
    return Frame(points, tuple(View(it.image, it.intrinsics, it.T_camera_sensor @ T) for it, T in seen), origin)


def _read_log(path: Path, size: int) -> dict[tuple[int, int], np.ndarray]:
    """Entries of a line `i j count` and a square matrix below it."""
    lines = list(read_fields(path))
    entries = {}
    for start in range(0, len(lines), size + 1):
        (line, header), *rows = lines[start : start + size + 1]
        i, j, _ = as_numbers(header, 3, path, line)
        matrix = np.array([as_numbers(fields, size, path, number) for number, fields in rows])
        if len(rows) < size or not (i.is_integer() and j.is_integer()):
            raise ValueError(f"{path}, line {line}: give `i j count` and a {size}x{size} matrix: is it cut short?")
        entries[int(i), int(j)] = matrix
    if not entries:
        raise ValueError(f"{path} is empty: copy it again from the benchmark")
    return entries
