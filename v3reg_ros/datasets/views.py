"""A folder of views in no order: a recording's frames, colour and depth images, or cloud files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from v3reg_ros.datasets.cloud_files import READERS, read_cloud
from v3reg_ros.datasets.files import read_color, read_depth
from v3reg_ros.datasets.layouts import find_recordings, open_sequence
from v3reg_ros.frame import Frame

_COLOR_FOLDERS, _IMAGE_SUFFIXES = ("color", "rgb", "image", "images"), (".png", ".jpg", ".jpeg", ".tif", ".tiff")
# Beside other clouds, these are notes and poses.
_TEXT_SUFFIXES = (".txt", ".csv")

Views = dict[str, Callable[[], Frame]]


@dataclass(frozen=True, eq=False)
class DepthCamera:
    """intrinsics, color_intrinsics: (3, 3), the second if colour is not aligned to depth. scale: units in a metre."""

    intrinsics: np.ndarray
    color_intrinsics: np.ndarray | None = None
    scale: float = 1000

    def __post_init__(self) -> None:
        if not 1 <= self.scale < np.inf:
            raise ValueError(f"the depth scale is {self.scale:g}: give the units in a metre, such as 1000")

    def frame(self, color: Path, depth: Path) -> Frame:
        return Frame.from_rgbd(read_color(color), read_depth(depth, self.scale), self.intrinsics, self.color_intrinsics)


def open_views(folder: str | Path, camera: DepthCamera | None = None, sensor_at_origin: bool = False) -> Views:
    """A function that reads each view, by its name. Poses in the folder play no part.

    camera: for images in `depth/` and in `color/` or `rgb/`, paired by name. sensor_at_origin: for cloud files.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder: give one that holds the views")
    if camera:
        return _image_pairs(folder, camera)
    clouds = [] if find_recordings(folder, 0) else _files(folder, tuple(READERS))
    solid = [path for path in clouds if path.suffix.lower() not in _TEXT_SUFFIXES]
    if not solid and find_recordings(folder):
        sequence = open_sequence(folder)
        return {name: partial(lambda it: sequence.load(it).frame(), index) for index, name in enumerate(sequence.names)}
    if not solid and (folder / "depth").is_dir():
        raise ValueError(f"{folder} holds depth images, but no calibration: give --intrinsics fx,fy,cx,cy")
    if not clouds:
        raise ValueError(
            f"{folder} holds no views: give cloud files, a recording in the 3DMatch, TUM or KITTI layout, "
            "or color/ and depth/ with --intrinsics"
        )
    stems = Counter(path.stem for path in solid or clouds)
    return {
        path.stem if stems[path.stem] == 1 else path.name: partial(_cloud_frame, path, sensor_at_origin)
        for path in solid or clouds
    }


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.name[0] != ".")
    return sorted(path for path in found if not path.is_dir())


def _image_pairs(folder: Path, camera: DepthCamera) -> Views:
    colors = next((folder / name for name in _COLOR_FOLDERS if (folder / name).is_dir()), None)
    if colors is None or not (folder / "depth").is_dir():
        raise ValueError(f"{folder} lacks color/ or depth/: put the images there, or leave out --intrinsics")
    by_stem = {path.stem: path for path in _files(colors, _IMAGE_SUFFIXES)}
    depths = _files(folder / "depth", _IMAGE_SUFFIXES)
    if not by_stem.keys() & {path.stem for path in depths}:
        raise ValueError(f"no image in {colors} has a depth image of the same name in {folder / 'depth'}")
    return {path.stem: partial(camera.frame, by_stem.get(path.stem, colors / path.name), path) for path in depths}


def _cloud_frame(path: Path, at_origin: bool) -> Frame:
    cloud = read_cloud(path)
    return Frame.from_points(cloud.points, np.zeros(3) if at_origin else cloud.viewpoint, colors=cloud.colors)
