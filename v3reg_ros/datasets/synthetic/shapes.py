"""Meshes from formulae: the three solids, and cloth."""

import itertools
from functools import cache

import cv2
import numpy as np

from v3reg_ros.datasets.synthetic.assets import Model, Part


def grid_faces(rows: int, columns: int) -> np.ndarray:
    """(F, 3) the triangles of a grid of vertices in row order."""
    corner = (np.arange(rows - 1)[:, None] * columns + np.arange(columns - 1)).ravel()
    return (corner[:, None] + [0, 1, columns + 1, 0, columns + 1, columns]).reshape(-1, 3).astype(np.int32)


def _model(name: str, *grids: np.ndarray) -> Model:
    """From sheets (rows, columns, 3) within [-1, 1]^3."""
    starts = np.cumsum([0, *(grid.size // 3 for grid in grids)]).tolist()
    faces = np.concatenate([grid_faces(*grid.shape[:2]) + start for grid, start in zip(grids, starts, strict=False)])
    vertices = (np.concatenate([grid.reshape(-1, 3) for grid in grids]) + (0, 0, 1)).astype(np.float32)
    a, b, c = vertices[faces.T]
    faces = faces[np.linalg.norm(np.cross(b - a, c - a), axis=1) > 1e-7]
    uv = np.zeros((len(faces), 3, 2), np.float32)
    return Model(name, np.full(3, 2.0), vertices, faces, uv, (Part(len(faces)),), np.zeros((0, 4)))


def _revolved(radii: np.ndarray | list, heights: np.ndarray | list, sides: int) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, sides + 1)
    x, y = np.outer(radii, np.cos(angle)), np.outer(radii, np.sin(angle))
    return np.stack([x, y, np.outer(heights, np.ones(sides + 1))], axis=2)


def _globe(sides: int) -> np.ndarray:
    latitude = np.linspace(-np.pi / 2, np.pi / 2, sides // 2 + 1)
    return _revolved(np.cos(latitude), np.sin(latitude), sides)


def _sag(sides: int) -> float:
    """How far, on average, a polygon lies inside its unit circle. Round solids grow by it, to keep their size."""
    return (np.pi / sides) ** 2 / 3


def _ripples(rng: np.random.Generator, cells: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    return cv2.resize(rng.standard_normal(cells), shape[::-1], interpolation=cv2.INTER_CUBIC)


@cache
def box() -> Model:
    square = np.array(list(itertools.product((-1.0, 1.0), repeat=2))).reshape(2, 2, 2)
    return _model("box", *(np.insert(square, axis, side, axis=2) for axis in range(3) for side in (-1, 1)))


@cache
def cylinder(sides: int) -> Model:
    r = 1 + _sag(sides)
    profiles = (([0, r], [-1, -1]), ([r, r], [-1, 1]), ([r, 0], [1, 1]))
    return _model("cylinder", *(_revolved(radii, heights, sides) for radii, heights in profiles))


@cache
def sphere(sides: int) -> Model:
    return _model("sphere", _globe(sides) * (1 + 1.75 * _sag(sides)))


@cache
def cushion(seed: int) -> Model:
    """A box with rounded edges and a slightly uneven skin."""
    rng, globe = np.random.default_rng(seed), _globe(24)
    points = globe / np.linalg.norm(globe, rng.uniform(5, 12), axis=2, keepdims=True)
    waves = rng.normal(0, 3, (3, 6))
    return _model("cushion", points * (1 + 0.006 * np.sin(points @ waves + np.arange(6)).sum(axis=2, keepdims=True)))


@cache
def vessel(seed: int) -> Model:
    """A jar, can, cup or pot, turned from a random outline."""
    rng = np.random.default_rng(seed)
    radii = np.clip(0.9 + rng.uniform(0, 0.35) * _ripples(rng, (1, 4), (1, 8))[0], 0.25, None)
    radii[-2:] *= rng.choice((1, 1, 0.4))
    rim = radii[-1] / radii.max()
    mouth = _revolved([rim, 0.9 * rim, 0.8 * rim, 0], [1, 1, *[rng.choice((1, 0.2))] * 2], 14)
    return _model("vessel", _revolved(radii / radii.max(), np.linspace(-1, 1, 8), 14), mouth)


@cache
def lump(seed: int) -> Model:
    """A bag or a bundle."""
    rng, globe = np.random.default_rng(seed), _globe(20)
    points = globe / np.linalg.norm(globe, rng.uniform(2, 5), axis=2, keepdims=True)
    dents = abs(np.sin(points @ rng.normal(0, 2.5, (3, 5)) + np.arange(5))).mean(axis=2, keepdims=True)
    return _model("lump", np.maximum(points * (1.25 - 0.5 * dents), -1))


@cache
def heap(seed: int) -> Model:
    """Crumpled cloth, with a ragged outline on its underside."""
    rng, shape = np.random.default_rng(seed), (22, 22)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    folds = 1 - 0.3 * abs(_ripples(rng, (4, 6), shape)) - 0.15 * abs(_ripples(rng, (10, 7), shape))
    z = 2 * np.clip(folds, 0.1, 1) * np.sqrt((1 - x**4) * (1 - y**4)) - 1
    x, y = (0.85 * axis + 0.1 * _ripples(rng, (4, 4), shape) for axis in (x, y))
    return _model("heap", np.stack([x, y, z], axis=2))


@cache
def curtain(seed: int) -> Model:
    """Cloth that hangs in folds, across x."""
    rng, shape = np.random.default_rng(seed), (5, 56)
    z, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    y = np.sin(rng.uniform(10, 22) * x + 1.3 * _ripples(rng, (2, 7), shape)) * (0.75 - 0.25 * z)
    return _model("curtain", np.stack([x, y, z], axis=2))
