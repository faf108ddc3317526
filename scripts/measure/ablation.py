"""Recall, usable poses and wrong poses on RGB-D pair lists, with one part of the registrar changed at a time."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from v3reg_ros import Registrar
from v3reg_ros.datasets import open_sequence
from v3reg_ros.datasets.clouds import INDOOR_VOXEL, thin
from v3reg_ros.datasets.pair_lists import read_pair_list
from v3reg_ros.evaluation.metrics import DOUBT, RMSE_RULE, pose_error
from v3reg_ros.geometry.se3 import invert

NO_VOTES = {"pose.constants.DECISIVE": -1}
NO_CONSENSUS = {"pose.search.consistent_poses": lambda *_: np.eye(4)[None]}
# Settings, and names within the package that are replaced.
VARIANTS = {
    "The preset": ({}, {}),
    "No Hough votes": ({"pose.rematch": 0}, NO_VOTES),
    "No consensus": ({}, NO_CONSENSUS),
    "No rematch": ({"pose.rematch": 0}, {}),
    "No screening of votes": ({}, {"pose.constants.SLIGHT_VIOLATION": 1e9}),
    "No alias search": ({}, {"pose.judgement.alias_plausibility": lambda *_: 0.0}),
    "With LGR's poses": ({"model.matching.local_poses": 12}, {}),
    "With TACGAF's first pose": ({"model.fusion.first_pose": True}, {}),
    "No transformer": ({}, {"model.transformer.Transformer.forward": lambda _, a, b, *__: ((a, b), None)}),
    "108 tokens": ({"model.vision.tokens": 108}, {}),
}


def outcomes(registrar: Registrar, folder: Path, pair_list: Path) -> list[tuple[str, float, bool]]:
    """Each pair's band, its error over the largest that is right, and whether it was accepted."""
    sequence, pairs, frames, rows = open_sequence(folder), read_pair_list(pair_list), {}, []
    for name in {name for pair in pairs for name in (pair.source, pair.target)}:
        frame = (sample := sequence[name]).frame()
        frames[name] = registrar.encode(frame), sample.T_world_sensor, thin(frame.points, INDOOR_VOXEL)
    for pair in pairs:
        (source, T_source, points), (target, T_target, _) = frames[pair.source], frames[pair.target]
        result = registrar.register(source, target)
        error = pose_error(result.T_target_source, invert(T_target) @ T_source, points)
        rows.append((pair.band, RMSE_RULE.excess(error), result.accepted))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="FOLDER LIST")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    args = parser.parse_args()
    for variant in args.only:
        with ExitStack() as stack:
            for name, value in VARIANTS[variant][1].items():
                stack.enter_context(patch(f"v3reg_ros.{name}", value))
            tested = Registrar.from_preset("indoor", overrides=VARIANTS[variant][0])
            scenes = zip(args.paths[::2], args.paths[1::2], strict=True)
            bands, excess, accepted = map(
                np.array, zip(*(row for it in scenes for row in outcomes(tested, *it)), strict=True)
            )
        shares = [
            [100 * kept[bands == band].mean() for band in ("high", "low", "tiny")]
            for kept in (excess < 1, accepted & (excess < 1))
        ]
        cells = [" / ".join(f"{share:.1f}" for share in row) for row in shares]
        print(f"| {variant} | {cells[0]} | {cells[1]} | {(accepted & (excess >= DOUBT)).sum()} |", flush=True)
