"""V3Reg from tokens and points to matches (section 2.2.1)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.model.config import ModelConfig
from v3reg_ros.geometry.consensus import consistent_poses, squared_errors
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.projection import Projector
from v3reg_ros.geometry.se3 import inverse
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.model.kpconv import KPConvFPN
from v3reg_ros.model.lifting import Lifted, lift
from v3reg_ros.model.matching import Matcher, Matches
from v3reg_ros.model.pyramid import Pyramid
from v3reg_ros.model.tacgaf import TACGAF, Streams, clipped_residual
from v3reg_ros.model.transformer import Layout, Transformer

_SHAPE_WIDTH = 48
_SHAPE_WEIGHT = 3.0
_FIRST_POSE_MATCHES = 128
_FIRST_POSE_HYPOTHESES = 16


@dataclass(frozen=True)
class Features:
    """All that the network knows of one frame alone.

    points: (N, 3). kept: (N,) their indices in the surface. dense: (D, 3). patches: (S, P).
    superpoints: (S, 6) with normals, `spacing` metres apart. shape: (S, C) their geometry-only features.
    """

    points: Tensor
    kept: Tensor
    dense: Tensor
    patches: Tensor
    superpoints: Tensor
    spacing: float
    shape: Tensor
    layout: Layout
    fine: Streams
    coarse: Streams


class V3Reg(nn.Module):
    """Every trainable part but the backbone."""

    def __init__(self, config: ModelConfig, visual_width: int) -> None:
        super().__init__()
        self.config = config
        self.visual_width = visual_width
        # The untrained network is a matcher in its own right, so it must be the same in every process.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.kpconv = KPConvFPN(config.kpconv, _SHAPE_WIDTH)
            self.fine_fusion, self.coarse_fusion = (
                TACGAF(visual_width, _SHAPE_WIDTH, config.width, config.fusion.hidden, _SHAPE_WEIGHT) for _ in range(2)
            )
            self.transformer = Transformer(config.transformer, config.width)
            self.matcher = Matcher(config.matching)

    def encode(
        self,
        surface: Surface,
        tokens: Sequence[Tensor],
        projectors: Sequence[Projector],
        semantics: Tensor | None = None,
    ) -> tuple[Features, Tensor]:
        """tokens: (rows, columns, C) for each view."""
        kpconv = self.config.kpconv
        pyramid = Pyramid.build(surface, len(kpconv.widths), kpconv.neighbours, self.config.matching.patch_size)
        lifted = lift(pyramid.points, tokens, projectors, self.visual_width)
        visual = nn.functional.normalize(lifted.features, dim=1)
        seen = lifted.view >= 0
        fine_shape, coarse_shape = self.kpconv(pyramid)
        centre, spacing = pyramid.patches[:, 0], pyramid.stages[-1].voxel
        return Features(
            points=pyramid.points,
            kept=pyramid.kept,
            dense=surface.dense,
            patches=pyramid.patches,
            superpoints=torch.cat([pyramid.superpoints, pyramid.super_normals], dim=1),
            spacing=spacing,
            shape=coarse_shape,
            layout=Layout(
                pyramid.superpoints / spacing, pyramid.super_normals, lifted.view[centre], lifted.position[centre]
            ),
            fine=self.fine_fusion.prepare(fine_shape, visual, seen),
            coarse=self.coarse_fusion.prepare(coarse_shape, pyramid.pool(visual), seen[pyramid.patches].any(1)),
        ), visual

    @torch.no_grad()
    def first_pose(self, source: Features, target: Features) -> Tensor:
        """T_init (4, 4), from the superpoints' geometry alone. It guides the gate, and is often wrong."""
        first, second, _ = self.matcher.pair_patches(source.shape, target.shape, _FIRST_POSE_MATCHES)
        a, b = gather(source.superpoints, first), gather(target.superpoints, second)
        spacing = max(source.spacing, target.spacing)
        poses = consistent_poses(a, b, _FIRST_POSE_HYPOTHESES, spacing / 2)
        return poses[(squared_errors(poses, a[:, :3], b[:, :3]) < spacing**2).sum(1).argmax()]

    def describe(self, source: Features, target: Features) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Both frames' final superpoint features (S, C), then both frames' point features (N, C)."""
        T = self.first_pose(source, target)
        source_coarse, source_fine = self._fuse(source, target, T)
        target_coarse, target_fine = self._fuse(target, source, inverse(T))
        coarse = self.transformer(source_coarse, target_coarse, (source.layout, target.layout))
        return coarse, (source_fine, target_fine)

    def match(self, source: Features, target: Features) -> Matches:
        """Matches between the two surfaces' points."""
        found = self.matcher(*self.describe(source, target), (source.patches, target.patches))
        return Matches(source.kept[found.source], target.kept[found.target], found.scores, found.patches)

    def _fuse(self, own: Features, other: Features, T_other_own: Tensor) -> tuple[Tensor, Tensor]:
        residual = clipped_residual(T_other_own, own.points, other.dense, self.config.fusion.residual_clip)
        return self.coarse_fusion(own.coarse, residual[own.patches].mean(1)), self.fine_fusion(own.fine, residual)
