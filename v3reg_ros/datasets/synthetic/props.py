"""Small things that stand on furniture and floors, and a person. Each stands at its builder's origin, facing +y."""

import numpy as np

from v3reg_ros.datasets.synthetic.solids import PLAIN, Builder, Material
from v3reg_ros.datasets.synthetic.textures import random_color

DARK, WHITE, STEEL = (0.13, 0.13, 0.14), (0.96, 0.95, 0.93), (0.6, 0.61, 0.63)


def colored(b: Builder, texture: str = "paint", repeat: float | None = 0.3) -> Material:
    return b.material(texture, random_color(b.rng, 0.75, (0.35, 1)), repeat)


def mug(b: Builder) -> None:
    glaze = colored(b, b.pick("paint", "pattern"), 0.15)
    b.cylinder((0, 0, 0), 0.085, 0.1, glaze)
    b.cylinder((0, 0, 0.1), 0.072, 0.001, b.material("paint", (0.22, 0.15, 0.1)))
    b.box((0.055, 0, 0.025), (0.03, 0.012, 0.055), glaze)


def bottle(b: Builder) -> None:
    glass, width, height = colored(b), b.rng.uniform(0.055, 0.09), b.rng.uniform(0.1, 0.2)
    b.cylinder((0, 0, 0), width, height, glass)
    b.cylinder((0, 0, 0.2 * height), width + 0.002, 0.55 * height, b.material("poster", repeat=0.12))
    b.sphere((0, 0, height - 0.6 * width), (width, width, 1.2 * width), glass)
    b.cylinder((0, 0, height), 0.35 * width, 1.1 * width, glass)


def vase(b: Builder) -> None:
    glaze, width = colored(b, b.pick("stone", "pattern"), 0.2), b.rng.uniform(0.1, 0.17)
    b.sphere((0, 0, -0.01), (width, width, 1.15 * width), glaze)
    b.cylinder((0, 0, 0), 0.45 * width, 1.5 * width, glaze)


def carton(b: Builder) -> None:
    b.box((0, 0, 0), b.rng.uniform((0.08, 0.04, 0.05), (0.2, 0.14, 0.24)), b.material("poster", repeat=None))


def book_pile(b: Builder) -> None:
    for level in range(b.rng.integers(1, 5)):
        book = b.at(0, 0, 0.028 * level, b.rng.normal(0, 0.25))
        width, length = b.rng.uniform((0.13, 0.19), (0.18, 0.25))
        book.box((0, 0, 0), (width - 0.006, length - 0.006, 0.022), b.material("paint", WHITE))
        book.box((0, 0, 0.022), (width, length, 0.006), b.material("poster", repeat=None))


def paper(b: Builder) -> None:
    b.box((0, 0, 0), (0.21, 0.297, b.rng.uniform(0.001, 0.006)), b.material("page", repeat=None))


def fruit(b: Builder) -> None:
    b.cylinder((0, 0, 0), 0.21, 0.02, b.material("paint", WHITE))
    for angle in np.arange(3) * 2.1:
        skin = b.material("stone", (b.rng.uniform(0.7, 1), b.rng.uniform(0.2, 0.8), 0.15), 0.3)
        b.at(0, 0, 0.015, angle).sphere((0.047, 0, 0), (0.075,) * 3, skin)


def plant(b: Builder, height: float = 0.3) -> None:
    b.cylinder((0, 0, 0), 0.3 * height, 0.27 * height, colored(b, "stone"))
    b.cylinder((0, 0, 0.27 * height), 0.26 * height, 0.002, b.material("stone", (0.2, 0.15, 0.1)))
    b.cylinder((0, 0, 0), 0.02 * height, 0.7 * height, b.material("paint", (0.3, 0.27, 0.14)))
    for leaf in range(int(6 + 14 * height)):
        green = b.material("foliage", b.rng.uniform(0.8, 1.3) * np.array([0.3, 0.55, 0.22]), 0.8)
        stalk = b.at(0, 0, b.rng.uniform(0.27, 0.7) * height, 2.4 * leaf, b.rng.uniform(0.2, 1.2))
        stalk.sphere((0, 0, 0), np.array([0.12, 0.015, 0.38]) * height, green)


def lamp(b: Builder, height: float = 0.42) -> None:
    steel = b.material("paint", STEEL if b.rng.random() < 0.5 else DARK)
    b.cylinder((0, 0, 0), 0.11 + 0.1 * height, 0.02, steel)
    b.cylinder((0, 0, 0), 0.022, height - 0.1, steel)
    shade = b.material("fabric", (1.1, 1.02, 0.84), 0.4, glows=True)
    b.cylinder((0, 0, 0.9 * height - 0.12), 0.17 + 0.12 * height, 0.1 * height + 0.12, shade)


def computer(b: Builder) -> None:
    case, width = b.material("paint", DARK), b.rng.uniform(0.42, 0.62)
    b.cylinder((0, 0, 0), 0.2, 0.015, case)
    b.box((0, -0.03, 0), (0.05, 0.025, 0.25), case)
    b.box((0, 0, 0.1), (width, 0.03, 0.6 * width), case)
    screen = b.material(b.pick("page", "landscape"), (b.pick(0.1, 0.9, 0.9),) * 3, None, glows=True)
    b.box((0, 0.015, 0.115), (width - 0.03, 0.002, 0.6 * width - 0.03), screen)
    keys = b.material("keys", (b.pick(0.3, 0.95),) * 3, None)
    b.at(0, 0.27, 0, b.rng.normal(0, 0.1)).box((0, 0, 0), (0.42, 0.14, 0.02), keys)
    b.sphere((-0.3, 0.27, -0.01), (0.06, 0.1, 0.045), case)


_CLUTTER = (mug, mug, bottle, vase, carton, carton, book_pile, book_pile, paper, paper, fruit, plant)


def clutter(b: Builder, width: float, depth: float, density: float = 0.55) -> None:
    """Strew things over a rectangle round the origin, at most one to a cell."""
    columns, rows = max(int(width / 0.27), 1), max(int(depth / 0.27), 1)
    for cell in np.argwhere(b.rng.random((columns, rows)) < density):
        x, y = ((cell + b.rng.uniform(0.35, 0.65, 2)) / (columns, rows) - 0.5) * (width, depth)
        b.pick(*_CLUTTER)(b.at(x, y, 0, b.rng.uniform(0, 2 * np.pi)))


def person(b: Builder) -> None:
    shirt, trousers = (Material(PLAIN, random_color(b.rng, 0.8, (0.2, top)), 0.3) for top in (1, 0.5))
    skin = Material(PLAIN, b.rng.uniform(0.4, 1) * np.array([0.95, 0.74, 0.62]), 1)
    for side in (-1, 1):
        b.cylinder((0.095 * side, 0.05 * side, 0), 0.16, 0.92, trousers)
        b.sphere((0.095 * side, 0.05 * side + 0.06, -0.03), (0.12, 0.3, 0.14), Material(PLAIN, DARK, 1))
        b.sphere((0.23 * side, 0, 0.8), (0.11, 0.12, 0.66), shirt)
        b.sphere((0.23 * side, 0, 0.72), (0.05, 0.08, 0.15), skin)
    b.sphere((0, 0, 0.72), (0.43, 0.27, 0.82), shirt)
    b.sphere((0, 0, 1.28), (0.5, 0.22, 0.22), shirt)
    b.sphere((0, 0.01, 1.51), (0.17, 0.2, 0.24), skin)
    b.sphere((0, -0.015, 1.58), (0.185, 0.2, 0.19), Material(PLAIN, (0.2, 0.15, 0.1), 0.2))
