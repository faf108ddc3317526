"""Align two frames, clouds or maps, and print the pose and the verdict. The exit status is 3 on a rejection."""

from __future__ import annotations

import argparse
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from v3reg_ros.cli.registrar_options import add_registrar_options, load_registrar

if TYPE_CHECKING:
    import numpy as np

    from v3reg_ros.datasets.clouds import Cloud
    from v3reg_ros.frame import Frame
    from v3reg_ros.registrar import Registrar
    from v3reg_ros.registration import Registration

REJECTED = 3
RESULTS_VERSION = 1
# A cloud with half of its points further than this from its middle, in metres, is no room.
_OUTDOOR_RANGE = 6.0
# One with half of them within this is a depth camera's, and the other cloud is then a building, up to the last.
_CAMERA_RANGE, _BUILDING_RANGE = 3.0, 50.0
# A map-sized cloud of which its origin sees less than this share is no single scan.
_LEAST_IN_SIGHT = 0.6


@dataclass(frozen=True)
class _Input:
    """up: roughly, where it is known. pose: the true one, where the recording has it."""

    frame: Frame
    cloud: Cloud
    preset: str
    up: tuple[float, float, float] | None = None
    pose: np.ndarray | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="a recording in the 3DMatch, TUM or KITTI layout")
    add("source", help="a frame of the recording by name or number, a cloud file, or a depth image")
    add("target", help="the same, for the frame that stays put")
    add(
        "--cloud",
        type=Path,
        metavar="FILE",
        help="write both clouds in the target's frame, as .ply, .pcd, .las or .laz",
    )
    add("--picture", type=Path, metavar="FILE", help="draw the aligned clouds, as .png or .jpg")
    add("--force", action="store_true", help="replace those files if they exist")
    add("--json", action="store_true", help="print the result as JSON")
    add("--prior", type=Path, metavar="FILE", help="a 4x4 guess at the pose, which is checked and never trusted")
    add("--sensor-at-origin", action="store_true", help="each cloud file is in its sensor's frame: check free space")
    add = parser.add_argument_group("depth images outside a recording").add_argument
    add("--colors", nargs=2, type=Path, metavar=("SOURCE", "TARGET"), help="their colour images")
    add("--image", type=Path, metavar="FILE", help="the colour image, where the other input is a cloud file")
    add("--intrinsics", metavar="K", help="the depth camera's fx,fy,cx,cy, or a file with its 3x3 matrix")
    add("--color-intrinsics", metavar="K", help="the colour camera's, if its images are not aligned to the depth")
    add("--depth-scale", type=float, metavar="UNITS", help="depth units in a metre (default: 1000; TUM has 5000)")
    add_registrar_options(parser)


def run(args: argparse.Namespace) -> int:
    from v3reg_ros.datasets.cloud_files import WRITABLE, write_cloud
    from v3reg_ros.datasets.clouds import merge
    from v3reg_ros.evaluation.picture import IMAGE_SUFFIXES, save_picture

    _check_output(args.cloud, WRITABLE, args)
    _check_output(args.picture, IMAGE_SUFFIXES, args)
    source, target = _read_inputs(args)
    prior = _read_prior(args.prior, source.frame.points) if args.prior else None
    preset = args.preset or _preset_for(source, target)
    registrar = load_registrar(args, preset)
    result = registrar.register(_with_origin(source, registrar), _with_origin(target, registrar), prior)
    print(_as_json(result, preset) if args.json else _as_text(result, preset, source, target))
    if args.cloud:
        write_cloud(args.cloud, merge([source.cloud.moved(result.T_target_source), target.cloud]))
    if args.picture:
        save_picture(args.picture, _draw(result, source, target))
    return 0 if result.accepted else REJECTED


def _check_output(path: Path | None, suffixes: tuple[str, ...], args: argparse.Namespace) -> None:
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: name a {' or '.join(suffixes)} file")
    inputs = [Path(args.source), Path(args.target), *(args.colors or []), *filter(None, [args.image])]
    if path.exists() and any(given.exists() and given.samefile(path) for given in inputs):
        raise ValueError(f"{path} is one of the inputs: name another file")
    if path.exists() and not args.force:
        raise ValueError(f"{path} exists: name another file, or replace it with --force")


