"""Which way is up and where the floor lies, from surfaces alone: floors and tables are level, and walls are plumb."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.geometry.voxels import downsample, fit_voxel
from v3reg_ros.mapping.bend import is_depth_image, straightened
from v3reg_ros.mapping.keyframe import Keyframe

_PATCHES, _NEIGHBOURS, _FEWEST_PATCHES = 1500, 9, 50
_TRIALS, _JUDGES = 120, 1500
# The cosine of the angle from the guess within which up is looked for.
_CONE = np.cos(np.radians(50))
# Radians: the scatter of a flat surface's normals.
_SCATTER = np.radians(4)
# The share of the surface that must hold the tilt about each horizontal axis. One wall holds only one.
_LEAST_HOLD = 0.05
# A surface faces up from this cosine, and may be the floor from this share of all that was seen.
_FACES_UP, _LEAST_FLOOR = 0.95, 0.015
# A floor's thickness, as a share of the median range.
_THICKNESS = 0.02


class Patches(NamedTuple):
    """points, normals: (N, 3) an even sample of surface, facing the sensor."""

    points: np.ndarray
    normals: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, origin: np.ndarray | None) -> Patches:
        """points: (N, 3) evenly thinned, as an encoding's are. Without an origin, they face their middle."""
        if len(points) < _FEWEST_PATCHES:
            return cls(np.zeros((0, 3)), np.zeros((0, 3)))
        centre = np.median(points, axis=0) if origin is None else origin
        about = (points - centre).astype(np.float32)
        size = fit_voxel(about, 0.04 * float(np.median(np.linalg.norm(about, axis=1))) + 1e-6, 0, _PATCHES)
        about = downsample(about, size)[0]
        normals = plane_normals(about, nearest(about, about, _NEIGHBOURS).indices, _NEIGHBOURS)
        return cls(about + centre.astype(np.float32), normals)

    @classmethod
    def of_keyframe(cls, keyframe: Keyframe) -> Patches:
        points, origin = np.asarray(keyframe.points), keyframe.frame.origin
        return cls.of(straightened(points, keyframe.bend) if is_depth_image(points, origin) else points, origin)

    @classmethod
    def joined(cls, parts: Sequence[Patches]) -> Patches:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def moved(self, T: np.ndarray) -> Patches:
        return Patches(transform_points(T, self.points.astype(np.float64)), self.normals @ T[:3, :3].T)

    def facing(self, up: np.ndarray) -> np.ndarray:
        """(n, 3) the points of level surfaces that were seen from above."""
        return self.points[self.normals @ up > _FACES_UP]


def find_up(normals: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """The unit vector near a guess (3,) to which most normals (N, 3) are parallel or square, if they settle it."""
    if len(normals) < _FEWEST_PATCHES:
        return None
    first, second = normals[np.random.default_rng(0).integers(len(normals), size=(2, 4 * _TRIALS))]
    corners = np.cross(first, second)
    lengths = np.linalg.norm(corners, axis=1)
    corners = (corners * np.sign(corners @ guess)[:, None])[lengths > 0.7] / lengths[lengths > 0.7, None]
    trials = np.concatenate([each[each @ guess > _CONE][: _TRIALS // 2] for each in (first, corners)])
    if not len(trials):
        return None
    level, plumb = _fits(normals[:: len(normals) // _JUDGES + 1] @ trials.T)
    # A room's three axes fit alike, so the guess chooses among them.
    up = trials[np.argmax((level + plumb / 2).sum(axis=0) * (trials @ guess) ** 2)].astype(np.float64)
    for _ in range(8):
        level, plumb = _fits(normals @ up)
        stiffness, axes = np.linalg.eigh((normals.T * (plumb - level)) @ normals)
        up = axes[:, 0] * np.sign(axes[:, 0] @ up)
    held = stiffness[1] - stiffness[0] > _LEAST_HOLD * len(normals)
    return up if held and up @ guess > _CONE else None


def lowest_level(heights: np.ndarray, patches: int, median_range: float) -> float | None:
    """The lowest height at which many level points (n,) lie, out of so many patches in all."""
    heights, thickness = np.sort(heights), _THICKNESS * median_range
    counts = np.searchsorted(heights, heights + 2 * thickness) - np.arange(len(heights))
    enough = np.flatnonzero(counts >= max(_LEAST_FLOOR * patches, _FEWEST_PATCHES / 4))
    if not len(enough):
        return None
    height = heights[enough[0]] + thickness
    for _ in range(3):
        height = np.median(heights[np.abs(heights - height) <= 2 * thickness])
    return float(height)


def fit_floor(points: np.ndarray, up: np.ndarray, through: np.ndarray, median_range: float) -> np.ndarray:
    """A plane (4,) that gives heights in homogeneous coordinates, fitted to level points (n, 3) from a first guess.

    A small patch of floor hardly tilts it.
    """
    offsets, thickness = points - through, _THICKNESS * median_range
    heights = offsets @ up
    rows = np.column_stack([offsets - heights[:, None] * up, np.ones(len(points))])
    stiffness, fit = np.diag([*[20 * median_range**2] * 3, 1e-6]), np.zeros(4)
    for width in (4, 3, 2, 2, 2):
        weighted = rows.T * np.maximum(1 - ((heights - rows @ fit) / (width * thickness)) ** 2, 0) ** 2
        fit = np.linalg.solve(weighted @ rows + stiffness, weighted @ heights)
    normal = up - fit[:3]
    return np.append(normal, -normal @ through - fit[3]) / np.linalg.norm(normal)


def _fits(cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From 0 to 1, how level and how plumb the surfaces are whose normals have these cosines with up."""
    squares = np.minimum(cosines**2, 1)
    return (1 + (1 - squares) / _SCATTER**2) ** -2, (1 + squares / _SCATTER**2) ** -2
