"""A straight street along x, with its road at z = 0."""

import itertools
from dataclasses import replace

import numpy as np

from v3reg_ros.datasets.synthetic import props
from v3reg_ros.datasets.synthetic.props import DARK, STEEL, WHITE
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.solids import Builder, Material
from v3reg_ros.datasets.synthetic.textures import random_color

# The street goes on this far beyond where a sensor may be, so that its ends do not show.
_RUN_OUT = 55.0
_KERB = 0.13
_GRASS = (0.5, 0.6, 0.3)


def street(b: Builder, name: str, length: float = 60.0) -> Scene:
    """A street on which a sensor may drive from x = 0 to `length`."""
    rng, start, end = b.rng, -_RUN_OUT, length + _RUN_OUT
    half_road, pavement = rng.uniform(4.8, 7.5), rng.uniform(2, 4)
    built_up, leafy, parked = rng.uniform((0.15, 0.1, 0.1), (1.1, 1, 0.85))
    ground, middle, span = b.shadowless(), length / 2, end - start + 200
    ground.box((middle, 0, -1.02), (span, 300, 1), b.material("foliage", _GRASS, 6))
    ground.box((middle, 0, -1), (span, 2 * half_road + 0.1, 1), b.material("stone", (rng.uniform(0.36, 0.52),) * 3, 5))
    _mark_road(ground, start, end, half_road)
    paving = b.material("tiles", np.array([0.74, 0.72, 0.68]) * rng.uniform(0.85, 1.1), 3)
    for yaw in (0, np.pi):
        side = b.at(middle, 0, 0, yaw).at(0, -half_road)
        side.shadowless().box((0, -pavement / 2 - 0.1, -1), (span, pavement, 1 + _KERB), paving)
        side.shadowless().box((0, -0.08, -1), (span, 0.16, 1.01 + _KERB), b.material("stone", (0.8, 0.8, 0.78), 2))
        reach = (end - start) / 2
        _frontage(side.at(0, -pavement), reach, built_up)
        _kerbside(side, reach, leafy, parked)
    bounds = np.array([[start + 25, -half_road - 9, -1.5], [end - 15, half_road + 9, 11]])
    roam = np.array([[0, -2.0, 1.5], [length, 2.0, 1.95]])
    sun = np.array([*rng.uniform(-0.9, 0.9, 2), 1]) * 1e4
    return Scene(name, b.solids(), tuple(b.textures), bounds, roam, bounds, sun[None], outdoor=True)


def _mark_road(b: Builder, start: float, end: float, half_road: float) -> None:
    paint, pitch = b.material("stone", (1.05, 1.05, 1), 2), b.rng.uniform(6, 12)
    for x in np.arange(start, end, pitch):
        b.box((x, 0, 0), (0.4 * pitch, 0.14, 0.003), paint)
    for side in (-1, 1):
        b.box(((start + end) / 2, side * (half_road - 2.15), 0), (end - start, 0.12, 0.003), paint)
    for x in b.rng.uniform(start, end, b.rng.poisson((end - start) / 150)):
        for y in np.arange(2.8 - half_road, half_road - 2.5):
            b.box((x, y, 0), (3, 0.5, 0.004), paint)
    for x in b.rng.uniform(start, end, int((end - start) / 14)):
        tar, y = b.material("stone", (b.rng.uniform(0.28, 0.5),) * 3, 2), b.rng.uniform(-3, 3)
        b.box((x, y, 0), (*b.rng.uniform(0.6, (4, 1.5)), b.rng.uniform(0.001, 0.002)), tar)


