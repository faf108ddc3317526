"""The 3DMatch layout: `camera-intrinsics.txt`, and `seq-01/frame-000000.{color.png,depth.png,pose.txt}`."""

import re
from pathlib import Path

import numpy as np

from v3reg_ros.datasets.files import read_color, read_depth, read_matrix
from v3reg_ros.datasets.sequence import Sample, Sequence
from v3reg_ros.geometry.se3 import as_rigid

# The layout has no clock, so frames are stamped at the rate of the cameras that it was made for.
_FRAMES_PER_SECOND = 30
_FILE = re.compile(r"(frame-\d+)\.(color|depth|pose)\.(?:png|jpe?g|txt)", re.IGNORECASE)
# 7-Scenes publishes one matrix, the depth camera's, and its colour images are not aligned to it.
_SEVEN_SCENES_DEPTH = np.array([[585.0, 0, 320], [0, 585, 240], [0, 0, 1]])
_SEVEN_SCENES_COLOR = np.array([[525.0, 0, 320], [0, 525, 240], [0, 0, 1]])


def holds_3dmatch(folder: Path) -> bool:
    return any(_FILE.fullmatch(path.name) for path in folder.glob("frame-*"))


def frame_number(name: str) -> int:
    return int(name.removeprefix("frame-"))


def open_3dmatch(folder: Path) -> Sequence:
    """The frames in one folder. Its calibration lies in it, or in the scene's folder above."""
    files: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if match := _FILE.fullmatch(path.name):
            files.setdefault(match[1], {})[match[2].lower()] = path
    complete = {name for name, kinds in files.items() if {"color", "depth"} <= kinds.keys()}
    names = tuple(sorted(complete, key=frame_number))
    stamps = tuple(frame_number(name) / _FRAMES_PER_SECOND for name in names)
    poses = tuple(_read_pose(files[name].get("pose")) for name in names)
    scene = folder if (folder / "camera-intrinsics.txt").exists() else folder.parent
    intrinsics, color_intrinsics = _read_calibration(scene)

    def load(index: int) -> Sample:
        paths = files[names[index]]
        return Sample(
            names[index],
            stamps[index],
            read_color(paths["color"]),
            read_depth(paths["depth"]),
            intrinsics=intrinsics,
            color_intrinsics=color_intrinsics,
            T_world_sensor=poses[index],
        )

    name = scene.name if scene == folder or folder.name == "seq-01" else f"{scene.name}/{folder.name}"
    return Sequence(name, "indoor", names, stamps, poses, load, tuple(sorted(files.keys() - complete)))


def _read_calibration(scene: Path) -> tuple[np.ndarray, np.ndarray | None]:
    depth, color = scene / "camera-intrinsics.txt", scene / "color-intrinsics.txt"
    if not depth.exists():
        raise ValueError(f"{depth} is missing: write the depth camera's 3x3 matrix in it")
    intrinsics = read_matrix(depth, 3)
    if color.exists():
        return intrinsics, read_matrix(color, 3)
    return intrinsics, _SEVEN_SCENES_COLOR if np.array_equal(intrinsics, _SEVEN_SCENES_DEPTH) else None


def _read_pose(path: Path | None) -> np.ndarray | None:
    if path is None:
        return None
    matrix = read_matrix(path, 4)
    # The scenes from BundleFusion mark a frame whose tracking was lost with -inf.
    return as_rigid(matrix, str(path)) if np.isfinite(matrix).all() else None
