"""Scenes by kind and seed."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from v3reg_ros.datasets.synthetic import interiors, photos, rooms, streets
from v3reg_ros.datasets.synthetic.assets import Assets, load_assets
from v3reg_ros.datasets.synthetic.decorator import Decorator
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.solids import Builder

_LAYOUTS: dict[str, Callable[[Builder, str], Scene]] = {
    "room": rooms.room,
    "hall": rooms.hall,
    "tabletop": rooms.tabletop,
    "street": streets.street,
    "corridor": rooms.corridor,
    "island": rooms.island,
    "blank_wall": rooms.blank_wall,
    "textured_wall": rooms.textured_wall,
}
_FURNISHED: dict[str, Callable[[Decorator, str], Scene]] = {
    "flat": interiors.flat,
    "home": interiors.home,
    "office": interiors.office,
    "lounge": interiors.lounge,
    "desk": interiors.desk,
    "photo": photos.photo,
}
KINDS = tuple(_LAYOUTS)
ASSET_KINDS = tuple(_FURNISHED)


def stream(seed: int, *purpose: str) -> np.random.Generator:
    """Random numbers that are independent for each purpose, so that one seed can serve a whole run."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"the seed is {seed!r}: give a whole number from 0")
    return np.random.default_rng([seed, *(zlib.crc32(word.encode()) for word in purpose)])


def make_scene(kind: str, seed: int, assets: Assets | str | Path | None = None) -> Scene:
    """The scene that a kind and a seed name. `ASSET_KINDS` need an asset pack or its path; `KINDS` ignore it."""
    if kind in _FURNISHED:
        if assets is None:
            raise ValueError(f"a {kind!r} scene needs an asset pack: write one with `v3reg assets`, and give its path")
        pack = assets if isinstance(assets, Assets) else load_assets(assets)
        return _FURNISHED[kind](Decorator(stream(seed, kind), pack), f"{kind}-{seed}")
    if kind not in _LAYOUTS:
        raise ValueError(f"there is no scene kind {kind!r}: choose from {', '.join(KINDS + ASSET_KINDS)}")
    return _LAYOUTS[kind](Builder(stream(seed, kind)), f"{kind}-{seed}")
