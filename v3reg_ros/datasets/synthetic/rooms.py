"""Indoor scenes: furnished rooms, a tabletop, and places where no pose can be told."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from v3reg_ros.datasets.synthetic import furniture, props
from v3reg_ros.datasets.synthetic.furniture import Style
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.solids import PLAIN, Builder, Material, Vector
from v3reg_ros.datasets.synthetic.textures import random_color

# Nothing further than this from a wall is taller than 1.1 m, so a hand-held camera moves freely there.
WALL_ZONE = 0.9
_WALL = 0.3


class _Piece(NamedTuple):
    build: Callable[[Builder, Style, float], None]
    widths: tuple[float, float]
    depth: float
    weight: float
    tall: bool = False


_AGAINST_WALL = (
    _Piece(furniture.sofa, (1.6, 2.3), 0.95, 1.5),
    _Piece(furniture.sofa, (0.9, 1.0), 0.95, 0.7),
    _Piece(furniture.desk, (1.2, 1.7), 1.15, 1.6),
    _Piece(furniture.bed, (1.0, 1.7), 2.1, 0.4),
    _Piece(furniture.sideboard, (0.6, 1.8), 0.5, 2),
    _Piece(furniture.radiator, (0.6, 1.1), 0.15, 0.6),
    _Piece(furniture.oddment, (0.45, 0.6), 0.6, 1.6),
    _Piece(furniture.bookcase, (0.6, 1.3), 0.35, 2, tall=True),
    _Piece(furniture.wardrobe, (0.5, 1.4), 0.6, 0.7, tall=True),
    _Piece(furniture.kitchen, (1.5, 2.8), 0.65, 0.5, tall=True),
    _Piece(furniture.pier, (0.3, 1.5), 0.7, 0.6, tall=True),
    _Piece(furniture.door, (1.0, 1.05), 0.5, 0.9, tall=True),
)
_ON_WALL = (furniture.picture, furniture.picture, furniture.window, furniture.wall_shelf, furniture.notice_board)


class FloorPlan:
    """The rectangles of floor that are taken."""

    def __init__(self) -> None:
        self._taken: list[tuple[np.ndarray, np.ndarray]] = []

    def claim(self, centre: np.ndarray, size: Vector, yaw: float) -> bool:
        cos, sin = abs(np.cos(yaw)), abs(np.sin(yaw))
        half = np.array([[cos, sin], [sin, cos]]) @ np.asarray(size) / 2
        free = not any((abs(centre - other) < half + reach).all() for other, reach in self._taken)
        if free:
            self._taken.append((centre, half))
        return free


def room(b: Builder, name: str) -> Scene:
    return furnished(b, name, b.rng.uniform((3.4, 3.0, 2.45), (7.0, 5.5, 3.0)), b.rng.uniform(0.15, 0.75))


def hall(b: Builder, name: str) -> Scene:
    return furnished(b, name, b.rng.uniform((8.0, 6.0, 2.8), (10.5, 9.0, 4.0)), b.rng.uniform(0.1, 0.45))


def furnished(b: Builder, name: str, size: np.ndarray, mess: float) -> Scene:
    """A room of a given (length, width, height), centred on the origin."""
    style, plan = furniture.draw_style(b, mess), FloorPlan()
    feature = props.colored(b, b.pick("paint", "pattern", "brick"), 1.5)
    feature = Material(feature.texture, 0.55 + 0.45 * np.array(feature.tint), feature.repeat)
    shell(b, size, _floor(b), [feature if b.rng.random() < 0.25 else style.paint for _ in range(4)])
    for side in b.rng.permutation(4):
        _line_wall(b, style, plan, side * np.pi / 2, size[side % 2], size[1 - side % 2] / 2)
    _fill_middle(b, style, plan, size)
    lamps = ceiling_lamps(b, size)
    inner = size[:2] / 2 - 0.5
    return indoors(b, name, size, [[*-inner, 0.5], [*inner, 1.8]], lamps)


def tabletop(b: Builder, name: str) -> Scene:
    """A crowded table in a plain room, for a camera about 0.4 m from it."""
    size, style = np.array([3.0, 3.0, 2.4]), furniture.draw_style(b, 0.9)
    shell(b, size, _floor(b), [b.material("paint", props.WHITE)] * 4)
    furniture.table(b, style, 1.5, 1.2)
    props.clutter(b.at(0, 0, 0.75), 1.36, 1.1, style.mess)
    for x, y, side in b.rng.uniform((-0.5, -0.4, 0.02), (0.5, 0.4, 0.06), (25, 3)):
        spot = b.at(x, y, 0.75, b.rng.uniform(0, np.pi))
        b.pick(spot.box, spot.sphere)((0, 0, 0), (b.rng.uniform(1, 2) * side, side, side), props.colored(b))
    roam, subject = [[-0.42, -0.36, 0.97], [0.42, 0.36, 1.13]], [[-0.4, -0.3, 0.75], [0.4, 0.3, 0.8]]
    return indoors(b, name, size, roam, ceiling_lamps(b, size), subject)


def corridor(b: Builder, name: str) -> Scene:
    """Even paint, even light, and ends out of range: nothing tells how far along the camera is."""
    size = b.rng.uniform((60, 1.6, 2.4), (60, 2.6, 2.9))
    paint = _flat(b)
    shell(b, size, _flat(b), [paint] * 4, ceiling=paint)
    roam, subject = [[-1.5, -0.3, 1.0], [1.5, 0.3, 1.7]], [[4, -1.5, 0.3], [5, 1.5, 1.5]]
    return indoors(b, name, size, roam, [[0, 0.5, 2]], subject, even=True)


def island(b: Builder, name: str) -> Scene:
    """One plain block on a bare floor. Only a label on one face, if it has one, tells its sides apart."""
    size, block = np.array([14.0, 14.0, 3.0]), b.rng.uniform((0.4, 0.4, 0.4), (1.3, 0.8, 1.0))
    shell(b, size, _flat(b), [_flat(b)] * 4)
    b.box((0, 0, 0), block, Material(PLAIN, random_color(b.rng, 0.5, (0.15, 0.8)), 1))
    if b.rng.random() < 0.6:
        face = b.shadowless().at(0, -block[1] / 2, block[2] / 2, tilt=np.pi / 2)
        face.box((0, 0, 0), (0.7 * block[0], 0.7 * block[2], 0.002), b.material("poster", repeat=None))
    roam, subject = [[-1.7, -1.7, 1.1], [1.7, 1.7, 1.7]], [[-0.2, -0.2, 0.1], [0.2, 0.2, 0.4]]
    return indoors(b, name, size, roam, [[0.1, 0, 2], [-0.1, 0.05, 2]], subject, even=True)


def blank_wall(b: Builder, name: str) -> Scene:
    return _lone_wall(b, name, _flat(b))


def textured_wall(b: Builder, name: str) -> Scene:
    """A plane, so only appearance fixes the pose along it."""
    for column, row in itertools.product(range(-3, 3), range(-3, 3)):
        mural = b.material(b.pick("abstract", "poster"), 1.2 * random_color(b.rng, 0.4, (0.8, 1)), None)
        panel = b.shadowless().at(column + 0.5, 2, 2 + row, tilt=np.pi / 2).at(0, 0, 0, b.rng.uniform(0, 2 * np.pi))
        panel.box((0, 0, 0), (*b.rng.uniform(0.9, 1.4, 2), b.rng.uniform(1e-4, 1e-3)), mural)
    return _lone_wall(b, name, b.material("brick", repeat=1.7))


def _lone_wall(b: Builder, name: str, material: Material) -> Scene:
    """A wall at y = 2, whose edges no camera sees."""
    b.shadowless().box((0, 2 + _WALL / 2, -20), (60, _WALL, 50), material)
    roam, subject = [[-0.8, 0, 1.2], [0.8, 0.8, 1.8]], [[-1.2, 2, 1.1], [1.2, 2, 1.9]]
    return indoors(b, name, np.array([8, 4, 3]), roam, [[0, -2, 2]], subject, even=True)


def _flat(b: Builder) -> Material:
    return Material(PLAIN, random_color(b.rng, 0.2, (0.6, 0.95)), 1)


def indoors(
    b: Builder, name: str, size: np.ndarray, roam: list, lamps: list, subject: list | None = None, even: bool = False
) -> Scene:
    """With `even` light, the lamps move so far overhead that no place along a wall is brighter than another."""
    inside = np.array([[-size[0] / 2, -size[1] / 2, 0], [size[0] / 2, size[1] / 2, size[2]]])
    looked_at = inside * [1, 1, 0] + [[0, 0, 0.1], [0, 0, 1.5]] if subject is None else np.array(subject)
    positions = np.array(lamps, float) * (1e4 if even else 1)
    return Scene(name, b.solids(), tuple(b.textures), inside + [[-0.2], [0.2]], np.array(roam), looked_at, positions)


def _floor(b: Builder) -> Material:
    kind = b.pick("planks", "planks", "tiles", "fabric")
    tint = furniture.wood_tint(b.rng) if kind == "planks" else random_color(b.rng, 0.25, (0.45, 0.95))
    return b.material(kind, tint, b.rng.uniform(1.5, 2.2))


def shell(
    b: Builder, size: np.ndarray, floor: Material, walls: list[Material], ceiling: Material | None = None
) -> None:
    b, slab = b.shadowless(), (size[0] + 2 * _WALL, size[1] + 2 * _WALL, _WALL)
    b.box((0, 0, -_WALL), slab, floor)
    b.box((0, 0, size[2]), slab, ceiling or b.material("paint", (1.15, 1.15, 1.12)))
    for side, material in enumerate(walls):
        wall, length = b.at(0, 0, 0, side * np.pi / 2).at(0, -size[1 - side % 2] / 2), size[side % 2]
        wall.box((0, -_WALL / 2, -0.1), (length + 2 * _WALL, _WALL, size[2] + 0.2), material)
        wall.box((0, 0.007, 0), (length, 0.014, 0.09), Material(PLAIN, props.WHITE, 1))


def ceiling_lamps(b: Builder, size: np.ndarray) -> list:
    lamps = [[*(b.rng.uniform(-0.3, 0.3, 2) * size[:2]), size[2] - 0.6] for _ in range(2)]
    for x, y, _ in lamps:
        b.shadowless().sphere((x, y, size[2] - 0.1), (0.45, 0.45, 0.2), Material(PLAIN, (1.1, 1.1, 1), 1, glows=True))
    return lamps


def _line_wall(b: Builder, style: Style, plan: FloorPlan, yaw: float, length: float, distance: float) -> None:
    """Set furniture along one wall, sometimes the same piece twice, and hang things over the low ones."""
    wall, rng = b.at(0, 0, 0, yaw).at(0, -distance), b.rng
    along, inward = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
    weights = np.array([piece.weight for piece in _AGAINST_WALL])
    x, repeat = -length / 2 + 0.05, False
    while x < length / 2 - 0.5:
        if not repeat:
            piece = _AGAINST_WALL[rng.choice(len(weights), p=weights / weights.sum())]
            width, seed = rng.uniform(*piece.widths), int(rng.integers(2**62))
        middle = x + width / 2
        centre = middle * along + (piece.depth / 2 - distance) * inward
        if x + width > length / 2 or not plan.claim(centre, (width, piece.depth), yaw):
            x, repeat = x + 0.06, False
            continue
        piece.build(wall.at(middle, 0).seeded(seed), style, width)
        if not piece.tall and width > 0.55 and rng.random() < 0.45 + style.mess:
            hanging = _ON_WALL[rng.integers(len(_ON_WALL) if width > 0.9 else 2)]
            hanging(wall.at(middle, 0), style, min(width - 0.25, 1.4) * rng.uniform(0.75, 1))
        x, repeat = x + width + 0.02 + rng.exponential(0.4 * (1 - style.mess)), rng.random() < 0.15


def _fill_middle(b: Builder, style: Style, plan: FloorPlan, size: np.ndarray) -> None:
    rng, design, dining_width = b.rng, int(b.rng.integers(3)), b.rng.uniform(0.9, 1.9)
    if rng.random() < 0.45 + style.mess:
        rug = (*(np.minimum(size[:2], 6) * rng.uniform(0.35, 0.55, 2)), 0.012)
        b.shadowless().box((*rng.uniform(-0.1, 0.1, 2) * size[:2], 0), rug, b.material("rug", repeat=None))
    inner, attempts = size[:2] / 2 - WALL_ZONE, int(size[0] * size[1] * 0.9)
    for attempt in range(attempts):
        centre, yaw = rng.uniform(-inner, inner), rng.integers(4) * np.pi / 2 + rng.normal(0, 0.12)
        spot, stage = b.at(centre[0], centre[1], 0, yaw), attempt / attempts
        if stage < 0.5:
            if plan.claim(centre, (dining_width + 0.4, 1.9), yaw):
                furniture.dining_set(spot, style, dining_width, design)
        elif stage < 0.75:
            if plan.claim(centre, (1.7, 1.3), yaw):
                furniture.coffee_table(spot, style, rng.uniform(0.7, 1.2))
        elif rng.random() < style.mess and plan.claim(centre, (0.9, 0.9), yaw):
            furniture.chair(spot.at(0, 0, 0, rng.uniform(0, np.pi)), style, design)
        elif rng.random() < style.mess and plan.claim(centre, (0.6, 0.6), yaw):
            props.clutter(spot.at(0, 0, 0.012), 0.6, 0.6)
