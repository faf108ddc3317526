"""The asset pack: furniture meshes, their textures and RGB-D photographs, in one .npz file."""

from __future__ import annotations

import json
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np

VERSION = 1
VERTEX_STEPS = 2048
UV_STEPS = 512


@dataclass(frozen=True)
class Part:
    """A run of `faces` with one look. share: of the model's area. texture: its number in the pack, or -1."""

    faces: int
    share: float = 1.0
    color: tuple[float, ...] = (1.0, 1.0, 1.0)
    specular: float = 0.0
    texture: int = -1


@dataclass(frozen=True, eq=False)
class Model:
    """A mesh in metres that stands on z = 0, centred on x and y, and faces +y.

    uv: (F, 3, 2), used by the parts that have a texture.
    spots: (S, 4) x, y, z and headroom of places where a thing can stand.
    """

    name: str
    size: np.ndarray
    vertices: np.ndarray
    faces: np.ndarray
    uv: np.ndarray
    parts: tuple[Part, ...]
    spots: np.ndarray

    @cached_property
    def normals(self) -> np.ndarray:
        """(V, 3) the sums of the normals of the faces round each vertex, weighted by area."""
        a, b, c = self.vertices[self.faces.T]
        cross = np.repeat(np.cross(b - a, c - a), 3, axis=0)
        sums = [np.bincount(self.faces.ravel(), axis, len(self.vertices)) for axis in cross.T]
        return np.stack(sums, axis=1, dtype=np.float32)


class Assets:
    """A pack that `v3reg assets` wrote. It is read whole, so forked workers can share it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        try:
            with np.load(self.path, allow_pickle=False) as file:
                self._arrays = dict(file)
            self._index = json.loads(self._arrays["index"].tobytes())
        except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not an asset pack: write one with `v3reg assets`") from error
        if self._index["version"] != VERSION:
            raise ValueError(f"{path} has version {self._index['version']}, not {VERSION}: run `v3reg assets` again")
        self.photo_count: int = self._index["photos"]
        self.texture_count: int = self._index["textures"]
        self.roles: dict[str, list[int]] = defaultdict(list)
        for number, entry in enumerate(self._index["models"]):
            self.roles[entry["role"]].append(number)
        self._models: dict[int, Model] = {}

    def __reduce__(self) -> tuple:
        return load_assets, (self.path,)

    @property
    def credits(self) -> list[str]:
        return [self._index["photo_credit"], *(entry["credit"] for entry in self._index["models"])]

    def model(self, number: int) -> Model:
        if number not in self._models:
            entry = self._index["models"][number]
            vertices, faces, texels, spots = (
                self._arrays[f"model/{number}/{name}"] for name in ("vertices", "faces", "uv", "spots")
            )
            size, parts = np.array(entry["size"]), tuple(Part(**part) for part in entry["parts"])
            vertices = (vertices.cumsum(axis=1).T * size / VERTEX_STEPS).astype(np.float32)
            faces = faces.cumsum(dtype=np.int32).reshape(-1, 3)
            uv = np.zeros((len(faces), 3, 2), np.float32)
            uv[np.repeat([part.texture >= 0 for part in parts], [part.faces for part in parts])] = texels / UV_STEPS
            self._models[number] = Model(entry["name"], size, vertices, faces, uv, parts, spots.astype(float))
        return self._models[number]

    def image(self, kind: str, number: int) -> np.ndarray:
        """A "photo" or a "texture": (H, W, 3) uint8 RGB."""
        return cv2.cvtColor(self._decode(f"{kind}/{number}"), cv2.COLOR_BGR2RGB)

    def depth(self, number: int) -> np.ndarray:
        """A photo's depth in metres, on a coarser grid."""
        return self._decode(f"depth/{number}").astype(np.float32) * 0.004

    def _decode(self, key: str) -> np.ndarray:
        return np.asarray(cv2.imdecode(self._arrays[key], cv2.IMREAD_UNCHANGED))


@lru_cache(maxsize=2)
def load_assets(path: str | Path) -> Assets:
    """The pack at a path, read once in each process."""
    return Assets(path)