def _frontage(b: Builder, reach: float, built_up: float) -> None:
    """Plots behind y = 0: blocks and houses, or groves."""
    x = -reach
    while x < reach:
        width = b.rng.uniform(8, 20)
        plot = b.at(x + width / 2, 0)
        if b.rng.random() < built_up:
            setback = b.pick(0.05, b.rng.uniform(1.5, 7))
            _building(plot.at(0, -setback), width)
            if setback > 1:
                _boundary(plot, width)
        else:
            bank = b.rng.uniform((width, 8, 2), (2.5 * width, 18, 9))
            plot.sphere((0, -1 - bank[1] / 2, -0.65 * bank[2]), bank, b.material("foliage", _GRASS, 6))
            for position in b.rng.uniform((-width / 2, -14), (width / 2, -1.5), (b.rng.integers(2, 6), 2)):
                b.pick(_tree, _tree, _bush)(plot.at(*position))
        x += width + b.pick(0, 0, b.rng.uniform(2, 9))


def _building(b: Builder, width: float) -> None:
    rng, depth = b.rng, b.rng.uniform(8, 12)
    storey = rng.uniform(2.8, 3.3)
    height = 3.2 + 2 * storey * int(rng.integers(1, 3))
    base = b.material(b.pick("brick", "stone"), random_color(rng, 0.25, (0.6, 1)), 2.5)
    b.box((0, -depth / 2, -0.1), (width, depth, 3.3), base)
    b.box((0, -depth / 2, 3.2), (width - 0.1, depth - 0.1, height - 3.2), b.material("facade", repeat=4 * storey))
    for z in (3.1, height):
        b.box((0, -depth / 2, z), (width + 0.3, depth + 0.4, 0.25), b.material("stone", WHITE, 4))
    if rng.random() < 0.6:
        side, tiles = depth / np.sqrt(2), b.material("brick", (0.7, 0.5, 0.45), 4)
        b.at(0, -depth / 2, height, tilt=np.pi / 4).box((0, 0, -side / 2), (width - 0.3, side - 0.2, side - 0.2), tiles)
    for x in np.arange(1.8 - width / 2, width / 2 - 1.5, rng.uniform(2.8, 4)):
        if rng.random() < 0.3:
            b.box((x, 0, 0), (1.2, 0.12, 2.3), props.colored(b, "wood", 2))
        else:
            b.box((x, 0, 0.85), (2.1, 0.1, 1.7), b.material("paint", WHITE))
            b.box((x, 0, 0.95), (1.9, 0.12, 1.5), b.material("abstract", (0.3, 0.35, 0.4), None))
        if rng.random() < 0.2:
            b.at(x, 0.5, 2.65, tilt=-0.35).box((0, 0, 0), (2.5, 1.2, 0.06), props.colored(b, "pattern", 3))
        if rng.random() < 0.25:
            b.box((x, 0.5, 3.2 + storey), (2.4, 1.0, 0.9), base)


def _boundary(b: Builder, width: float) -> None:
    hedge, wall = _leaves(b, np.array([0.3, 0.48, 0.22]), 0.06), b.material("brick", repeat=2)
    size = (width * b.rng.uniform(0.4, 0.8), b.rng.uniform(0.25, 0.9), b.rng.uniform(0.7, 1.8))
    b.box((b.rng.uniform(-0.1, 0.1) * width, -0.5, 0), size, hedge if size[1] > 0.5 else wall)
    _bush(b.at(b.rng.uniform(-0.5, 0.5) * width, -1.3))


def _kerbside(b: Builder, reach: float, leafy: float, parked: float) -> None:
    """Cars on the road's side (+y) of the kerb; trees, lamps, signs and bins on the pavement."""
    rng = b.rng
    for x in np.arange(-reach, reach, 6.2):
        if rng.random() < parked:
            _car(b.at(x + rng.uniform(-0.6, 0.6), rng.uniform(1, 1.2), 0, rng.normal(0, 0.03)))
        spot, draw = b.at(x + rng.uniform(-2.5, 2.5), -rng.uniform(0.5, 1.1), _KERB), rng.random()
        if draw < 0.6 * leafy:
            _tree(spot)
        elif draw > 0.85:
            spot.cylinder((0, 0, 0), 0.08, 2.9, b.material("paint", STEEL))
            spot.box((0, 0, 2.2), (0.1, 0.65, 0.7), b.material("poster", repeat=None))
        elif draw > 0.72:
            spot.box((0, 0, 0), rng.uniform((0.5, 0.4, 0.8), (1.4, 0.7, 1.5)), props.colored(b, "stone", 2))
    steel = b.material("paint", STEEL)
    for x in np.arange(-reach + rng.uniform(0, 20), reach, rng.uniform(20, 35)):
        b.cylinder((x, -0.4, 0), 0.17, 7, steel)
        b.box((x, 0.4, 6.95), (0.2, 1.8, 0.12), steel)


