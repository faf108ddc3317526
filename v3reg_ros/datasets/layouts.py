"""Finding the recordings in a folder, whatever their layout."""

import logging
from collections.abc import Callable
from pathlib import Path

from v3reg_ros.datasets.kitti import holds_kitti_odometry, holds_kitti_raw, open_kitti_odometry, open_kitti_raw
from v3reg_ros.datasets.sequence import Sequence
from v3reg_ros.datasets.threedmatch import holds_3dmatch, open_3dmatch
from v3reg_ros.datasets.tum import holds_tum, open_tum

_LAYOUTS = (
    (holds_tum, open_tum),
    (holds_kitti_odometry, open_kitti_odometry),
    (holds_kitti_raw, open_kitti_raw),
    (holds_3dmatch, open_3dmatch),
)
# Deep enough for `dataset/sequences/04`, and shallow enough to answer at once in a home folder.
_SEARCH_DEPTH = 3

logger = logging.getLogger(__name__)


def find_recordings(folder: str | Path, depth: int = _SEARCH_DEPTH) -> list[Path]:
    """The folders, this one or those below it, that each hold one recording."""
    folder = Path(folder)
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder: give one in the 3DMatch, TUM or KITTI layout")
    if _reader(folder):
        return [folder]
    below = sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".") if depth else []
    return [found for path in below for found in find_recordings(path, depth - 1)]


def open_sequence(folder: str | Path) -> Sequence:
    """The one recording in or below a folder in the 3DMatch, TUM, KITTI odometry or KITTI raw layout."""
    found = find_recordings(folder)
    if len(found) > 1:
        choices = ", ".join(map(str, found[:12])) + (", ..." if len(found) > 12 else "")
        raise ValueError(f"{folder} holds {len(found)} recordings: give one of {choices}")
    read = _reader(found[0]) if found else None
    if read is None:
        raise ValueError(
            f"{folder} holds no recording: give a folder with frame-000000.depth.png (3DMatch), "
            "rgb.txt (TUM), or velodyne or velodyne_points (KITTI)"
        )
    sequence = read(found[0].resolve())
    if not sequence.names:
        raise ValueError(f"no frame in {found[0]} has both its colour image and its depth or scan: is it all unpacked?")
    if sequence.incomplete:
        logger.warning(
            "%s: %d of %d frames are left out for want of a colour image, depth image or scan, the first being %s",
            sequence.name,
            len(sequence.incomplete),
            len(sequence.incomplete) + len(sequence),
            sequence.incomplete[0],
        )
    return sequence


def _reader(folder: Path) -> Callable[[Path], Sequence] | None:
    return next((read for holds, read in _LAYOUTS if holds(folder)), None)
