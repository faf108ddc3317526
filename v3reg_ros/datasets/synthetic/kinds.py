"""Scenes by kind and seed."""

import zlib
from collections.abc import Callable

import numpy as np

from v3reg_ros.datasets.synthetic import rooms, streets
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
KINDS = tuple(_LAYOUTS)


def stream(seed: int, *purpose: str) -> np.random.Generator:
    """Random numbers that are independent for each purpose, so that one seed can serve a whole run."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"the seed is {seed!r}: give a whole number from 0")
    return np.random.default_rng([seed, *(zlib.crc32(word.encode()) for word in purpose)])


def make_scene(kind: str, seed: int) -> Scene:
    """The scene of one of `KINDS` that a seed names."""
    if kind not in _LAYOUTS:
        raise ValueError(f"there is no scene kind {kind!r}: choose from {', '.join(KINDS)}")
    return _LAYOUTS[kind](Builder(stream(seed, kind)), f"{kind}-{seed}")
