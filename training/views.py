"""One view with all its frozen work done, in memory and on disk."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.config import Config
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.geometry.working_frame import Geometry
from v3reg_ros.model.backbone import Backbone, fit_to_grid
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.pyramid import Neighbourhood, Pyramid, Stage
from v3reg_ros.model.weights import read_tensors, write_tensors
from v3reg_ros.runtime.device import leaves, transfer
from v3reg_ros.training.augmentation import Posed

FORMAT = "v3reg-training-view 2"
# Everything else keeps its meaning in 16 bits.
_EXACT = ("T_world_points", "pyramid.points", "pyramid.superpoints")


@dataclass(frozen=True)
class PreparedView:
    """T_world_points: (4, 4) float64, for the pyramid's points. semantics: (N, C), where they were given.

    Each camera has either its tokens (rows, columns, C) or, while the backbone has yet to run, its image (H, W, 3).
    """

    T_world_points: Tensor
    pyramid: Pyramid
    lifting: Lifting
    tokens: tuple[Tensor, ...]
    images: tuple[np.ndarray, ...]
    semantics: Tensor | None

    @classmethod
    def build(cls, posed: Posed, turn: np.ndarray, config: Config, patch: int) -> PreparedView | None:
        """None if the frame has too few points. turn: (4, 4) rotates the view. patch: the backbone's, in pixels."""
        geometry = Geometry.build(posed.frame, config.surface)
        if geometry is None:
            return None
        # Geometry undoes any rotation of the frame that it is given, so the turn has to come after it.
        surface = geometry.surface
        points, normals, dense = (transform_points(turn, it) for it in (surface.points, surface.normals, surface.dense))
        turned = replace(surface, points=points, normals=normals, dense=dense)
        pyramid = Pyramid.build(turned, config.model.kpconv, config.model.matching.patch_size)
        images = tuple(fit_to_grid(view.image, config.model.vision.tokens, patch) for view in posed.frame.views)
        grids = [(image.shape[0] // patch, image.shape[1] // patch) for image in images]
        lifting = Lifting.build(surface.points[pyramid.kept.numpy()], grids, geometry.projectors)
        pose = torch.from_numpy(posed.T_world_sensor @ invert(turn @ geometry.T_working_sensor))
        semantics = None if geometry.semantics is None else torch.from_numpy(geometry.semantics)[pyramid.kept]
        return cls(pose, pyramid, lifting, (), images, semantics)

    def with_tokens(self, backbone: Backbone) -> PreparedView:
        return replace(self, tokens=self.tokens + tuple(map(backbone.of_fitted, self.images)), images=())

    def without_camera(self) -> PreparedView:
        return replace(self, lifting=Lifting.build(self.pyramid.points.numpy(), (), ()), tokens=(), images=())

    def to(self, device: torch.device) -> PreparedView:
        return transfer(self, device)

    def save(self, path: Path) -> None:
        tensors = {name: _narrowed(name, tensor) for name, tensor in leaves(self) if isinstance(tensor, Tensor)}
        facts = {"voxel": self.pyramid.voxel, "stages": len(self.pyramid.stages), "cameras": len(self.tokens)}
        write_tensors(path, tensors, FORMAT, facts)

    @classmethod
    def load(cls, path: Path) -> PreparedView:
        stored, facts = read_tensors(path, FORMAT)
        wide = {torch.float16: torch.float32, torch.int16: torch.int64, torch.int32: torch.int64}
        found = {name: tensor.to(wide.get(tensor.dtype, tensor.dtype)) for name, tensor in stored.items()}

        def part(kind: Any, prefix: str, **given: Any) -> Any:
            return kind(**({field.name: found.get(prefix + field.name) for field in fields(kind)} | given))

        def stage(prefix: str) -> Stage:
            below = part(Neighbourhood, f"{prefix}below.") if f"{prefix}below.indices" in found else None
            return part(Stage, prefix, around=part(Neighbourhood, f"{prefix}around."), below=below)

        stages = tuple(stage(f"pyramid.stages.{index}.") for index in range(facts["stages"]))
        tokens = tuple(found[f"tokens.{index}"] for index in range(facts["cameras"]))
        pyramid = part(Pyramid, "pyramid.", voxel=facts["voxel"], stages=stages)
        return part(cls, "", pyramid=pyramid, lifting=part(Lifting, "lifting."), tokens=tokens, images=())


def _narrowed(name: str, tensor: Tensor) -> Tensor:
    if tensor.is_floating_point():
        return tensor if name in _EXACT else tensor.half()
    return tensor.short() if tensor.max() < 1 << 15 else tensor.int()