def _read_inputs(args: argparse.Namespace) -> list[_Input]:
    from v3reg_ros.datasets import open_sequence
    from v3reg_ros.datasets.cloud_files import READERS
    from v3reg_ros.datasets.clouds import Cloud
    from v3reg_ros.evaluation.picture import CAMERA_UP, LIDAR_UP

    names = args.source, args.target
    clouds = [Path(name).suffix.lower() in READERS for name in names]
    if args.image:
        if args.folder or args.colors or not args.intrinsics or sum(clouds) != 1:
            raise ValueError("--image goes with one depth image, one cloud file and --intrinsics, and no folder")
        frame = _read_rgbd(Path(names[clouds[0]]), args.image, args)
        seen = _Input(frame, Cloud.from_frame(frame), "indoor", CAMERA_UP)
        return [
            _read_cloud_file(Path(name), args.sensor_at_origin) if it else seen
            for name, it in zip(names, clouds, strict=True)
        ]
    if args.colors or args.intrinsics or args.color_intrinsics or args.depth_scale is not None:
        if args.folder or not (args.colors and args.intrinsics):
            raise ValueError("depth images outside a recording need both --colors and --intrinsics, and no folder")
        frames = [_read_rgbd(Path(name), color, args) for name, color in zip(names, args.colors, strict=True)]
        return [_Input(frame, Cloud.from_frame(frame), "indoor", CAMERA_UP) for frame in frames]
    if args.folder is None:
        return [_read_cloud_file(Path(name), args.sensor_at_origin) for name in names]
    sequence = open_sequence(args.folder)
    up = CAMERA_UP if sequence.preset == "indoor" else LIDAR_UP

    def read(name: str, is_cloud: bool) -> _Input:
        if is_cloud and name not in sequence:
            return _read_cloud_file(Path(name), args.sensor_at_origin)
        frame = (sample := sequence[name]).frame()
        return _Input(frame, Cloud.from_frame(frame), sequence.preset, up, sample.T_world_sensor)

    return list(map(read, names, clouds))


def _read_cloud_file(path: Path, at_origin: bool) -> _Input:
    import numpy as np

    from v3reg_ros.datasets.cloud_files import read_cloud
    from v3reg_ros.datasets.clouds import Cloud
    from v3reg_ros.evaluation.picture import IMAGE_SUFFIXES
    from v3reg_ros.frame import Frame

    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        raise ValueError(
            f"{path} is not a cloud file: give a recording's folder and two of its frames' names, "
            "or two depth images with --colors and --intrinsics"
        )
    cloud = read_cloud(path)
    origin = np.zeros(3) if at_origin else cloud.viewpoint
    try:
        frame = Frame.from_points(cloud.points, colors=cloud.colors)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    outdoor = _median_range(cloud.points) > _OUTDOOR_RANGE or path.suffix.lower() == ".bin"
    return _Input(frame, Cloud(cloud.points, cloud.colors, origin), "outdoor" if outdoor else "indoor")


