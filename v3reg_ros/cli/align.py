"""Align a folder of RGB-D views or cloud files, in any order. The exit status is 3 unless all of them join."""

from __future__ import annotations

import argparse
import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from v3reg_ros.cli.output_files import check_outputs
from v3reg_ros.cli.progress import stages
from v3reg_ros.cli.register import REJECTED, read_intrinsics
from v3reg_ros.cli.registrar_options import add_registrar_options, load_registrar

if TYPE_CHECKING:
    from v3reg_ros.datasets.views import DepthCamera, Views

_FILES = "poses.json", "map.v3map", "cloud.ply", "report.html"
_SAMPLED_VIEWS, _LISTED_VIEWS = 5, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="cloud files, a 3DMatch, TUM or KITTI recording, or color/ and depth/")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help=f"the folder for {', '.join(_FILES)}")
    add("--force", action="store_true", help="replace those files if they exist")
    add("--voxel", type=float, metavar="METRES", help="the cloud's spacing (default: as suits the views)")
    add("--sensor-at-origin", action="store_true", help="each cloud file is in its sensor's frame: check free space")
    add = parser.add_argument_group("images in color/ and depth/, paired by name").add_argument
    add("--intrinsics", metavar="K", help="the depth camera's fx,fy,cx,cy, or a file with its 3x3 matrix")
    add("--color-intrinsics", metavar="K", help="the colour camera's, if its images are not aligned to the depth")
    add("--depth-scale", type=float, metavar="UNITS", help="depth units in a metre (default: 1000)")
    add_registrar_options(parser)


def run(args: argparse.Namespace) -> int:
    if os.path.realpath(args.output) == os.path.realpath(args.folder):
        raise ValueError(f"{args.output} holds the views: name another folder for the results")
    if args.voxel is not None and not 0 < args.voxel < math.inf:
        raise ValueError(f"--voxel is {args.voxel:g}: give metres, such as 0.02")
    poses, map_file, cloud_file, page = outputs = [args.output / name for name in _FILES]
    check_outputs(outputs, list(args.folder.iterdir()) if args.folder.is_dir() else [], args.force)
    from v3reg_ros.datasets.cloud_files import write_cloud
    from v3reg_ros.datasets.views import open_views
    from v3reg_ros.evaluation.alignment_report import report
    from v3reg_ros.evaluation.report import Table, print_table, write_report
    from v3reg_ros.mapping.export import fused_cloud
    from v3reg_ros.mapping.joining.output import write_new_map
    from v3reg_ros.mapping.joining.views import align_views, check_count
    from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT
    from v3reg_ros.runtime.outputs import written_whole
    from v3reg_ros.runtime.threads import stop_other_pools

    check_count(len(views := open_views(args.folder, _camera(args), args.sensor_at_origin)))
    stop_other_pools()
    registrar = load_registrar(args, preset := args.preset or _preset(views))
    with stages() as progress:
        result = align_views(registrar, views, progress)
        progress("Writing", 0, len(outputs))
        groups = [{name: T.tolist() for name, T in group.items()} for group in result.groups]
        with written_whole(poses) as draft:
            draft.write_text(json.dumps({"groups": groups}) + "\n")
        write_new_map(map_file, result.map)
        write_cloud(cloud_file, cloud := fused_cloud(result.map.segment(MAP_SEGMENT), args.voxel))
        details = {"folder": args.folder, "preset": preset, "registrar": registrar.config.model_dump()}
        write_report(page, report(args.folder.resolve().name, result, cloud, details))
        progress("Writing", len(outputs), len(outputs))
    if left_out := list(result.left_out.items()):
        more = f"The report has {len(left_out) - _LISTED_VIEWS} more." * (len(left_out) > _LISTED_VIEWS)
        print_table(Table("Left out", ["View", "Why"], left_out[:_LISTED_VIEWS], more, labels=2))
    print(f"{len(result.groups[0])} of {len(views)} views joined. Report: {page}")
    return REJECTED if left_out else 0


def _camera(args: argparse.Namespace) -> DepthCamera | None:
    from v3reg_ros.datasets.views import DepthCamera

    if not args.intrinsics:
        if args.color_intrinsics or args.depth_scale is not None:
            raise ValueError("--color-intrinsics and --depth-scale go with --intrinsics")
        return None
    color = read_intrinsics(args.color_intrinsics) if args.color_intrinsics else None
    return DepthCamera(read_intrinsics(args.intrinsics), color, 1000 if args.depth_scale is None else args.depth_scale)


def _preset(views: Views) -> str:
    """By the size of a few of them. One that cannot be read is reported later."""
    import numpy as np

    from v3reg_ros.mapping.joining.output import preset_for

    ranges = []
    for read in list(views.values())[:: len(views) // _SAMPLED_VIEWS + 1]:
        with suppress(OSError, ValueError):
            if len(points := read().points):
                ranges.append(float(np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1))))
    return preset_for(ranges)
