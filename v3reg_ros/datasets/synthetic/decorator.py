"""A builder that draws on an asset pack for its materials and furniture."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from v3reg_ros.datasets.synthetic import props, shapes
from v3reg_ros.datasets.synthetic.assets import Assets, Model, Part
from v3reg_ros.datasets.synthetic.furniture import wood_tint
from v3reg_ros.datasets.synthetic.lighting import Lamp
from v3reg_ros.datasets.synthetic.solids import PLAIN, Builder, Material, Vector
from v3reg_ros.datasets.synthetic.textures import random_color

# For each drawn texture: what may stand in for it, how often, and how many different ones a scene has.
_STAND_INS = {
    "poster": ("label", 0.85, 10),
    "abstract": ("picture", 0.8, 6),
    "landscape": ("picture", 0.75, 6),
    "books": ("spines", 0.8, 4),
    "rug": ("mirrored", 0.7, 2),
    "pattern": ("mirrored", 0.5, 4),
    "stone": ("grain", 0.5, 2),
    "fabric": ("creases", 0.4, 2),
}
_GLOSS = {"paint": 0.7, "wood": 0.85, "planks": 0.8, "tiles": 1.0, "stone": 0.7, "poster": 0.7, "abstract": 0.9}
# Drawn textures come from a stock of this many of each name, so that scenes share the cost of drawing them.
_STOCK = 14
# Beyond this many faces of small things, clutter is made of plain solids.
_CLUTTER_FACES = 70_000
# Each lamp costs a shadow map.
_LAMPS = 10
_NEUTRALS = np.array([props.WHITE, props.DARK])


@dataclass(frozen=True, eq=False)
class Item:
    """A model with its size and materials, ready to be placed any number of times."""

    model: Model
    size: np.ndarray
    materials: tuple[Material, ...]


class Decorator(Builder):
    """Furniture that is built with it gets photographs for pictures, real wood and cloth, and rounded upholstery."""

    def __init__(self, rng: np.random.Generator, assets: Assets) -> None:
        super().__init__(rng)
        self.assets = assets
        self.lamps: list[Lamp] = []
        self._soft: set[int] = set()
        self._strewn: list[Item] = []

    def texture(self, name: str, seed: int) -> int:
        if (name, seed) not in self.textures:
            self.textures.append((name, seed))
        return self.textures.index((name, seed))

    def material(self, name: str, tint: Vector = (1, 1, 1), repeat: float | None = 1, glows: bool = False) -> Material:
        stand_in, chance, variants = _STAND_INS.get(name, ("", 0, 2))
        seed, gloss = self._texture_seed + int(self.rng.integers(variants)), _GLOSS.get(name, 0) * self.rng.random()
        if self.rng.random() < chance * (self._casts_shadow or stand_in != "creases"):
            texture = self.texture(stand_in, seed)
            tint = np.array(tint) ** 0.4 if stand_in == "mirrored" else tint
        else:
            texture = self.texture(name, seed % _STOCK)
        if name in ("fabric", "pattern"):
            self._soft.add(texture)
        return Material(texture, tint, repeat and repeat * self.rng.uniform(0.7, 1.4), glows, gloss=gloss)

    def box(self, base: Vector, size: Vector, material: Material) -> None:
        if material.texture in self._soft and min(size) > 0.04 and self._casts_shadow:
            self.mesh(shapes.cushion(int(self.rng.integers(16))), base, 1.04 * np.array(size), material)
        else:
            super().box(base, size, material)

    def swatch(self, *roles: str) -> Material:
        """The main texture of some model in one of the roles, to cover something else with."""
        for _ in range(6):
            model = self.model(self.pick(*roles))
            part = max(model.parts, key=lambda part: part.share) if model else None
            if part and part.texture >= 0:
                tint = self.rng.uniform(0.75, 1.15) * self.rng.uniform(0.95, 1.05, 3)
                return Material(self.texture("texture", part.texture), tint, self.rng.uniform(0.5, 1.2))
        return self.material("wood", wood_tint(self.rng), 0.9)

    def wood(self) -> Material:
        if self.rng.random() < 0.5:
            return replace(self.swatch("storage", "desk", "table", "bedside"), gloss=0.85 * self.rng.random())
        return self.material("wood", wood_tint(self.rng) * self.rng.uniform(0.6, 1.05), 0.9)

    def cloth(self) -> Material:
        if self.rng.random() < 0.12:
            return self.swatch("sofa", "armchair", "bed")
        tint = random_color(self.rng, self.pick(0.2, 0.5, 0.95), (0.08, 1))
        return self.material(self.pick("fabric", "fabric", "pattern"), tint, self.rng.uniform(0.25, 0.8))

    def model(self, role: str) -> Model | None:
        numbers = self.assets.roles.get(role)
        return self.assets.model(self.pick(*numbers)) if numbers else None

    def item(self, role: str) -> Item | None:
        """A model in a role, resized and partly recoloured; None if the pack has none."""
        if not (model := self.model(role)):
            return None
        size = np.maximum(model.size * self.rng.uniform(0.9, 1.1, 3), 0.002)
        if role == "small":
            size *= self.rng.uniform(0.8, 1.2, 3) * self.rng.uniform(0.85, 1.25) * max(0.12 / size.max(), 1)
        change = 0 if role == "person" else self.pick(0.1, 0.5, 0.9)
        return Item(model, size, tuple(self._dress(part, role, change) for part in model.parts))

    def _dress(self, part: Part, role: str, change: float) -> Material:
        rng, soft = self.rng, role in ("sofa", "armchair", "bed", "office_chair", "person")
        if part.share > 0.12 and rng.random() < change:
            if soft:
                return self.cloth()
            if role in ("storage", "desk", "table", "bedside", "chair", "kitchen") and rng.random() < 0.55:
                return self.wood()
            if role == "small" and rng.random() < 0.3:
                return self.material("poster", repeat=0.2)
            tint = random_color(rng, 0.9 if role == "small" else 0.35, (0.12, 1))
            return self.material("paint", self.pick(*_NEUTRALS, tint, tint))
        gloss = rng.random() * (0.15 if soft else 0.9 if part.specular > 0.1 else 0.4)
        if part.texture < 0:
            return Material(PLAIN, 0.07 + 0.91 * np.minimum(part.color, 1), 1, gloss=gloss)
        tint = rng.uniform(0.8, 1.1) * rng.uniform(0.93, 1.07, 3)
        return Material(self.texture("texture", part.texture), tint, 1, gloss=gloss, mapped=True)

    def put(self, item: Item, mess: float = 0.0) -> None:
        """Stand an item at the origin, with things on its top and shelves."""
        self.mesh(item.model, (0, 0, 0), item.size, *item.materials)
        taken: list[np.ndarray] = []
        spots = item.model.spots * (item.size / item.model.size)[[0, 1, 2, 2]]
        for spot in self.rng.permutation(spots)[: int(mess * min(len(spots), 45 * item.size[0] * max(item.size[1:])))]:
            if all(abs(spot[:3] - other).max() > 0.12 for other in taken):
                taken.append(spot[:3])
                if spot[3] < 0.6 and self.rng.random() < 0.6:
                    size = self.rng.uniform((0.1, 0.14, 0.6), (0.3, 0.2, 0.95)) * (1, 1, min(spot[3], 0.33))
                    self.box(spot[:3], size, self.material("books", repeat=0.6))
                else:
                    self.at(spot[0], spot[1], spot[2], self.rng.uniform(0, 2 * np.pi)).thing(spot[3])

    def thing(self, headroom: float = 1.0) -> None:
        """Something small at the origin: a model, a crumpled cloth, a cable or a plain prop."""
        draw, faces = self.rng.random(), sum(len(item.model.faces) for item in self._strewn)
        if draw < 0.45 and faces < _CLUTTER_FACES:
            item = self.pick(*self._strewn) if self._strewn and draw < 0.08 else self.item("small")
            if item:
                self._strewn.append(item)
                self.put(replace(item, size=item.size * min(headroom / item.size[2], 1)))
        elif draw < 0.57:
            width, height = self.rng.uniform((0.05, 0.07), (0.15, 0.28))
            jar = shapes.vessel(int(self.rng.integers(256)))
            self.mesh(jar, (0, 0, 0), (width, width, min(height, headroom)), self.wrapping())
        elif draw < 0.62:
            self.bag(self.rng.uniform((0.1, 0.08, 0.05), (0.3, 0.2, min(headroom, 0.25))))
        elif draw < 0.66:
            self.heap(self.rng.uniform((0.15, 0.15, 0.04), (0.4, 0.3, 0.12)))
        elif draw < 0.72:
            self.cable()
        else:
            self.pick(props.carton, props.book_pile, props.paper, props.bottle, props.carton, props.paper)(self)

    def wrapping(self) -> Material:
        if self.rng.random() < 0.5:
            return self.material("poster", repeat=self.rng.uniform(0.12, 0.4))
        tint = self.pick(*_NEUTRALS, random_color(self.rng, 1, (0.4, 1)))
        return Material(PLAIN, tint, 1, gloss=self.rng.random())

    def bag(self, size: Vector) -> None:
        self.mesh(shapes.lump(int(self.rng.integers(128))), (0, 0, 0), size, self.pick(self.wrapping, self.cloth)())

    def heap(self, size: Vector) -> None:
        self.mesh(shapes.heap(int(self.rng.integers(64))), (0, 0, 0), size, self.cloth())

    def cable(self) -> None:
        link, bend, sheath = self, 0.0, Material(PLAIN, self.pick(props.DARK, props.DARK, props.WHITE), 1)
        for _ in range(self.rng.integers(5, 12)):
            link.box((0.025, 0, 0), (0.053, 0.007, 0.007), sheath)
            bend = 0.7 * bend + self.rng.normal(0, 0.45)
            link = link.at(0.05, 0, 0, bend)

    def strew(self, width: float, depth: float, density: float) -> None:
        """Things over a rectangle round the origin; `density` 1 is about 20 to the square metre."""
        for _ in range(self.rng.poisson(20 * density * max(width, 0) * depth)):
            x, y = self.rng.uniform(-0.42, 0.42, 2) * (width, depth)
            self.at(x, y, 0, self.rng.uniform(0, 2 * np.pi)).thing()

    def reading_lamp(self, height: float) -> None:
        """A table or standard lamp that is switched on, and throws light up and down the wall."""
        warm = np.exp(self.rng.uniform(0.1, 0.5) * np.array([0.8, 0, -1.2]))
        self.cylinder((0, 0, 0), 0.16, 0.02, steel := Material(PLAIN, props.DARK, 1, gloss=0.8))
        self.cylinder((0, 0, 0), 0.025, height - 0.2, steel)
        self.cylinder((0, 0, height - 0.22), 0.26, 0.22, Material(PLAIN, 1.3 * np.sqrt(warm), 1, glows=True))
        if len(self.lamps) < _LAMPS:
            self.lamp((0, 0, height + 0.1), self.rng.uniform(0.5, 2) * warm, 0.6, (0, 0, 0.3), 0.15)

    def lamp(self, position: Vector, color: Vector, reach: float, direction: Vector, bounce: float) -> None:
        way = self._T_world_local[:3, :3] @ np.array(direction)
        self.lamps.append(Lamp(self.to_world(position), color, reach, way, bounce))
