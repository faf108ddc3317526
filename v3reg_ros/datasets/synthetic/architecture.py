"""Floor plans, and the walls, doorways, windows and lights of their rooms."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from v3reg_ros.datasets.synthetic import props, shapes
from v3reg_ros.datasets.synthetic.decorator import Decorator
from v3reg_ros.datasets.synthetic.furniture import wood_tint
from v3reg_ros.datasets.synthetic.solids import PLAIN, Material
from v3reg_ros.datasets.synthetic.textures import random_color

# Each room has its own half of every wall.
_HALF_WALL = 0.06


class Opening(NamedTuple):
    """A hole in a wall. kind: "window", "arch", "doorway", or "door" on the side that has the leaf."""

    kind: str
    x: float
    width: float
    sill: float
    head: float


@dataclass(eq=False)
class Room:
    """cell: (2, 2) the corners of its rectangle, to the middle of the walls. Sides are -y, +x, +y and -x."""

    cell: np.ndarray
    height: float
    use: str = ""
    openings: tuple[list[Opening], ...] = field(default_factory=lambda: ([], [], [], []))
    outer: list[bool] = field(default_factory=lambda: [True] * 4)

    @property
    def size(self) -> np.ndarray:
        return self.cell[1] - self.cell[0] - 2 * _HALF_WALL

    def inside(self, b: Decorator) -> Decorator:
        """A builder at the middle of the floor."""
        return b.at(*self.cell.mean(axis=0))

    def wall(self, b: Decorator, side: int) -> Decorator:
        """A builder at the middle of a wall's foot, with x along it and y into the room."""
        return self.inside(b).at(0, 0, 0, side * np.pi / 2).at(0, -self.size[1 - side % 2] / 2)


@dataclass(frozen=True)
class Finish:
    """What a building's rooms have in common. daylight and lamplight: their colours, times their strength.

    accents: a multiple of the usual chance that a room or a wall has a finish of its own.
    """

    paint: Material
    floor: Material
    trim: Material
    door: Material
    skirting: float
    daylight: np.ndarray
    lamplight: np.ndarray
    bounce: float
    accents: float = 1.0


def draw_finish(b: Decorator) -> Finish:
    rng = b.rng
    if rng.random() < 0.25:
        # White throughout, in even and neutral light.
        white, (daylight, lamplight) = _paint(b, 0), np.exp(rng.normal(0, 0.03, (2, 3)))
        return Finish(white, _floor(b), white, white, b.pick(0.06, 0.1), daylight, lamplight, rng.uniform(0.4, 1), 0.2)
    paint = _paint(b, b.pick(0.0, 0.02, 0.05, 0.1, 0.3))
    trim = b.wood() if rng.random() < 0.25 else b.material("paint", rng.uniform(0.9, 1.02) * np.array(props.WHITE))
    daylight = b.pick(0.15, 0.8, 1.5, 2.2) * np.exp(rng.uniform(0, 0.18) * np.array([-1, 0, 1]))
    lamplight = rng.uniform(0.5, 1.3) * np.exp(rng.uniform(0, 0.4) * np.array([0.8, 0, -1.2]))
    door, skirting = trim if rng.random() < 0.6 else b.wood(), b.pick(0.05, 0.08, 0.1, 0.15)
    return Finish(paint, _floor(b), trim, door, skirting, daylight, lamplight, rng.uniform(0.07, 0.35))


def _paint(b: Decorator, saturation: float) -> Material:
    cream = np.exp(-b.rng.uniform(0, saturation + 0.04) * np.array([0, 0.3, 1]))
    tint = random_color(b.rng, saturation * b.pick(0.2, 1), (0.9 - 0.6 * saturation, 0.98)) * cream
    # On most real walls, a camera sees no marks at all.
    return replace(b.material(b.pick("plain", "plain", "paint"), tint, 2.5), gloss=b.rng.uniform(0, 0.3))