def _leaves(b: Builder, green: np.ndarray, porosity: float) -> Material:
    return replace(b.material("foliage", green, 3), porosity=porosity)


def _crown(b: Builder, radius: float, clumps: int) -> None:
    green = b.rng.uniform((0.28, 0.45, 0.15), (0.5, 0.62, 0.28))
    for _ in range(clumps):
        size = radius * b.rng.uniform(0.6, 1.25, 3)
        base = radius * b.rng.uniform((-0.6, -0.6, -0.15), (0.6, 0.6, 1.1))
        b.sphere(base, size, _leaves(b, green * b.rng.uniform(0.8, 1.15), 0.1 * radius))


def _tree(b: Builder) -> None:
    trunk, radius = b.rng.uniform(2.6, 4.2), b.rng.uniform(1.4, 3)
    leaning = b.at(0, 0, -0.2, b.rng.uniform(0, 2 * np.pi), b.rng.uniform(0, 0.07))
    leaning.cylinder((0, 0, 0), b.rng.uniform(0.2, 0.55), trunk + radius, b.material("foliage", (0.42, 0.33, 0.25)))
    _crown(leaning.at(0, 0, trunk), radius, 11)


def _bush(b: Builder) -> None:
    _crown(b.at(0, 0, -0.3), b.rng.uniform(0.7, 1.4), 5)


def _car(b: Builder) -> None:
    rng, van = b.rng, b.rng.random() < 0.15
    length, width, waist = rng.uniform((3.8, 1.65, 0.82), (4.8, 1.85, 1.0))
    body = b.material("paint", random_color(rng, b.pick(0.1, 0.95), (0.15, 0.95)))
    glass, rubber = b.material("paint", (0.14, 0.18, 0.22)), b.material("paint", DARK)
    b.box((0, 0, 0.25), (length, width, waist - 0.25), body)
    b.box((0, 0, 0.22), (length + 0.12, width - 0.06, 0.2), rubber)
    cabin, rise = (0.7 * length, 1.0) if van else (0.36 * length, 0.5)
    b.box((-0.08 * length, 0, waist), (cabin, width - 0.16, rise), body if van else glass)
    b.box((-0.08 * length, 0, waist + rise), (cabin + 0.04, width - 0.14, 0.04), body)
    b.box((-0.08 * length, 0, waist), (0.12, width - 0.14, rise), body)
    for end in (-1, 1):
        if end > 0 or not van:
            screen = b.at(-0.08 * length + end * cabin / 2, 0, waist, np.pi / 2, np.pi / 4)
            screen.box((0, 0, -0.36), (width - 0.18, 0.72, 0.72), glass)
        b.box((end * length / 2, 0, 0.45), (0.03, 0.5, 0.11), b.material("page", repeat=None))
    for end, side in itertools.product((-1, 1), repeat=2):
        wheel = b.at(0.31 * end * length, side * (width / 2 - 0.09), 0.32, tilt=np.pi / 2)
        wheel.cylinder((0, 0, -0.11), 0.64, 0.22, rubber)
        wheel.cylinder((0, 0, -0.115), 0.38, 0.23, b.material("paint", STEEL))
        lens = b.material("paint", WHITE if end > 0 else (0.75, 0.08, 0.06))
        b.box((end * length / 2, side * (width / 2 - 0.22), waist - 0.22), (0.04, 0.36, 0.14), lens)
