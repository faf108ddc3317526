"""Clips: some views of one place, and how far each two of them overlap."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from v3reg_ros.datasets.cache import digest
from v3reg_ros.geometry.se3 import apply
from v3reg_ros.training.augmentation import augment, random_rotation
from v3reg_ros.training.config import Recipe
from v3reg_ros.training.sources import Source
from v3reg_ros.training.views import PreparedView

_OVERLAP_SAMPLES = 200


@dataclass(frozen=True)
class Clip:
    """overlaps: (V, V) the smaller of two views' shares of points within a voxel of the other; 0 on the diagonal."""

    overlaps: np.ndarray
    views: Sequence[PreparedView]


class PackedClip(NamedTuple):
    """A clip as it travels: one flat tensor for each type, and the facts that lay them out."""

    tensors: dict[str, Tensor]
    facts: dict[str, Any]

    @classmethod
    def of(cls, views: Sequence[PreparedView]) -> PackedClip:
        parts, layout = defaultdict(list), defaultdict(list)
        for index, view in enumerate(views):
            for order, (name, tensor) in enumerate(view.narrowed().items()):
                parts[str(tensor.dtype)].append(tensor.flatten())
                layout[str(tensor.dtype)].append((index, order, name, tuple(tensor.shape)))
        voxels = [view.pyramid.voxel for view in views]
        facts = {"layout": layout, "voxels": voxels, "overlaps": _overlaps(views).tolist()}
        return cls({kind: torch.cat(flat) for kind, flat in parts.items()}, facts)

    def unpack(self, device: torch.device) -> Clip:
        found: list[list[tuple[int, str, Tensor]]] = [[] for _ in self.facts["voxels"]]
        for kind, entries in self.facts["layout"].items():
            flat = self.tensors[kind].to(device, copy=True, non_blocking=True)
            sizes = [math.prod(shape) for *_, shape in entries]
            for (index, order, name, shape), part in zip(entries, flat.split(sizes), strict=True):
                found[index].append((order, name, part.view(shape)))
        views = [
            PreparedView.of_tensors({name: tensor for _, name, tensor in sorted(own)}, voxel)
            for own, voxel in zip(found, self.facts["voxels"], strict=True)
        ]
        return Clip(np.reshape(self.facts["overlaps"], (len(views), len(views))), views)


@dataclass(frozen=True)
class ClipPlan:
    """Names one draw from a source. The same plan and settings always give the same clip."""

    source: Source
    number: int
    held_aside: bool = False

    def prepare(self, recipe: Recipe, patch: int) -> PackedClip:
        """patch: the backbone's, in pixels."""
        data = recipe.training.data
        rng = np.random.default_rng([int(digest(self.source.key), 16), self.number, self.held_aside])
        frames = augment(self.source.draw(data.views, rng), data.augmentation, recipe.surface.voxel, rng)
        turns = [random_rotation(data.augmentation.rotation, rng) for _ in frames]
        built = (PreparedView.build(posed, turn, recipe, patch) for posed, turn in zip(frames, turns, strict=True))
        return PackedClip.of([view for view in built if view is not None])


def _overlaps(views: Sequence[PreparedView]) -> np.ndarray:
    if not views:
        return np.zeros((0, 0))
    clouds = [apply(view.T_world_points.numpy(), view.pyramid.points.numpy()) for view in views]
    samples = np.array([cloud[np.arange(_OVERLAP_SAMPLES) * len(cloud) // _OVERLAP_SAMPLES] for cloud in clouds])
    voxels = np.array([view.pyramid.voxel for view in views])
    gaps = np.array([KDTree(cloud).query(samples, distance_upper_bound=voxels.max())[0] for cloud in clouds])
    shares = (gaps < np.maximum.outer(voxels, voxels)[..., None]).mean(-1)
    return np.minimum(shares, shares.T) * (1 - np.eye(len(views)))
