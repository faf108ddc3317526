"""The TUM RGB-D layout: `rgb.txt`, `depth.txt` and `groundtruth.txt`."""

import re
from pathlib import Path

import numpy as np

from v3reg_ros.datasets.files import as_numbers, read_color, read_depth, read_fields, read_matrix, read_text
from v3reg_ros.datasets.sequence import Sample, Sequence
from v3reg_ros.datasets.trajectories import poses_at, read_tum_trajectory

_UNITS_PER_METRE = 5000
# Seconds between a colour image and its depth image, as in the benchmark's own tools.
_MAX_OFFSET = 0.02
# fx, fy, cx and cy of the benchmark's three cameras.
_CAMERAS = {
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
}


def holds_tum(folder: Path) -> bool:
    return (folder / "rgb.txt").exists()


def open_tum(folder: Path) -> Sequence:
    """Each colour image with the depth image nearest in time, under the colour file's name."""
    colors, depths = _read_list(folder / "rgb.txt"), _read_list(folder / "depth.txt")
    depth_stamps = np.array([stamp for stamp, _ in depths])
    frames, incomplete = [], []
    for stamp, color in colors:
        depth_stamp, depth = depths[int(np.abs(depth_stamps - stamp).argmin())]
        if abs(depth_stamp - stamp) <= _MAX_OFFSET and color.exists() and depth.exists():
            frames.append((stamp, color, depth))
        else:
            incomplete.append(color.stem)
    stamps = tuple(stamp for stamp, _, _ in frames)
    truth = folder / "groundtruth.txt"
    poses = tuple(poses_at(stamps, *read_tum_trajectory(truth))) if truth.exists() else (None,) * len(frames)
    intrinsics = _read_intrinsics(folder)

    def load(index: int) -> Sample:
        stamp, color, depth = frames[index]
        return Sample(
            color.stem,
            stamp,
            read_color(color),
            read_depth(depth, _UNITS_PER_METRE),
            intrinsics=intrinsics,
            T_world_sensor=poses[index],
        )

    names = tuple(color.stem for _, color, _ in frames)
    return Sequence(folder.name, "indoor", names, stamps, poses, load, tuple(incomplete))


def _read_list(path: Path) -> list[tuple[float, Path]]:
    images = set()
    for line, fields in read_fields(path):
        if len(fields) != 2:
            raise ValueError(f"{path}, line {line}: give a stamp and a file's name, and start comments with #")
        stamp = float(as_numbers(fields[:1], 1, path, line)[0])
        images.add((stamp, path.parent / fields[1].replace("\\", "/")))
    if not images:
        raise ValueError(f"{path} lists no image: give a stamp and a file's name on each line")
    return sorted(images)


def _read_intrinsics(folder: Path) -> np.ndarray:
    own = folder / "camera-intrinsics.txt"
    if own.exists():
        return read_matrix(own, 3)
    # The list's header names the recording, and so the camera, even when the folder has been renamed.
    camera = re.search(r"(?:freiburg|\bfr)([123])(?!\d)", f"{read_text(folder / 'rgb.txt')[:200]} {folder.name}")
    if camera is None:
        raise ValueError(f"{folder} is not named for a freiburg1, 2 or 3 camera: write its 3x3 matrix in {own}")
    fx, fy, cx, cy = _CAMERAS[camera[1]]
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
