"""Furniture. A piece has its back on y = 0 and faces +y, centred on x; chairs and tables are centred on both."""

import itertools
from dataclasses import dataclass

import numpy as np

from v3reg_ros.datasets.synthetic import props
from v3reg_ros.datasets.synthetic.props import DARK, STEEL, WHITE
from v3reg_ros.datasets.synthetic.solids import Builder, Material
from v3reg_ros.datasets.synthetic.textures import random_color


@dataclass(frozen=True)
class Style:
    """What a room's furniture has in common. `mess` is the share of each surface that clutter covers."""

    wood: Material
    cloth: Material
    lacquer: Material
    metal: Material
    paint: Material
    mess: float


def wood_tint(rng: np.random.Generator) -> np.ndarray:
    dark, pale = np.array([0.45, 0.29, 0.19]), np.array([0.98, 0.82, 0.6])
    return dark + rng.random() * (pale - dark)


def draw_style(b: Builder, mess: float) -> Style:
    return Style(
        b.material("wood", wood_tint(b.rng), 0.9),
        b.material("fabric", random_color(b.rng, 0.65, (0.35, 0.8)), 0.6),
        b.material("paint", WHITE if b.rng.random() < 0.5 else random_color(b.rng, 0.4, (0.4, 0.9))),
        b.material("paint", STEEL if b.rng.random() < 0.5 else DARK),
        b.material("paint", np.array([1, 0.98, 0.93]) * random_color(b.rng, 0.16, (0.85, 0.98))),
        mess,
    )


def _legs(b: Builder, width: float, depth: float, height: float, thickness: float, material: Material) -> None:
    for x, y in itertools.product((-0.5, 0.5), repeat=2):
        b.box((x * (width - thickness), y * (depth - thickness), 0), (thickness, thickness, height), material)


def _finish(b: Builder, style: Style) -> Material:
    return style.wood if b.rng.random() < 0.6 else style.lacquer


def chair(b: Builder, style: Style, design: int) -> None:
    if design == 0:
        b.cylinder((0, 0, 0.05), 0.05, 0.4, style.metal)
        for angle in np.arange(5) * 0.4 * np.pi:
            b.at(0, 0, 0, angle).box((0.15, 0, 0.02), (0.3, 0.04, 0.04), style.metal)
        b.cylinder((0, 0, 0.43), 0.5, 0.07, style.cloth)
        b.box((0, -0.26, 0.42), (0.06, 0.02, 0.3), style.metal)
        b.at(0, -0.22, 0.55, tilt=0.12).sphere((0, 0, 0), (0.47, 0.1, 0.48), style.cloth)
        return
    frame = style.wood if design == 1 else style.metal
    _legs(b, 0.42, 0.42, 0.43, 0.035, frame)
    b.box((0, 0, 0.42), (0.44, 0.44, 0.05), style.cloth)
    back = b.at(0, -0.195, 0.45, tilt=0.12)
    for x in (-0.19, 0.19):
        back.box((x, 0, 0), (0.035, 0.035, 0.46), frame)
    for z, height in ((0.14, 0.06), (0.26, 0.06), (0.38, 0.08)) if design == 1 else ((0.2, 0.27),):
        back.box((0, 0.015, z), (0.42, 0.025, height), style.wood if design == 1 else style.cloth)


def table(b: Builder, style: Style, width: float, depth: float, height: float = 0.75) -> None:
    b.box((0, 0, height - 0.035), (width, depth, 0.035), style.wood)
    b.box((0, 0, height - 0.1), (width - 0.12, depth - 0.12, 0.07), style.wood)
    _legs(b, width - 0.08, depth - 0.08, height - 0.03, 0.055, style.wood)


def dining_set(b: Builder, style: Style, width: float, design: int) -> None:
    if width < 1.1:
        b.cylinder((0, 0, 0.72), width, 0.03, style.wood)
        b.cylinder((0, 0, 0), 0.08, 0.72, style.metal)
        b.cylinder((0, 0, 0), 0.45, 0.03, style.metal)
    else:
        table(b, style, width, 0.85)
    props.clutter(b.at(0, 0, 0.75), 0.75 * width, 0.6, style.mess)
    seats = int(width / 0.65)
    for yaw, seat in itertools.product((0, np.pi), range(seats)):
        x, y = ((seat + 0.5) / seats - 0.5) * width, -b.rng.uniform(0.38, 0.62)
        chair(b.at(0, 0, 0, yaw).at(x, y, 0, b.rng.normal(0, 0.2)), style, design)