def _floor(b: Decorator, kind: str = "") -> Material:
    kind = kind or b.pick("planks", "planks", "planks", "tiles", "fabric", "fabric", "stone", "swatch")
    if kind == "swatch":
        return b.wood()
    tint = wood_tint(b.rng) if kind == "planks" else random_color(b.rng, 0.3, (0.3, 0.95))
    floor = b.material(kind, tint * b.rng.uniform(0.65, 1.05), b.rng.uniform(1.5, 2.4))
    return replace(floor, gloss=0.87 * np.sqrt(floor.gloss))


def divide(rng: Generator, cell: np.ndarray, count: int) -> list[np.ndarray]:
    """Up to `count` cells that tile one, none under 1.7 m across."""
    cells = [cell]
    while len(cells) < count:
        cells.sort(key=lambda cell: np.prod(cell[1] - cell[0]))
        size = cells[-1][1] - cells[-1][0]
        axis = int(size.argmax())
        if size[axis] < 3.8:
            break
        first, second = cells[-1].copy(), cells.pop().copy()
        first[1, axis] = second[0, axis] = first[0, axis] + 1.7 + rng.beta(2, 2) * (size[axis] - 3.4)
        cells += first, second
    return cells


def connect(rng: Generator, rooms: list[Room]) -> None:
    """Cut doorways so that every room is reached, by way of a corridor if there is one, and windows outwards."""
    shared = []
    for a, b in itertools.permutations(rooms, 2):
        for axis in range(2):
            low, high = max(a.cell[0, 1 - axis], b.cell[0, 1 - axis]), min(a.cell[1, 1 - axis], b.cell[1, 1 - axis])
            if a.cell[1, axis] == b.cell[0, axis] and high > low:
                a.outer[1 + axis] = b.outer[(3 + axis) % 4] = False
                shared.append((rng.random() - ("corridor" in (a.use, b.use)), a, b, axis, low, high))
    group = {room: index for index, room in enumerate(rooms)}
    for _, a, b, axis, low, high in sorted(shared, key=lambda wall: wall[0]):
        if high - low < 1.2 or (group[a] == group[b] and rng.random() < 0.75):
            continue
        group = {room: group[a] if index == group[b] else index for room, index in group.items()}
        arch = high - low > 2 and rng.random() < 0.3
        width = rng.uniform(1.1, min(high - low - 0.4, 3.2)) if arch else rng.uniform(0.72, 0.9)
        middle = rng.uniform(low + width / 2 + 0.14, high - width / 2 - 0.14)
        head = rng.choice((2.1, a.height)) if arch else 2.03
        leaf = max(a, b, key=lambda room: room.size.min()) if rng.random() < 0.75 else None
        for room, side in ((a, 1 + axis), (b, (3 + axis) % 4)):
            x = (middle - room.cell[:, 1 - axis].mean()) * (1 if side < 2 else -1)
            kind = "arch" if arch else "door" if room is leaf else "doorway"
            room.openings[side].append(Opening(kind, x, width, 0, head))
    for room in rooms:
        sill, head, span = rng.choice((0.1, 0.7, 0.9, 1.1)), room.height - rng.uniform(0.2, 0.5), rng.uniform(0.8, 2)
        for side in np.flatnonzero(room.outer).tolist():
            length = room.size[side % 2]
            count = int(length / (span + rng.uniform(0.6, 2.5))) * (rng.random() < 0.5)
            for x in ((np.arange(count) + 0.5) / max(count, 1) - 0.5) * length + rng.uniform(-0.2, 0.2):
                room.openings[side].append(Opening("window", x, span, sill, head))


