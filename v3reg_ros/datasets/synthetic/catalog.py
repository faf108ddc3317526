"""Sweet Home 3D furniture libraries (.sh3f): their catalogue, and the OBJ meshes that it names."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

_CATALOG = "PluginFurnitureCatalog.properties"
# What a model is used as, by a pattern of "category/name" in lower case. The first match counts.
_ROLES = {
    "": r"^(vehicles/(?!bi|stroller|tricycle|skate)|staircases|doors)|lying|mezzanine|contemporary|street|park |porch"
    r"|pedestrian|railing|chimney|shipping|fence|horse$|/ring|bill |/keys|shower head|carpet|rug|tatami|mat$|hood"
    r"|upper|cooktop|zones|ceiling fan|lamppost|outdoor|emergency|frame |/curtain|blind|shower door"
    r"|plug|glass table|/dress$|/jacket",
    "sofa": r"sofa|couch|day bed",
    "armchair": r"(living room|exterior)/.*armchair$|puff|ottoman",
    "office_chair": r"office/(arm)?chair",
    "chair": r"(living room|kitchen)/.*(chair|stool|bench)|exterior/(cafe |teck |folding )?chair|class seat",
    "bedside": r"bedside|filing|/safe|/chest$|trunck",
    "bed": r"\bbed$|crib|futon",
    "ceiling_lamp": r"hanging light|pendant|chandelier|ceiling lamp|fluorescent|track lights|japanese lantern",
    "hung": r"wall flat|white board|dart|cuckoo|wall hanger|intercom|internal unit|towel rack|wall l|wall spot"
    r"|water heater|hanging clothes|/suit$|bathroom/radiator|dispenser",
    "switch": r"switch|wall.*socket",
    "desk": r"office/.*(desk|table)|dressing table|workbench",
    "table": r"(living room|exterior)/.*table(cloth| on trestles)?$|kitchen/island",
    "large": r"grand piano|pool table|football table|table tennis$|treadmill|flipper|indoor bike|fitness|abdominal",
    "storage": r"bookcase|(room)/.*shelves|wardrobe|cupboard|dresser|television cab|tv stand|locker|upright piano"
    r"|fireplace|clothes rack|changing table|aquarium",
    "kitchen": r"kitchen/.*(cabinet|fridge|refrigerator|large stove|/stove|cooker|machine(?<!coffee machine)|freezer"
    r"|double oven|sink)|kitchen/stove",
    "bathroom": r"bathroom/.*(toilets|basin|bidet|vanity|stall|bath$|bathtub|lavatory|basket|curtain)",
    "radiator": r"radiator",
    "screen": r"/tv$|tv 16|imac|ibook|laptop",
    "person": r"characters/.*(male|boy|girl)",
    "thing": r"^(?!exterior)|trashcan|spray|flower box|plant box|ficus",
}


@dataclass
class Surface:
    """The triangles of one OBJ material. corners: (F, 3, 3) metres. uv: (F, 3, 2), v downwards."""

    corners: np.ndarray
    uv: np.ndarray
    color: tuple[float, ...] = (0.8, 0.8, 0.8)
    specular: float = 0.0
    opacity: float = 1.0
    image: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Entry:
    """A model that stands on z = 0, centred on x and y, and faces +y. size: (3,) metres."""

    name: str
    role: str
    credit: str
    size: np.ndarray
    surfaces: list[Surface]


def read_library(path: Path) -> Iterator[Entry]:
    """The models of one library that have a use indoors."""
    if not zipfile.is_zipfile(path) or _CATALOG not in (archive := zipfile.ZipFile(path)).namelist():
        raise ValueError(f"{path} is not a furniture library: give .sh3f files, as in Debian's sweethome3d-furniture")
    with archive:
        entries: dict[str, dict[str, str]] = defaultdict(dict)
        for key, index, value in re.findall(r"(?m)^(\w+)#?(\d*)=(.*?)\r?$", archive.read(_CATALOG).decode("latin-1")):
            entries[index][key] = value
        library = entries.pop("", {})
        for entry in entries.values():
            label = f"{entry['category']}/{entry['name']}".lower()
            role = next((role for role, pattern in _ROLES.items() if re.search(pattern, label)), "")
            if not role or not entry["model"].endswith(".obj"):
                continue
            size = np.array([float(entry[side]) for side in ("width", "depth", "height")]) / 100
            surfaces = _read_obj(archive, entry["model"].lstrip("/"))
            _stand(surfaces, np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float), size)
            if role == "thing":
                role = "small" if size.max() < 0.5 else "floor"
            credit = f"{entry['name']}, by {entry.get('creator', 'unknown')}: {library.get('license', 'unknown')}"
            yield Entry(entry["name"], role, credit, size, surfaces)


def _stand(surfaces: list[Surface], rotation: np.ndarray, size: np.ndarray) -> None:
    """Sweet Home 3D's models have y up and face +z, after their own rotation, and are in no fixed unit."""
    R = np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]]) @ rotation.reshape(3, 3)
    points = np.concatenate([surface.corners.reshape(-1, 3) for surface in surfaces]) @ R.T
    low, extent = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1e-9)
    for surface in surfaces:
        surface.corners = ((surface.corners @ R.T - low) / extent - (0.5, 0.5, 0)) * size


def _read_obj(archive: zipfile.ZipFile, name: str) -> list[Surface]:
    text, folder = archive.read(name).decode("latin-1"), posixpath.dirname(name)
    vertices = np.array(re.findall(r"(?m)^v +(\S+) +(\S+) +(\S+)", text), float)
    uv = np.array([*re.findall(r"(?m)^vt +(\S+) +(\S+)", text), (0, 0)], float) * (1, -1)
    materials = {}
    for library in re.findall(r"(?m)^mtllib +(.*?)\s*$", text):
        materials.update(_read_mtl(archive, folder, library))
    triangles: dict[str, list[str]] = defaultdict(list)
    current = ""
    for keyword, rest in re.findall(r"(?m)^(f|usemtl) +(.*)", text):
        if keyword == "usemtl":
            current = rest.strip()
            continue
        words = rest.split()
        for index in range(2, len(words)):
            triangles[current] += words[0], words[index - 1], words[index]
    surfaces = []
    for material, words in triangles.items():
        found = re.findall(r"(?m)^(\d+)/?(\d*)", "\n".join(words))
        indices = np.array([(int(vertex), int(texel or 0)) for vertex, texel in found]).reshape(-1, 3, 2) - 1
        surfaces.append(Surface(vertices[indices[..., 0]], uv[indices[..., 1]], **materials.get(material, {})))
    return surfaces


def _read_mtl(archive: zipfile.ZipFile, folder: str, name: str) -> dict[str, dict]:
    def read(relative: str) -> bytes:
        path = posixpath.normpath(posixpath.join(folder, relative))
        return archive.read(path) if path in archive.NameToInfo else b""

    materials: dict[str, dict] = {}
    current: dict = {}
    for keyword, rest in re.findall(r"(?m)^\s*(\w+) +(.*?)\s*$", read(name).decode("latin-1")):
        if keyword == "newmtl":
            current = materials[rest] = {}
        elif keyword == "Kd":
            current["color"] = tuple(map(float, rest.split()[:3]))
        elif keyword == "Ks":
            current["specular"] = float(rest.split()[0])
        elif keyword == "d":
            current["opacity"] = float(rest.split()[-1])
        elif keyword == "map_Kd":
            current["image"] = read(rest) or read(rest.split()[-1])
    return materials