def coffee_table(b: Builder, style: Style, width: float) -> None:
    table(b, style, width, 0.6, 0.43)
    props.clutter(b.at(0, 0, 0.43), width, 0.55, style.mess)


def desk(b: Builder, style: Style, width: float) -> None:
    table(b.at(0, 0.36), style, width, 0.7)
    _drawers(b.at(width / 2 - 0.32, 0.05), style, style.lacquer, (0.42, 0.58, 0.64), 1, 3)
    props.computer(b.at(-0.15, 0.25, 0.75, b.rng.normal(0, 0.15)))
    props.clutter(b.at(width / 4 + 0.1, 0.35, 0.75), width / 2 - 0.25, 0.6, style.mess + 0.2)
    chair(b.at(-0.15, b.rng.uniform(0.7, 0.9), 0, np.pi + b.rng.normal(0, 0.5)), style, 0)


def sofa(b: Builder, style: Style, width: float) -> None:
    _legs(b.at(0, 0.45), width - 0.1, 0.75, 0.1, 0.05, style.wood)
    b.box((0, 0.45, 0.1), (width - 0.02, 0.84, 0.2), style.cloth)
    b.box((0, 0.11, 0.1), (width - 0.04, 0.18, 0.7), style.cloth)
    for side in (-1, 1):
        x = side * (width / 2 - 0.09)
        b.box((x, 0.46, 0.1), (0.18, 0.86, 0.45), style.cloth)
        b.at(x, 0.9, 0.55, tilt=np.pi / 2).cylinder((0, 0, 0), 0.21, 0.88, style.cloth)
    seats = max(round((width - 0.36) / 0.65), 1)
    pitch = (width - 0.36) / seats
    for x in (np.arange(seats) - (seats - 1) / 2) * pitch:
        b.box((x, 0.55, 0.3), (pitch - 0.025, 0.72, 0.13), style.cloth)
        b.sphere((x, 0.56, 0.37), (pitch - 0.02, 0.7, 0.11), style.cloth)
        b.at(x, 0.28, 0.42, tilt=0.2).box((0, 0, 0), (pitch - 0.03, 0.15, 0.46), style.cloth)
        if b.rng.random() < 0.65:
            cushion = b.at(x + b.rng.normal(0, 0.07), 0.48, 0.43, b.rng.normal(0, 0.3), 0.45)
            cushion.sphere((0, 0, 0), (0.44, 0.17, 0.4), props.colored(b, "pattern", 0.4))


def bed(b: Builder, style: Style, width: float) -> None:
    b.box((0, 0.03, 0), (width, 0.06, 1.0), style.wood)
    b.box((0, 1.03, 0.05), (width, 2.0, 0.25), style.wood)
    linen = b.material("fabric", (1.08, 1.08, 1.06), 0.5)
    b.box((0, 1.03, 0.3), (width - 0.06, 1.94, 0.2), linen)
    b.box((0, 1.36, 0.25), (width + 0.04, 1.4, 0.3), props.colored(b, "pattern", 0.9))
    for x in (-0.23, 0.23):
        b.at(x * width, 0.33, 0.46, b.rng.normal(0, 0.15)).sphere((0, 0, 0), (0.44 * width, 0.45, 0.2), linen)


def _shelf_load(b: Builder, style: Style, width: float, headroom: float) -> None:
    """Runs of books with gaps and ornaments, along x."""
    x = -width / 2
    while x < width / 2 - 0.15:
        run, draw = min(b.rng.uniform(0.1, 0.3), width / 2 - x), b.rng.random()
        if draw < 0.35 + 0.6 * style.mess:
            size = (run, b.rng.uniform(0.15, 0.23), headroom * b.rng.uniform(0.55, 0.88))
            b.box((x + run / 2, 0, 0), size, b.material("books", repeat=0.7))
        elif run > 0.17:
            b.pick(props.vase, props.book_pile, props.carton, props.mug)(b.at(x + run / 2, 0))
        x += run