def build_shell(b: Decorator, room: Room, finish: Finish) -> Material:
    """Floor, ceiling, walls and lights. Returns the walls' paint."""
    b, rng, wet = b.shadowless(), b.rng, room.use in ("bathroom", "kitchen")
    middle, slab = room.inside(b), (*(room.cell[1] - room.cell[0]), 0.1)
    floor = _floor(b, "tiles" if wet else "") if rng.random() < 0.25 + 0.5 * wet else finish.floor
    middle.box((0, 0, -0.1), slab, floor)
    tiled = room.use in ("office", "classroom") and rng.random() < 0.6
    middle.box((0, 0, room.height), slab, b.material("tiles" if tiled else "paint", (0.98, 0.98, 0.96), 3))
    paint = _paint(b, 0.45) if rng.random() < 0.2 * finish.accents else finish.paint
    if room.use == "bathroom" and rng.random() < 0.6:
        paint = b.material("tiles", random_color(rng, 0.25, (0.8, 1.05)), 1.2)
    dado = None
    if rng.random() < 0.1 * finish.accents:
        dado = rng.uniform(0.8, 1.3), b.pick(finish.trim, _paint(b, 0.5), b.wood())
    cornice = rng.uniform(0.04, 0.12) * (rng.random() < 0.3)
    for side, openings in enumerate(room.openings):
        wall, half, material = room.wall(b, side), room.size[side % 2] / 2 + _HALF_WALL, paint
        if rng.random() < 0.1 * finish.accents:
            material = b.material(b.pick("paint", "pattern", "brick", "stone"), random_color(rng, 0.5, (0.5, 1)), 1.2)
        start = -half
        for opening in [*sorted(openings, key=lambda opening: opening.x), Opening("", half, 0, 0, 0)]:
            end = opening.x - opening.width / 2
            _panel(wall, (start + end) / 2, end - start, 0, room.height, material)
            wall.box(((start + end) / 2, 0, 0), (end - start + 0.002, 0.03, finish.skirting), finish.trim)
            if dado:
                wall.box(((start + end) / 2, 0, 0), (end - start + 0.001, 0.016, dado[0]), dado[1])
            if opening.kind:
                _panel(wall, opening.x, opening.width, 0, opening.sill, material)
                _panel(wall, opening.x, opening.width, opening.head, room.height, material)
                (_window if opening.kind == "window" else _doorway)(wall.at(opening.x, 0), opening, finish)
            start = opening.x + opening.width / 2
        if cornice:
            wall.at(0, 0, room.height, tilt=np.pi / 4).box(
                (0, 0, -cornice), (2 * half, cornice, 2 * cornice), finish.trim
            )
    if rng.random() < 0.2:
        beam = (rng.uniform(0.15, 0.6), room.size[1], rng.uniform(0.12, 0.35))
        middle.box((rng.choice((-0.5, 0.5, 0.17)) * (room.size[0] - beam[0]), 0, room.height - beam[2]), beam, paint)
    _light(b, room, finish)
    return paint


def _panel(wall: Decorator, x: float, width: float, bottom: float, top: float, material: Material) -> None:
    if top > bottom and width > 0:
        wall.box((x, -_HALF_WALL / 2, bottom), (width, _HALF_WALL, top - bottom), material)


def _doorway(b: Decorator, opening: Opening, finish: Finish) -> None:
    if opening.kind == "arch":
        return
    for side in (-1, 1):
        b.box((side * (opening.width / 2 + 0.025), -0.02, 0), (0.075, 0.08, opening.head), finish.trim)
    b.box((0, -0.02, opening.head - 0.01), (opening.width + 0.125, 0.081, 0.075), finish.trim)
    if opening.kind == "door":
        side, angle = (
            b.pick(-1, 1),
            b.pick(0, b.rng.uniform(0.5, 1.4), b.rng.uniform(1.4, 1.9), b.rng.uniform(1.4, 1.9)),
        )
        leaf = b.at(side * opening.width / 2, 0.01, 0, -side * angle).at(-side * opening.width / 2, 0)
        width, steel = opening.width - 0.03, Material(PLAIN, props.STEEL, 1, gloss=0.9)
        leaf.box((0, 0, 0.01), (width, 0.04, opening.head - 0.025), finish.door)
        leaf.box((-side * (width / 2 - 0.11), 0, 1.0), (0.12, 0.14, 0.02), steel)
        leaf.box((-side * (width / 2 - 0.06), 0, 0.9), (0.04, 0.05, 0.17), steel)
        if finish.skirting > 0.09:
            groove = replace(finish.door, tint=0.85 * np.array(finish.door.tint))
            for x, (z, height) in itertools.product((-0.2 * width, 0.2 * width), ((0.2, 0.65), (1.1, 0.75))):
                leaf.box((x, 0, z), (0.28 * width, 0.042, height), groove)
                leaf.box((x, 0, z + 0.02), (0.28 * width - 0.04, 0.054, height - 0.04), finish.door)


