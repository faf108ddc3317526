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
# The first frames of the test scenes whose fragments do not follow on each other, by a part of the scene's name.
_FIRST_FRAMES = {
    "home_at": range(0, 6000, 100),
    "home_md": range(0, 6000, 100),
    "maryland_hotel1": range(0, 20_000, 100),
    "hotel_uc": (*range(0, 2750, 100), *range(7500, 20_000, 100)),
}


@dataclass(frozen=True, eq=False)
class OfficialPair:
    """An entry of `gt.log`, with its (6, 6) information matrix from `gt.info`, which may be all zeros."""

    source: int
    target: int
    T_target_source: np.ndarray
    information: np.ndarray


def read_official_pairs(folder: Path) -> list[OfficialPair]:
    """The pairs of a scene that count, which leaves out consecutive fragments."""
    poses, information = _read_log(folder / "gt.log", 4), _read_log(folder / "gt.info", 6)
    pairs = []
    for (i, j), pose in poses.items():
        if (i, j) not in information or not information[i, j][0, 0] >= 0:
            raise ValueError(f"{folder / 'gt.info'} has no matrix for pair {i} {j}: use the one published with gt.log")
        if j > i + 1:
            pairs.append(OfficialPair(j, i, as_rigid(pose, f"pair {i} {j} of {folder / 'gt.log'}"), information[i, j]))
    return pairs


class Fragments:
    """A scene's fragments by number, at 2.5 cm, each in the frame of its first camera.

    They are fused where the folder has frames, and else read from its `cloud_bin_N.ply` or `.npy` files.
    views: how many images go with a fused fragment.
    """

    def __init__(self, folder: Path, views: int = 5) -> None:
        self.folder, self.views = folder, views
        recordings = filter(holds_3dmatch, find_recordings(folder) if folder.is_dir() else [])
        sequences = {"seq-01" if path == folder else path.name: open_sequence(path) for path in recordings}
        self.fused = bool(sequences)
        spans = _usual_spans(folder.name, sequences)
        for path in folder.glob("cloud_bin_*.info.txt") if self.fused else ():
            if (number := path.name.removeprefix("cloud_bin_").removesuffix(".info.txt")).isdecimal():
                spans[int(number)] = _read_span(path)
        self._parts = {number: (sequences[name], span) for number, (name, span) in spans.items() if name in sequences}

    def pose(self, number: int) -> np.ndarray | None:
        """T_world_fragment of a fused fragment, if its first frame is there."""
        sequence, span = self._parts.get(number, (None, range(1)))
        return sequence.poses[sequence.index(str(span[0]))] if sequence and str(span[0]) in sequence else None

    def load(self, number: int) -> Frame:
        if not self.fused:
            paths = [self.folder / f"cloud_bin_{number}{suffix}" for suffix in (".ply", ".npy")]
            points = read_cloud(next(filter(Path.exists, paths), paths[0])).points
            return Frame.from_points(thin(points, INDOOR_VOXEL).astype(np.float32), origin=np.zeros(3))
        if self.pose(number) is None:
            raise ValueError(f"{self.folder} lacks the frames or poses of fragment {number}")
        sequence, span = self._parts[number]
        return fuse([sequence[name] for name in map(str, span) if name in sequence], self.views)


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


def _usual_spans(scene: str, sequences: dict[str, Sequence]) -> dict[int, tuple[str, range]]:
    """Each fragment's sequence and frames, as 3DMatch's toolbox chose them. Numbers run on through the sequences."""
    spans = []
    for name, sequence in sequences.items():
        end = frame_number(sequence.names[-1]) + 1
        firsts = next((it for part, it in _FIRST_FRAMES.items() if part in scene), range(0, end, FRAMES_PER_FRAGMENT))
        spans += [(name, range(first, first + FRAMES_PER_FRAGMENT)) for first in firsts if first < end]
    return dict(enumerate(spans))


def _read_span(path: Path) -> tuple[str, range]:
    """The sequence and frames on the first line of a `cloud_bin_N.info.txt`."""
    _, fields = next(read_fields(path), (1, []))
    if len(fields) != 4 or not all(map(str.isdecimal, fields[2:])) or int(fields[2]) > int(fields[3]):
        raise ValueError(f"{path} does not start with a scene, a sequence, a first and a last frame: copy it again")
    return fields[1], range(int(fields[2]), int(fields[3]) + 1)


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