def bookcase(b: Builder, style: Style, width: float) -> None:
    finish, shelves, pitch = _finish(b, style), int(b.rng.integers(3, 7)), b.rng.uniform(0.31, 0.36)
    height = 0.08 + shelves * pitch
    b.box((0, 0.015, 0), (width - 0.01, 0.02, height), Material(finish.texture, 0.7 * np.array(finish.tint), 1))
    for x in (-1, 1):
        b.box((x * (width / 2 - 0.015), 0.165, 0), (0.03, 0.33, height + 0.002), finish)
    for level in range(shelves + 1):
        b.box((0, 0.16, 0.05 + level * pitch), (width - 0.02, 0.32, 0.03), finish)
        if level < shelves:
            _shelf_load(b.at(0, 0.19, 0.08 + level * pitch), style, width - 0.07, pitch)
    props.clutter(b.at(0, 0.17, height), width, 0.3, 0.6 * style.mess)


def _drawers(b: Builder, style: Style, finish: Material, size: tuple[float, ...], columns: int, rows: int) -> None:
    width, depth, height = size
    b.box((0, depth / 2, 0), (width, depth, height), finish)
    b.box((0, depth, 0), (width - 0.02, 0.004, height - 0.02), b.material("paint", DARK))
    across, up = width / columns, (height - 0.06) / rows
    handle = (0.015, 0.03, 0.16) if up > across else (0.14, 0.03, 0.015)
    for column, row in itertools.product(range(columns), range(rows)):
        x, z = (column + 0.5) * across - width / 2, 0.06 + row * up
        b.box((x, depth + 0.01, z), (across - 0.01, 0.02, up - 0.01), finish)
        x += (up > across) * (-1) ** column * (across / 2 - 0.05)
        b.box((x, depth + 0.035, z + 0.55 * up), handle, style.metal)


def sideboard(b: Builder, style: Style, width: float) -> None:
    height = b.rng.uniform(0.5, 1.0)
    _drawers(b, style, _finish(b, style), (width, 0.42, height), max(int(width / 0.45), 1), int(b.rng.integers(1, 4)))
    if b.rng.random() < 0.4:
        props.lamp(b.at(width / 2 - 0.15, 0.2, height))
    props.clutter(b.at(-0.12, 0.22, height), width - 0.3, 0.36, style.mess + 0.2)


def wardrobe(b: Builder, style: Style, width: float) -> None:
    _drawers(b, style, _finish(b, style), (width, 0.55, b.rng.uniform(1.75, 2.15)), max(int(width / 0.42), 1), 1)


def kitchen(b: Builder, style: Style, width: float) -> None:
    finish, units = _finish(b, style), int(width / 0.5)
    _drawers(b, style, finish, (width, 0.56, 0.86), units, int(b.rng.integers(1, 4)))
    b.box((0, 0.31, 0.86), (width + 0.02, 0.62, 0.04), b.material("stone", (b.rng.uniform(0.25, 1),) * 3, 0.6))
    b.box((0, 0.005, 0.9), (width, 0.01, 0.58), props.colored(b, "tiles", 0.8))
    _drawers(b.at(0, 0, 1.48), style, finish, (width, 0.32, 0.72), units, 1)
    props.clutter(b.at(0, 0.28, 0.9), width, 0.5, style.mess + 0.2)


def pier(b: Builder, style: Style, width: float) -> None:
    """Masonry that juts into the room, up through the highest ceiling."""
    b.shadowless().box((0, 0, 0), (width, b.rng.uniform(0.3, 1.4), 4.1), style.paint)


def radiator(b: Builder, style: Style, width: float) -> None:
    for x in np.arange(-width / 2 + 0.04, width / 2, 0.08):
        b.box((x, 0.08, 0.14), (0.055, 0.09, 0.58), b.material("paint", WHITE))
    b.box((0, 0.06, 0.18), (width - 0.04, 0.03, 0.5), b.material("paint", STEEL))


