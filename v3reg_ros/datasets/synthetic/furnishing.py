"""What stands and hangs in a room of each use, and where."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from v3reg_ros.datasets.synthetic import furniture, props, shapes
from v3reg_ros.datasets.synthetic.architecture import Room
from v3reg_ros.datasets.synthetic.decorator import Decorator, Item
from v3reg_ros.datasets.synthetic.furniture import Style
from v3reg_ros.datasets.synthetic.rooms import FloorPlan
from v3reg_ros.datasets.synthetic.solids import MIRROR, PLAIN, Material, Vector

# What stands against the walls, by weight; then what stands in the open. Capitals are made of solids.
_USES: dict[str, tuple[dict[str, float], tuple[str, ...]]] = {
    "living": (
        {"sofa": 3, "armchair": 1.5, "storage": 3, "floor": 2, "Sofa": 0.7, "Sideboard": 2, "Bookcase": 1.5, "tv": 1.5},
        ("dining", "seating", "seating", "armchair", "floor", "large"),
    ),
    "bedroom": (
        {"bed": 5, "Bed": 1, "bedside": 2, "storage": 2, "Wardrobe": 1, "Sideboard": 1.5, "work": 1, "floor": 1.5},
        ("chair", "floor"),
    ),
    "kitchen": (
        {"Kitchen": 6, "kitchen": 4, "floor": 0.7, "Wardrobe": 0.4, "chair": 0.4},
        ("dining", "dining", "chair"),
    ),
    "bathroom": ({"bathroom": 8, "Sideboard": 1, "radiator": 0.5, "floor": 0.4}, ()),
    "corridor": ({"Door": 4, "Sideboard": 0.7, "floor": 1, "radiator": 1, "Bookcase": 0.4}, ()),
    "office": (
        {"work": 5, "Bookcase": 3, "storage": 1.5, "bedside": 1.5, "Wardrobe": 1, "floor": 1, "Sideboard": 1},
        ("work", "work", "dining", "office_chair", "floor"),
    ),
    "classroom": ({"Bookcase": 2, "storage": 1, "Sideboard": 2, "floor": 1, "chair": 2, "work": 1}, ("rows",)),
    "store": ({"Bookcase": 4, "storage": 3, "floor": 4, "Oddment": 4, "kitchen": 1, "Stairs": 1}, ("floor", "Boxes")),
}
_ANYWHERE = {
    "Pier": 0.7,
    "Door": 0.7,
    "radiator": 0.4,
    "Oddment": 0.4,
    "Boxes": 0.6,
    "Lamp": 0.5,
    "Stairs": 0.15,
    "person": 0.1,
}


class Piece(NamedTuple):
    """`build` stands it with its back on y = 0, facing +y and centred on x. size: width, depth and height."""

    size: Vector
    build: Callable[[Decorator], None]


def _stairs(b: Decorator, style: Style, width: float) -> None:
    steps, side = int(width / 0.26), b.pick(-1, 1)
    for step in range(steps):
        x, top = side * ((step + 0.5) * 0.26 - width / 2), 0.18 * (step + 1)
        b.box((x, 0.42, 0), (0.26, 0.84, top - 0.03), style.paint)
        b.box((x - 0.015 * side, 0.43, top - 0.03), (0.29, 0.87, 0.03), style.wood)
        for offset in (-0.065, 0.065):
            b.box((x + offset, 0.82, top), (0.025, 0.025, 0.86 + 0.69 * side * offset), style.lacquer)
    rail = b.at(-side * width / 2, 0.82, 0.93, -side * np.pi / 2, np.arctan2(0.18, 0.26))
    rail.box((0, 0.158 * steps, 0), (0.055, 0.316 * steps, 0.05), style.wood)


def _lamp(b: Decorator, style: Style, width: float) -> None:
    b, height = b.at(0, 0.22), b.pick(0, b.rng.uniform(0.45, 0.75))
    if height:
        furniture.table(b, style, width, 0.4, height)
    b.at(0, 0, height).reading_lamp(0.45 if height else b.rng.uniform(1.3, 1.8))


def _boxes(b: Decorator, style: Style, width: float) -> None:
    """A pile of cartons, crates and bags."""
    z = 0.0
    for _ in range(b.rng.integers(1, 5)):
        spot, size = (
            b.at(b.rng.normal(0, 0.04), 0.27, z, b.rng.normal(0, 0.2)),
            b.rng.uniform((0.3, 0.25, 0.12), (width, 0.45, 0.42)),
        )
        if b.rng.random() < 0.3:
            return spot.bag(size)
        spot.box((0, 0, 0), size, b.pick(b.wrapping(), b.material("stone", (0.78, 0.6, 0.42), 2)))
        spot.box((0, size[1] / 2, 0.3 * size[2]), (0.15, 0.002, 0.07), b.material("page", repeat=None))
        z += size[2]
    b.at(0, 0.27, z).thing()


def _pier(b: Decorator, style: Style, width: float) -> None:
    b.shadowless().box((0, 0.2, 0), (width, 0.4, 4.6), style.paint)


# The builder, its range of widths, its depth and its height.
_SOLID: dict[str, tuple[Callable[[Decorator, Style, float], None], tuple[float, float], float, float]] = {
    "Sofa": (furniture.sofa, (1.0, 2.4), 0.95, 0.9),
    "Bed": (furniture.bed, (1.0, 1.8), 2.1, 1.0),
    "Sideboard": (furniture.sideboard, (0.6, 1.8), 0.47, 1.0),
    "Bookcase": (furniture.bookcase, (0.6, 1.3), 0.35, 2.2),
    "Wardrobe": (furniture.wardrobe, (0.5, 1.6), 0.6, 2.2),
    "Kitchen": (furniture.kitchen, (1.1, 3.0), 0.65, 2.2),
    "Door": (furniture.door, (0.95, 1.05), 0.2, 2.2),
    "Oddment": (furniture.oddment, (0.45, 0.6), 0.6, 1.0),
    "Stairs": (_stairs, (2.0, 3.4), 0.9, 3.0),
    "Lamp": (_lamp, (0.4, 0.55), 0.45, 1.2),
    "Boxes": (_boxes, (0.4, 0.65), 0.55, 1.2),
    "Pier": (_pier, (0.3, 1.5), 0.4, 3.0),
}


class Furnisher:
    """Furnishes one room. `mess` is the share of each surface that clutter covers; `fill`, of the walls' feet."""

    def __init__(self, b: Decorator, room: Room, paint: Material, mess: float, fill: float) -> None:
        self._b, self._room, self._fill, self._plan = b, room, fill, FloorPlan()
        self._style = replace(furniture.draw_style(b, 0.75 * mess), wood=b.wood(), cloth=b.cloth(), paint=paint)
        self._mess, self._chairs = mess, {role: b.item(role) for role in ("chair", "office_chair")}

    def furnish(self) -> None:
        room, rng = self._room, self._b.rng
        for side, openings in enumerate(room.openings):
            for opening in openings:
                if opening.kind != "window":
                    self._claim(side, opening.x, (opening.width + 0.15, 0.9))
        if room.size.min() > 3 and rng.random() < 0.25:
            self._cut_corner(int(rng.integers(4)), rng.uniform(0.8, 0.45 * room.size.min(), 2))
        for side in rng.permutation(4).tolist():
            self._line(side)
        self._fill_middle()

    def reserve(self, centre: np.ndarray, size: Vector) -> None:
        """Keep a rectangle of floor clear."""
        self._plan.claim(centre, size, 0)

    def _claim(self, side: int, x: float, size: Vector) -> bool:
        yaw, y = side * np.pi / 2, (size[1] - self._room.size[1 - side % 2]) / 2
        centre = np.array([x * np.cos(yaw) - y * np.sin(yaw), x * np.sin(yaw) + y * np.cos(yaw)])
        return self._plan.claim(centre, size[:2], yaw)

    def _cut_corner(self, side: int, size: np.ndarray) -> None:
        """A slanted wall across a corner, or a block that makes the room L-shaped."""
        x = (self._room.size[side % 2] - size[0]) / 2
        if self._claim(side, x, size):
            corner, paint = self._room.wall(self._b, side).shadowless().at(x, size[1] / 2), self._style.paint
            if self._b.rng.random() < 0.5:
                corner.box((0, 0, 0), (*size, self._room.height), paint)
            else:
                slanted = corner.at(0, 0, 0, np.arctan2(size[1], size[0]))
                slanted.box((0, 0, 0), (np.hypot(*size) + 0.04, 0.04, self._room.height), paint)

    def _line(self, side: int) -> None:
        """Set pieces along one wall, sometimes the same one again, and hang things where the wall shows."""
        room, rng, weights = self._room, self._b.rng, {**_ANYWHERE, **_USES[self._room.use][0]}
        wall, half, chances = room.wall(self._b, side), room.size[side % 2] / 2, np.array(list(weights.values()))
        covered = [(it.x, it.width + 0.3) for it in room.openings[side]]
        x, piece = -half + 0.03 + rng.exponential(0.6 * (1 - self._fill)), None
        while x < half - 0.4:
            if not piece:
                name, seed = str(rng.choice(list(weights), p=chances / chances.sum())), int(rng.integers(2**62))
                piece = self.piece(name)
            width, depth, height = piece.size
            middle = x + width / 2
            windows = (it for it in room.openings[side] if abs(it.x - middle) < (it.width + width) / 2)
            fits = x + width < half and depth < max(room.size[1 - side % 2] - 0.9, 0.25)
            if not fits or (height > 1.3 and any(windows)) or not self._claim(side, middle, piece.size):
                x, piece = x + 0.15, None
                continue
            askew = rng.normal(0, 0.25 / (1 + 3 * width)) * (name.islower() and rng.random() < 0.4)
            piece.build(wall.at(middle, 0.02 * name.islower(), 0, askew).seeded(seed))
            covered += [(middle, width)] * bool(height > 1.3)
            x += width + 0.01
            if rng.random() > 0.2 or width > 1.5:
                x, piece = x + rng.exponential(2.2 * (1 - self._fill) ** 1.5), None
        for _ in range(rng.poisson(half * (0.7 + 4 * self._mess))):
            width = rng.uniform(0.25, 1.3)
            x = rng.uniform(-1, 1) * max(half - width / 2 - 0.1, 0)
            if width < 2 * half - 0.2 and all(abs(x - other) > (width + span) / 2 for other, span in covered):
                covered.append((x, width))
                self.hang(wall.at(x, 0), width)
        for _ in range(rng.poisson(0.5 * half)):
            x = rng.uniform(-half, half)
            if all(abs(x - other) > span / 2 for other, span in covered) and (switch := wall.item("switch")):
                wall.at(x, switch.size[1] / 2, wall.pick(0.3, 0.3, 1.15)).put(switch)

    def hang(self, b: Decorator, width: float) -> None:
        """Something on a wall, at most `width` across."""
        rng, draw = b.rng, b.rng.random()
        if self._room.use in ("office", "classroom", "bathroom") and width > 0.7 and rng.random() < 0.3:
            draw = 0.8
        if draw < 0.45:
            frame = b.pick(self._style.wood, self._style.metal, self._style.lacquer)
            count = 1 if width < 0.7 or draw < 0.3 else int(rng.integers(2, 4))
            side, border, z = width / count - 0.06, rng.uniform(0.01, 0.05), rng.uniform(1.4, 1.8)
            height = min(side * rng.uniform(0.65, 1.4), 1.0)
            for x in (np.arange(count) - (count - 1) / 2) * width / count:
                b.box((x, 0.012, z - height / 2), (side, 0.025, height), frame)
                subject = b.material(b.pick("landscape", "abstract", "poster"), repeat=None)
                b.box((x, 0.014, z - height / 2 + border), (side - 2 * border, 0.025, height - 2 * border), subject)
        elif draw < 0.6:
            for layer in range(1, rng.integers(2, 9)):
                size = rng.uniform((0.1, 0.002, 0.12), (0.35, 0.002, 0.45))
                base = (rng.uniform(-0.4, 0.4) * width, 0.0005 * layer, rng.uniform(1.0, 1.8))
                b.box(base, size, b.material(b.pick("page", "poster", "abstract"), repeat=None))
        elif draw < 0.76:
            b.pick(furniture.wall_shelf, furniture.wall_shelf, furniture.notice_board)(b, self._style, max(width, 0.4))
        elif draw < 0.82:
            mirror = Material(PLAIN, (0.05, 0.05, 0.05), 1, gloss=MIRROR)
            board = Material(b.texture("scribble", int(rng.integers(2**62))), props.WHITE, None, gloss=0.8)
            height, face = rng.uniform(0.5, 1.1), board if self._room.use in ("office", "classroom") else mirror
            b.box((0, 0.01, 1.93 - height), (width, 0.02, height + 0.04), self._style.metal)
            b.box((0, 0.012, 1.95 - height), (width - 0.04, 0.02, height), face)
        elif draw < 0.87:
            size = np.array([min(width, 0.6), 0.12, rng.uniform(0.5, 1.1)])
            b.mesh(shapes.curtain(int(rng.integers(32))), (0, 0.07, 1.75 - size[2]), size, b.cloth())
        elif item := b.item("hung"):
            size = item.size * min(1.3 * width / item.size[0], 1)
            b.at(0, size[1] / 2, max(rng.uniform(1.3, 1.8) - size[2] / 2, 0.1)).put(replace(item, size=size))

    def _fill_middle(self) -> None:
        room, b = self._room, self._room.inside(self._b)
        rng, names, area = b.rng, _USES[room.use][1], float(np.prod(room.size))
        if rng.random() < 0.45 and room.use != "classroom":
            rug = (*(np.minimum(room.size, 5) * rng.uniform(0.3, 0.6, 2)), 0.012)
            x, y = rng.uniform(-0.15, 0.15, 2) * room.size
            spot = b.shadowless().at(x, y, 0, rng.normal(0, 0.06))
            spot.box((0, 0, 0), rug, b.material("rug", repeat=None) if rng.random() < 0.6 else b.cloth())
        if "rows" in names:
            piece = self.piece(b.pick("dining", "work"))
            counts = np.maximum((room.size - 1.6) // (np.array(piece.size[:2]) + rng.uniform(0.1, 0.9, 2)), 1)
            for cell in itertools.product(*(range(int(count)) for count in counts)):
                self._stand(piece, ((np.add(cell, 0.5)) / counts - 0.5) * (room.size - 1.6), rng.normal(0, 0.04))
        elif names:
            for _ in range(min(rng.poisson(0.3 * area * self._fill), 14)):
                piece, turn = self.piece(b.pick(*names)), b.pick(0.04, 0.04, 1)
                for _ in range(5):
                    centre = rng.uniform(-0.5, 0.5, 2) * np.maximum(room.size - max(piece.size[:2]) - 0.3, 0)
                    if self._stand(piece, centre, rng.integers(4) * np.pi / 2 + rng.normal(0, turn)):
                        break
        for _ in range(min(rng.poisson(0.8 * area * self._mess**2), 16)):
            x, y = rng.uniform(-0.45, 0.45, 2) * room.size
            spot = b.at(x, y, 0.005, rng.uniform(0, np.pi))
            spot.thing() if rng.random() < 0.7 else spot.heap(rng.uniform((0.3, 0.3, 0.06), (0.8, 0.6, 0.3)))

    def _stand(self, piece: Piece, centre: np.ndarray, yaw: float) -> bool:
        free = max(piece.size[:2]) < self._room.size.min() and self._plan.claim(centre, piece.size[:2], yaw)
        if free:
            piece.build(self._room.inside(self._b).at(centre[0], centre[1], 0, yaw).at(0, -piece.size[1] / 2))
        return free

    def piece(self, name: str) -> Piece:
        """A piece made of solids, a group, or a model in a role. A sideboard stands in for what the pack lacks."""
        if name in _SOLID:
            build, widths, depth, height = _SOLID[name]
            width = self._b.rng.uniform(*widths)

            def dressed(b: Decorator) -> None:
                build(b, self._style, width)
                if name == "Kitchen":
                    b.at(0, 0.3, 0.9).strew(width, 0.55, self._mess)

            return Piece((width, depth, height), dressed)
        groups = {"work": self._work, "dining": self._dining, "seating": self._seating, "tv": self._tv}
        if name in groups:
            return groups[name]()
        item = self._chairs.get(name) or self._b.item(name)
        return Piece(item.size, partial(self._put, item, name)) if item else self.piece("Sideboard")

    def _put(self, item: Item, role: str, b: Decorator) -> None:
        b = b.at(0, item.size[1] / 2)
        soft = role in ("sofa", "armchair", "bed", "chair", "office_chair")
        b.put(item, self._mess * (0.15 if soft else 1))
        spots = item.model.spots[: b.rng.poisson(0.2 + 1.5 * self._mess) * soft, :3] * item.size / item.model.size
        for x, y, z in spots:
            spot = b.at(0.7 * x, 0.7 * y, z - 0.02, b.rng.uniform(0, np.pi))
            spot.heap(b.rng.uniform((0.4, 0.4, 0.15), (0.9, 0.7, 0.4)) * min(*item.size[:2], 1.4))

    def _table(self, role: str, heights: tuple[float, float], size: Vector) -> Item:
        """A model whose top is within `heights`, or else a slab of `size`, which `_lay` stands on legs."""
        item = self._b.item(role)
        if item and heights[0] < item.size[2] < heights[1] and len(item.model.spots) > 20:
            return item
        top = self._b.pick(self._style.wood, self._style.lacquer, self._b.wood())
        return Item(shapes.box(), np.array(size), (top,))

    def _lay(self, b: Decorator, table: Item, mess: float) -> None:
        if table.model is shapes.box():
            furniture.table(b, replace(self._style, wood=table.materials[0]), *table.size)
            b.at(0, 0, table.size[2]).strew(table.size[0], table.size[1], mess)
        else:
            b.put(table, mess)

    def _seat(self, b: Decorator, role: str) -> None:
        if chair := self._chairs[role]:
            b.put(chair)
        else:
            furniture.chair(b, self._style, int(role == "chair"))

    def _work(self) -> Piece:
        desk = self._table("desk", (0.65, 0.9), self._b.rng.uniform((1.1, 0.6, 0.72), (1.9, 0.8, 0.76)))
        width, depth, height = desk.size

        def build(b: Decorator) -> None:
            self._lay(b.at(0, depth / 2), desk, self._mess)
            if b.rng.random() < 0.75:
                self.screen(b.at(b.rng.uniform(-0.25, 0.25) * width, 0.22, height, b.rng.normal(0, 0.2)))
            turn = np.pi + b.rng.normal(0, 0.5)
            self._seat(b.at(b.rng.normal(0, 0.15), depth + b.rng.uniform(0, 0.3), 0, turn), "office_chair")

        return Piece((width, depth + 0.55, height), build)

    def screen(self, b: Decorator) -> None:
        if b.rng.random() < 0.4 and (item := b.item("screen")):
            b.put(replace(item, size=item.size * min(0.65 / item.size[0], 1)))
        else:
            props.computer(b)

    def _dining(self) -> Piece:
        table = self._table("table", (0.65, 0.9), self._b.rng.uniform((0.8, 0.7, 0.72), (2.0, 1.0, 0.76)))
        width, depth, height = table.size
        seats = max(int(width / 0.65), 1)

        def build(b: Decorator) -> None:
            b = b.at(0, depth / 2 + 0.4)
            self._lay(b, table, 0.6 * self._mess)
            for yaw, seat in itertools.product((0, np.pi), range(seats)):
                x, y = ((seat + 0.5) / seats - 0.5) * width, -depth / 2 - b.rng.uniform(-0.05, 0.25)
                if b.rng.random() < 0.85:
                    self._seat(b.at(0, 0, 0, yaw).at(x, y, 0, b.rng.normal(0, 0.2)), "chair")

        return Piece((width + 0.1, depth + 0.8, height), build)

    def _seating(self) -> Piece:
        sofa = self.piece(self._b.pick("sofa", "armchair"))
        table = self._table("table", (0.25, 0.6), self._b.rng.uniform((0.6, 0.45, 0.35), (1.3, 0.7, 0.5)))

        def build(b: Decorator) -> None:
            sofa.build(b)
            self._lay(b.at(0, sofa.size[1] + 0.3 + table.size[1] / 2, 0, b.rng.normal(0, 0.1)), table, self._mess)

        return Piece((max(sofa.size[0], table.size[0]), sofa.size[1] + 0.3 + table.size[1], 1), build)

    def _tv(self) -> Piece:
        width = self._b.rng.uniform(0.8, 1.5)
        stand = self._table("storage", (0.3, 0.9), (width + 0.2, 0.42, 0.48))

        def build(b: Decorator) -> None:
            self._lay(b.at(0, stand.size[1] / 2), stand, 0.6 * self._mess)
            top, black = b.at(0, 0.15, stand.size[2]), Material(PLAIN, (0.08, 0.08, 0.09), 1, gloss=0.9)
            top.box((0, 0, 0), (0.3, 0.15, 0.07), black)
            top.box((0, 0, 0.07), (width, 0.04, 0.58 * width), black)
            if b.rng.random() < 0.3:
                picture = b.material("landscape", repeat=None, glows=True)
                top.box((0, 0.02, 0.09), (width - 0.04, 0.002, 0.58 * width - 0.04), picture)

        return Piece((max(width, stand.size[0]), stand.size[1], 1.4), build)