def _median_range(points: np.ndarray) -> float:
    import numpy as np

    sample = points[:: len(points) // 20_000 + 1]
    return float(np.median(np.linalg.norm(sample - np.median(sample, axis=0), axis=1))) if len(sample) else 0.0


def _preset_for(source: _Input, target: _Input) -> str:
    small, large = sorted((source, target), key=lambda it: _median_range(it.cloud.points))
    in_building = (
        _median_range(small.cloud.points) < _CAMERA_RANGE and _median_range(large.cloud.points) < _BUILDING_RANGE
    )
    return "indoor" if small.preset == "indoor" and (large.preset == "indoor" or in_building) else "outdoor"


def _with_origin(given: _Input, registrar: Registrar) -> Frame:
    """A cloud file's frame gets its sensor's position, unless it is a map that was merely started there."""
    from v3reg_ros.clouds.cloud_map import NEARLY, is_map
    from v3reg_ros.clouds.virtual_views import share_in_sight

    frame, origin = given.frame, given.cloud.viewpoint
    if origin is None or frame.origin is not None:
        return frame
    if is_map(frame, registrar.config.surface, NEARLY) and share_in_sight(frame.points, origin) < _LEAST_IN_SIGHT:
        return frame
    return replace(frame, origin=origin)


def _read_prior(path: Path, points: np.ndarray) -> np.ndarray:
    import numpy as np

    from v3reg_ros.datasets.files import read_matrix
    from v3reg_ros.geometry.se3 import as_rigid

    given = read_matrix(path, 4)
    prior = as_rigid(given, str(path))
    # A rounded rotation is made exact about the source's middle: about a map's far origin, it would move by metres.
    if len(points):
        prior[:3, 3] += (given - prior[: len(given)])[:3, :3] @ np.median(points, axis=0)
    return prior


def _read_rgbd(depth: Path, color: Path, args: argparse.Namespace) -> Frame:
    from v3reg_ros.datasets.files import read_color, read_depth
    from v3reg_ros.frame import Frame

    scale = 1000 if args.depth_scale is None else args.depth_scale
    if not 1 <= scale < math.inf:
        raise ValueError(f"--depth-scale is {scale:g}: give the units in a metre, such as 1000 for millimetres")
    color_intrinsics = read_intrinsics(args.color_intrinsics) if args.color_intrinsics else None
    return Frame.from_rgbd(
        read_color(color), read_depth(depth, scale), read_intrinsics(args.intrinsics), color_intrinsics
    )


def read_intrinsics(text: str) -> np.ndarray:
    import numpy as np

    from v3reg_ros.datasets.files import read_matrix

    if Path(text).is_file():
        return read_matrix(Path(text), 3)
    try:
        fx, fy, cx, cy = map(float, text.replace(",", " ").split())
    except ValueError:
        raise ValueError(f"the intrinsics {text!r} are neither fx,fy,cx,cy nor a file with a 3x3 matrix") from None
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def _verdict(result: Registration) -> str:
    verdict = "accepted" if result.accepted else f"rejected ({result.reason})"
    return f"{verdict}: confidence {result.confidence:.3f}, overlap {result.overlap:.0%}"


def _as_text(result: Registration, preset: str, source: _Input, target: _Input) -> str:
    """Comments round a matrix, so that the output is itself a pose file."""
    from v3reg_ros.evaluation.metrics import pose_error
    from v3reg_ros.geometry.se3 import invert

    lines = [f"# {_verdict(result)}, preset {preset}", "# T_target_source"]
    # A georeferenced point lies 1e7 m along the rotation's lever, so every digit counts.
    lines += [" ".join(f"{value:19.16f}" for value in row) for row in result.T_target_source]
    if source.pose is not None and target.pose is not None:
        error = pose_error(result.T_target_source, invert(target.pose) @ source.pose, source.frame.points)
        lines.append(f"# {error.rotation:.2f} degrees and {error.translation:.3f} m from the recording's own poses")
    return "\n".join(lines)


def _as_json(result: Registration, preset: str) -> str:
    from v3reg_ros.evaluation.results import to_json

    fields = ("accepted", "reason", "confidence", "overlap", "T_target_source", "covariance", "timings")
    header = {"format": "v3reg_ros registration", "version": RESULTS_VERSION, "preset": preset}
    return to_json(header | {name: getattr(result, name) for name in fields}, indent=None)


def _draw(result: Registration, source: _Input, target: _Input) -> np.ndarray:
    """In their own colours where they have any, and beside that with the source in orange and the target in blue."""
    import numpy as np

    from v3reg_ros.evaluation.picture import draw_clouds, draw_pair

    T, size = result.T_target_source, (960, 720)
    panels = [draw_pair(source.cloud, target.cloud, T, target.up, size, _verdict(result))]
    if source.cloud.colors is not None or target.cloud.colors is not None:
        panels.append(draw_clouds([source.cloud.moved(T), target.cloud], target.up, size=size))
    return np.hstack(panels)
