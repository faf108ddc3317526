"""Boxes, cylinders, ellipsoids and meshes with materials, and the builder that places them."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeVar

import numpy as np

from v3reg_ros.datasets.synthetic.assets import Model
from v3reg_ros.geometry.se3 import transform_points

BOX, CYLINDER, SPHERE, MESH = range(4)
Vector = Sequence[float] | np.ndarray
_Option = TypeVar("_Option")
_Self = TypeVar("_Self", bound="Builder")
# Drawing textures is most of a scene's cost, so materials share a few of each kind.
_VARIANTS = {"poster": 5, "abstract": 3, "landscape": 3, "facade": 6, "pattern": 2, "page": 2, "books": 2, "rug": 2}
# Every scene's first texture is flat, so that solids can be added to a finished scene.
PLAIN = 0
MIRROR = 2.0


@dataclass(frozen=True, eq=False)
class Material:
    """A tinted texture that repeats every `repeat` metres, or fits each face once. A glowing one ignores light.

    porosity: how many metres a LiDAR's ray goes in, on average, before it meets a leaf.
    gloss: 0 for matt, to 1 for polished; or `MIRROR`.
    ghost: a camera sees its colour but measures no depth, as of the view through a window.
    mapped: the texture follows a mesh's own coordinates.
    """

    texture: int
    tint: Vector
    repeat: float | None
    glows: bool = False
    porosity: float = 0.0
    gloss: float = 0.0
    ghost: bool = False
    mapped: bool = False


@dataclass(frozen=True, eq=False)
class Solids:
    """One row a solid: the unit shape in [-1, 1]^3, scaled by `half`, turned by `rotation`, moved to `centre`.

    A mesh has a row for each of its parts, all with its bounding box. The first of them holds the `model`.
    """

    shape: np.ndarray
    centre: np.ndarray
    rotation: np.ndarray
    half: np.ndarray
    texture: np.ndarray
    tint: np.ndarray
    uv_scale: np.ndarray
    uv_offset: np.ndarray
    glows: np.ndarray
    porosity: np.ndarray
    gloss: np.ndarray
    ghost: np.ndarray
    mapped: np.ndarray
    casts_shadow: np.ndarray
    model: np.ndarray

    def __add__(self, other: Solids) -> Solids:
        return Solids(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    def moved(self, x: float, y: float, yaw: float) -> Solids:
        """Turned about z, then shifted."""
        R = _turn(yaw, 0, 1)
        return replace(self, centre=self.centre @ R.T + (x, y, 0), rotation=R @ self.rotation)

    def to_unit(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The maps (N, 3, 3) of world directions into each unit shape, and a world point (N, 3) in each."""
        matrices = self.rotation.transpose(0, 2, 1) / self.half[:, :, None]
        return matrices, np.einsum("nij,nj->ni", matrices, point - self.centre)

    def clearance(self, point: np.ndarray) -> float:
        """The distance from a point to the nearest solid's bounding box."""
        outside = np.maximum(abs(self.to_unit(point)[1]) - 1, 0) * self.half
        return float(np.linalg.norm(outside, axis=1).min())


def _turn(angle: float, first: int, second: int) -> np.ndarray:
    R = np.eye(3)
    R[first, first] = R[second, second] = math.cos(angle)
    R[second, first], R[first, second] = math.sin(angle), -math.sin(angle)
    return R


class Builder:
    """Collects solids. Each is placed by the middle of its underside and its full size, in the builder's frame."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.textures = [("plain", 0)]
        self._texture_seed = int(rng.integers(2**62))
        self._rows: list[tuple] = []
        self._T_world_local = np.eye(4)
        self._casts_shadow = True

    def at(self: _Self, x: float, y: float, z: float = 0, yaw: float = 0, tilt: float = 0) -> _Self:
        """A builder of the same scene whose frame is moved, turned about z, then tilted about its x."""
        T = np.eye(4)
        T[:3, :3], T[:3, 3] = _turn(yaw, 0, 1) @ _turn(tilt, 1, 2), (x, y, z)
        child = copy.copy(self)
        child._T_world_local = self._T_world_local @ T
        return child

    def to_world(self, point: Vector) -> np.ndarray:
        return transform_points(self._T_world_local, np.array(point, float))

    def apart(self: _Self) -> _Self:
        """A builder of separate solids, with the same textures."""
        child = copy.copy(self)
        child._rows = []
        return child

    def shadowless(self: _Self) -> _Self:
        """A builder for a room's shell, which the light is inside."""
        child = copy.copy(self)
        child._casts_shadow = False
        return child

    def seeded(self: _Self, seed: int) -> _Self:
        """A builder with random numbers of its own: the same seed builds the same piece of furniture again."""
        child = copy.copy(self)
        child.rng = np.random.default_rng(seed)
        return child

    def pick(self, *options: _Option) -> _Option:
        return options[self.rng.integers(len(options))]

    def material(self, name: str, tint: Vector = (1, 1, 1), repeat: float | None = 1, glows: bool = False) -> Material:
        key = (name, self._texture_seed + int(self.rng.integers(_VARIANTS.get(name, 1))))
        if key not in self.textures:
            self.textures.append(key)
        return Material(self.textures.index(key), tint, repeat, glows)

    def box(self, base: Vector, size: Vector, material: Material) -> None:
        self._add(BOX, base, size, material)

    def cylinder(self, base: Vector, diameter: float, height: float, material: Material) -> None:
        self._add(CYLINDER, base, (diameter, diameter, height), material)

    def sphere(self, base: Vector, size: Vector, material: Material) -> None:
        self._add(SPHERE, base, size, material)

    def mesh(self, model: Model, base: Vector, size: Vector, *materials: Material) -> None:
        """A model, stretched to `size`, with a material for each of its parts."""
        for index, (_, material) in enumerate(zip(model.parts, materials, strict=True)):
            self._add(MESH, base, size, material, None if index else model)

    def _add(self, shape: int, base: Vector, size: Vector, material: Material, model: Model | None = None) -> None:
        half = np.array(size, float) / 2
        centre = transform_points(self._T_world_local, np.array([base[0], base[1], base[2] + half[2]]))
        # Seen from the front (+y), a picture's u runs along -x and its v along -z.
        scale = -half / material.repeat if material.repeat else np.full(3, -0.5)
        offset = (self.rng.random(), 0.5) if material.repeat else (0.5, 0.5)
        look = (material.texture, material.tint, scale, offset, material.glows, material.porosity)
        finish = (material.gloss, material.ghost, material.mapped, self._casts_shadow)
        self._rows.append((shape, centre, self._T_world_local[:3, :3], half, *look, *finish, model))

    def solids(self) -> Solids:
        return Solids(*(np.array(column) for column in zip(*self._rows, strict=True)))
