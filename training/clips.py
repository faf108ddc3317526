"""Clips: some views of one place, and how far each two of them overlap."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.datasets.cache import digest
from v3reg_ros.geometry.se3 import apply, invert
from v3reg_ros.model.backbone import Backbone
from v3reg_ros.model.weights import read_tensors, write_tensors
from v3reg_ros.training.augmentation import augment, random_rotation
from v3reg_ros.training.config import Recipe
from v3reg_ros.training.sources import Source
from v3reg_ros.training.views import FORMAT, PreparedView

_INDEX_FORMAT = "v3reg-training-clip 1"
_OVERLAP_SAMPLES = 200
T = TypeVar("T")


@dataclass(frozen=True)
class Clip:
    """overlaps: (V, V) the smaller of two views' shares of points within a voxel of the other; 0 on the diagonal."""

    overlaps: np.ndarray
    view: Callable[[int], PreparedView]


@dataclass(frozen=True)
class ClipPlan:
    """Names one draw from a source. The same plan and settings always give the same clip."""

    source: Source
    number: int
    held_aside: bool = False

    def prepare(self, recipe: Recipe, patch: int) -> Clip:
        """The clip with its images, which the backbone has yet to see. patch: the backbone's, in pixels."""
        data = recipe.training.data
        rng = np.random.default_rng([int(digest(self.source.key), 16), self.number, self.held_aside])
        frames = augment(self.source.draw(data.views, rng), data.augmentation, recipe.surface.voxel, rng)
        turns = [random_rotation(data.augmentation.rotation, rng) for _ in frames]
        built = (PreparedView.build(posed, turn, recipe, patch) for posed, turn in zip(frames, turns, strict=True))
        views = [view for view in built if view is not None]
        overlaps = np.zeros((len(views), len(views)))
        for i, j in itertools.combinations(range(len(views)), 2):
            share = _share_near(views[i], views[j])
            overlaps[i, j] = overlaps[j, i] = share and min(share, _share_near(views[j], views[i]))
        return Clip(overlaps, views.__getitem__)


class ClipCache:
    """Prepared clips with their tokens, each in a folder named for all that it depends on."""

    def __init__(self, folder: Path, recipe: Recipe, backbone: Backbone) -> None:
        self.recipe, self.backbone = recipe, copy.deepcopy(backbone).quicken()
        model, data = recipe.model, recipe.training.data
        shape = model.kpconv.model_dump(exclude={"widths", "output", "blocks"}), len(model.kpconv.widths)
        norm = round(float(backbone.vit.blocks[-1].norm1.weight.sum()), 3)  # Tells a fine-tuned backbone apart.
        settings = recipe.surface, model.vision, shape, model.matching.patch_size, model.sage.given_width
        self.folder = folder / digest(FORMAT, settings, norm, data.views, data.augmentation)[:12]

    def holds(self, plan: ClipPlan) -> bool:
        return self._file(plan, "overlaps").is_file()

    @torch.no_grad()
    def add(self, plan: ClipPlan) -> None:
        clip = plan.prepare(self.recipe, self.backbone.patch)
        index = self._file(plan, "overlaps")
        for view in np.flatnonzero(clip.overlaps.any(axis=1)).tolist():
            clip.view(view).with_tokens(self.backbone).save(self._file(plan, view))
        # The index comes last, so a clip that was interrupted counts as missing.
        write_tensors(index, {"overlaps": torch.from_numpy(clip.overlaps)}, _INDEX_FORMAT, {})

    def open(self, plan: ClipPlan) -> Clip:
        def read(name: int | str, reader: Callable[[Path], T]) -> T:
            try:
                return reader(self._file(plan, name))
            except ValueError as error:
                damaged = self._file(plan, name).parent
                raise ValueError(f"the cached clip {damaged} is damaged: delete that folder and run again") from error

        overlaps = read("overlaps", lambda path: read_tensors(path, _INDEX_FORMAT)[0]["overlaps"])
        return Clip(overlaps.numpy().copy(), lambda view: read(view, PreparedView.load))

    def _file(self, plan: ClipPlan, name: int | str) -> Path:
        role = "held" if plan.held_aside else "train"
        return self.folder / f"{plan.source.key}-{role}-{plan.number}" / f"{name}.safetensors"


def relative_pose(source: PreparedView, target: PreparedView) -> Tensor:
    """(4, 4) float32 T_target_source between the two pyramids' points."""
    return (invert(target.T_world_points) @ source.T_world_points).float()


def _share_near(source: PreparedView, target: PreparedView) -> float:
    points, other = source.pyramid.points, target.pyramid.points
    moved = apply(relative_pose(source, target), points[:: len(points) // _OVERLAP_SAMPLES + 1])
    radius = max(source.pyramid.voxel, target.pyramid.voxel)
    return float((torch.cdist(moved, other).amin(1) < radius).float().mean())