def oddment(b: Builder, style: Style, width: float) -> None:
    """A pot plant, a standard lamp, a bin, a ball or a stack of cartons."""
    b, kind = b.at(0, width / 2), b.rng.integers(7)
    if kind < 2:
        props.plant(b, b.rng.uniform(0.8, 1.4))
    elif kind == 2:
        props.lamp(b, b.rng.uniform(1.4, 1.75))
    elif kind == 3:
        b.cylinder((0, 0, 0), 0.3, b.rng.uniform(0.3, 0.6), props.colored(b, "fabric"))
    elif kind == 4:
        b.sphere((0, 0, 0), (b.rng.uniform(0.2, width),) * 3, props.colored(b, "pattern", 0.9))
    else:
        for level in range(b.rng.integers(1, 4)):
            box, side = b.at(0, 0, 0.3 * level, b.rng.normal(0, 0.3)), width * (0.85 - 0.12 * level)
            box.box((0, 0, 0), (side, 0.8 * side, 0.3), b.material("stone", (0.8, 0.64, 0.45), 3))
            box.box((0, 0.4 * side, 0.08), (0.15, 0.002, 0.12), b.material("page", repeat=None))


def picture(b: Builder, style: Style, width: float) -> None:
    height = min(width * b.rng.uniform(0.65, 1.35), 0.9)
    z = b.rng.uniform(1.6, 1.8) - height / 2
    subject = b.pick("landscape", "abstract", "poster")
    if subject != "poster":
        b.box((0, 0.015, z - 0.05), (width + 0.1, 0.03, height + 0.1), b.material("paint", DARK))
        b.box((0, 0.016, z - 0.03), (width + 0.06, 0.032, height + 0.06), b.material("paint", WHITE))
    b.box((0, 0, z), (width, 0.004 if subject == "poster" else 0.068, height), b.material(subject, repeat=None))


def wall_shelf(b: Builder, style: Style, width: float) -> None:
    for z in 1.4 + 0.38 * np.arange(b.rng.integers(1, 3)):
        b.box((0, 0.12, z), (width, 0.24, 0.03), style.wood)
        _shelf_load(b.at(0, 0.13, z + 0.03), style, width, 0.32)


def notice_board(b: Builder, style: Style, width: float) -> None:
    b.box((0, 0.01, 1.25), (width, 0.02, 0.8), b.material("stone", (0.8, 0.62, 0.42), 0.4))
    for layer in range(b.rng.integers(3, 8)):
        base = (b.rng.uniform(-1, 1) * (width / 2 - 0.12), 0.021 + 0.0005 * layer, b.rng.uniform(1.27, 1.73))
        b.box(base, (0.21, 0.001, 0.297), b.material(b.pick("page", "poster"), repeat=None))


def window(b: Builder, style: Style, width: float) -> None:
    frame = b.material("paint", WHITE)
    b.box((0, 0, 1.05), (width, 0.01, 1.1), b.material("landscape", (1.2, 1.22, 1.2), None, glows=True))
    for x in np.linspace(-width / 2, width / 2, int(width / 0.55) + 1):
        b.box((x, 0.025, 1.05), (0.055, 0.05, 1.1), frame)
    for z, depth in ((1.02, 0.09), (1.8, 0.04), (2.14, 0.06)):
        b.box((0, depth / 2, z), (width + 0.08, depth, 0.045), frame)
    if b.rng.random() < 0.65:
        cloth = props.colored(b, "fabric", 0.5)
        for side, fold in itertools.product((-1, 1), range(4)):
            b.cylinder((side * (width / 2 + 0.1 - 0.07 * fold), 0.12, 0.95), 0.085, 1.33, cloth)
        b.box((0, 0.1, 2.27), (width + 0.35, 0.025, 0.025), style.metal)


def door(b: Builder, style: Style, width: float) -> None:
    finish, frame = _finish(b, style), b.material("paint", WHITE)
    b.box((0, 0.015, 0), (width - 0.17, 0.03, 2.0), finish)
    for z, height in ((0.18, 0.7), (1.05, 0.8)):
        b.box((0, 0.03, z), (width - 0.45, 0.016, height), Material(finish.texture, 0.9 * np.array(finish.tint), 1))
    for side in (-1, 1):
        b.box((side * (width / 2 - 0.04), 0.025, 0), (0.08, 0.05, 2.01), frame)
    b.box((0, 0.025, 2.01), (width, 0.05, 0.08), frame)
    b.box((width / 2 - 0.2, 0.06, 1.0), (0.13, 0.05, 0.025), style.metal)