def _window(b: Decorator, opening: Opening, finish: Finish) -> None:
    rng, width, height = b.rng, opening.width, opening.head - opening.sill
    bright = rng.uniform(1, 2.8) * np.sqrt(finish.daylight)
    view = Material(b.texture("view", int(rng.integers(2**62))), bright, None, glows=True, ghost=True)
    b.box((0, -0.1, opening.sill - 0.1), (width + 0.2, 0.01, height + 0.2), view)
    for x in np.linspace(-width / 2, width / 2, int(width / rng.uniform(0.4, 1)) + 2):
        b.box((x, -0.06, opening.sill), (0.06, 0.06, height), finish.trim)
    for z, depth in ((0, 0.26), (height * rng.uniform(0.5, 1), 0.05), (height, 0.07)):
        b.box((0, -0.06, opening.sill + z - 0.02), (width + 0.08, depth, 0.045), finish.trim)
    dressing = rng.random()
    if dressing < 0.3:
        slat, pitch = b.material("paint", (1.05, 1.04, 1)), rng.uniform(0.04, 0.08)
        for z in np.arange(opening.head - height * rng.uniform(0.3, 1), opening.head, pitch):
            b.at(0, 0.01, z, tilt=0.9).box((0, 0, 0), (width, 0.85 * pitch, 0.003), slat)
    elif dressing < 0.7:
        cloth, hem = b.cloth(), b.pick(0.03, max(opening.sill - 0.15, 0.03))
        for side in (-1, 1):
            drawn = width * rng.uniform(0.2, 0.6)
            base, size = (side * (width / 2 + 0.15 - drawn / 2), 0.13, hem), (drawn, 0.11, opening.head + 0.12 - hem)
            b.mesh(shapes.curtain(int(rng.integers(32))), base, size, cloth)
        b.box((0, 0.13, opening.head + 0.11), (width + 0.4, 0.025, 0.025), Material(PLAIN, props.DARK, 1))


def _light(b: Decorator, room: Room, finish: Finish) -> None:
    """Daylight from one window, and a lamp or two under the ceiling."""
    rng, middle = b.rng, room.inside(b)
    reach = rng.uniform(0.4, 0.8) + 0.22 * float(np.linalg.norm(room.size))
    windows = [(side, it) for side, openings in enumerate(room.openings) for it in openings if it.kind == "window"]
    if windows:
        side, window = b.pick(*windows)
        position = (window.x, 0.3, 0.35 * window.sill + 0.65 * window.head)
        room.wall(b, side).lamp(position, 0.6 * finish.daylight, reach, (0, 0.9, -0.3), finish.bounce)
    count = 1 + (room.size.max() > 5.5)
    lit = not windows or finish.daylight[1] < 1 or rng.random() < 0.4
    glass = Material(PLAIN, 3 * np.sqrt(finish.lamplight) if lit else props.WHITE, 1, glows=lit)
    pendant = b.item("ceiling_lamp") if rng.random() < 0.3 else None
    for index in range(count):
        place = rng.uniform(-0.25, 0.25, 2)
        place[room.size.argmax()] += (count > 1) * (index - 0.5) * 0.45
        x, y = place * room.size
        drop = rng.uniform(0.25, 0.6)
        if pendant:
            size = pendant.size * min(0.55 / pendant.size[2], 1.1 / pendant.size.max(), 1)
            middle.at(x, y, room.height - size[2]).put(replace(pendant, size=size))
            drop = size[2] + 0.08
        elif room.use in ("office", "classroom"):
            middle.box((x, y, room.height - 0.03), (1.2, b.pick(0.15, 0.6), 0.03), glass)
        else:
            middle.sphere((x, y, room.height - 0.09), (0.35, 0.35, 0.18), glass)
        if lit:
            down = (0, 0, -rng.uniform(0.2, 0.9))
            middle.lamp((x, y, room.height - drop), finish.lamplight * 0.7 / count**0.5, reach, down, finish.bounce)
