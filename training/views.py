"""One view with all its frozen work done, held in few bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.config import Config
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.geometry.working_frame import Geometry
from v3reg_ros.model.backbone import fit_to_grid
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.pyramid import Neighbourhood, Pyramid, Stage
from v3reg_ros.runtime.device import leaves
from v3reg_ros.training.augmentation import Posed

# Everything else keeps its meaning in 16 bits.
_EXACT = ("T_world_points", "pyramid.points", "pyramid.superpoints")


@dataclass(frozen=True)
class PreparedView:
    """T_world_points: (4, 4) float64, for the pyramid's points. semantics: (N, C), where they were given.

    images: (H, W, 3) each, as the backbone takes them.
    """

    T_world_points: Tensor
    pyramid: Pyramid
    lifting: Lifting
    images: tuple[Tensor, ...]
    semantics: Tensor | None

    @classmethod
    def build(cls, posed: Posed, turn: np.ndarray, config: Config, patch: int) -> PreparedView | None:
        """None if the frame has too few points. turn: (4, 4) rotates the view. patch: the backbone's, in pixels."""
        model = config.model
        if (geometry := Geometry.build(posed.frame, config.surface, model.kpconv.neighbours)) is None:
            return None
        # Geometry undoes any rotation of the frame that it is given, so the turn has to come after it.
        surface = geometry.surface
        points, normals, dense = (transform_points(turn, it) for it in (surface.points, surface.normals, surface.dense))
        turned = replace(surface, points=points, normals=normals, dense=dense)
        pyramid = Pyramid.build(turned, model.kpconv, model.matching.patch_size)
        if len(pyramid.points) < model.matching.patch_size or len(pyramid.superpoints) < 3:
            return None
        images = [fit_to_grid(view.image, model.vision.tokens, patch) for view in posed.frame.views]
        grids = [(image.shape[0] // patch, image.shape[1] // patch) for image in images]
        lifting = Lifting.build(surface.points[pyramid.kept.numpy()], grids, geometry.projectors, model.vision.split)
        pose = torch.from_numpy(posed.T_world_sensor @ invert(turn @ geometry.T_working_sensor))
        semantics = None if geometry.semantics is None else torch.from_numpy(geometry.semantics)[pyramid.kept]
        return cls(pose, pyramid, lifting, tuple(map(torch.from_numpy, images)), semantics)

    def without_camera(self) -> PreparedView:
        rows, weights, view, position = vars(self.lifting).values()
        lifting = Lifting(rows[:, :1] * 0, torch.ones_like(weights[:, :1]), torch.full_like(view, -1), position * 0)
        return replace(self, lifting=lifting, images=())

    def narrowed(self) -> dict[str, Tensor]:
        """Its tensors by dotted name, each in the narrowest type that serves."""
        return {name: _narrowed(name, tensor) for name, tensor in leaves(self) if isinstance(tensor, Tensor)}

    @classmethod
    def of_tensors(cls, found: Mapping[str, Tensor], voxel: float) -> PreparedView:
        """The inverse of `narrowed`, except that the types stay narrow."""

        def part(kind: Any, prefix: str, **given: Any) -> Any:
            return kind(**({field.name: found.get(prefix + field.name) for field in fields(kind)} | given))

        def stage(prefix: str) -> Stage:
            below = part(Neighbourhood, f"{prefix}below.") if f"{prefix}below.indices" in found else None
            return part(Stage, prefix, around=part(Neighbourhood, f"{prefix}around."), below=below)

        stages = tuple(stage(name.removesuffix("around.starts")) for name in found if name.endswith("around.starts"))
        images = tuple(tensor for name, tensor in found.items() if name.startswith("images."))
        pyramid = part(Pyramid, "pyramid.", voxel=voxel, stages=stages)
        return part(cls, "", pyramid=pyramid, lifting=part(Lifting, "lifting."), images=images)


def _narrowed(name: str, tensor: Tensor) -> Tensor:
    if tensor.is_floating_point():
        return tensor if name in _EXACT else tensor.half()
    if tensor.dtype == torch.uint8:
        return tensor
    return tensor.short() if tensor.max() < 1 << 15 and not name.endswith("starts") else tensor.int()
