"""Clouds coloured by the expert that SAGE's router sends each point to."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from scipy.spatial import KDTree

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.encoding import Encoding
from v3reg_ros.evaluation.benchmark import Problem
from v3reg_ros.evaluation.methods import Method, V3Reg
from v3reg_ros.evaluation.picture import draw_clouds
from v3reg_ros.evaluation.report import Image
from v3reg_ros.geometry.se3 import transform_points

# Ten strong colours, then their pale counterparts.
_PALETTE = colormaps["tab20"](np.r_[0:20:2, 1:20:2], bytes=True)[:, :3]


def expert_colors(encoding: Encoding) -> np.ndarray | None:
    """(N, 3) RGB for the encoding's points. None if the network has no experts."""
    if encoding.features is None or (experts := encoding.features.experts) is None:
        return None
    points = transform_points(encoding.T_working_sensor, encoding.points).astype(np.float32)
    return _PALETTE[experts.cpu().numpy()[KDTree(encoding.features.points.cpu().numpy()).query(points)[1]]]


def expert_pictures(problem: Problem, method: Method, up: tuple[float, ...]) -> Iterator[Image]:
    """One for each frame, if the method has experts."""
    if not isinstance(method, V3Reg) or method.registrar.network.router is None:
        return
    for name, frame in (("source", problem.source), ("target", problem.target)):
        encoding = method.prepare(frame)
        if (colors := expert_colors(encoding)) is not None:
            picture = draw_clouds([Cloud(encoding.points, colors, frame.origin)], up, size=(720, 400))
            yield Image.of_picture(picture, f"The {name}, with a colour for each expert of the first block.")
