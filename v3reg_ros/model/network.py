"""V3Reg from tokens and points to matches (section 2.2.1)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.batched import inverse
from v3reg_ros.geometry.consensus import consistent_poses, squared_errors
from v3reg_ros.geometry.neighbours import gather, nearest
from v3reg_ros.geometry.padding import larger, live, masked
from v3reg_ros.geometry.projection import Projector
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.graphs import graphed
from v3reg_ros.model import descriptor
from v3reg_ros.model.config import ModelConfig
from v3reg_ros.model.experts import SEMANTIC_NEIGHBOURS, Router
from v3reg_ros.model.kpconv import KPConvFPN
from v3reg_ros.model.layers import GAIN
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.matching import Keys, Matcher, Matches, Transport, best_pairs
from v3reg_ros.model.pyramid import Pyramid
from v3reg_ros.model.tacgaf import SHAPE_SCALE, TACGAF, Streams, clipped_residual
from v3reg_ros.model.transformer import Layout, Transformer

_FIRST_POSE_MATCHES = 128
_FIRST_POSE_HYPOTHESES = 12


@dataclass(frozen=True)
class Features:
    """All that the network knows of one frame alone.

    points: (N, 3). kept: (N,) their indices in the surface. patches: (S, P).
    superpoints: (S, 6) with normals, `spacing` metres apart. shape: their geometry-only keys, for the first pose.
    """

    points: Tensor
    kept: Tensor
    patches: Tensor
    superpoints: Tensor
    spacing: float
    shape: Keys | None
    layout: Layout
    fine: Streams
    coarse: Streams

    @property
    def experts(self) -> Tensor | None:
        """(N,) the expert of each point's nearest superpoint in the first block. None without experts."""
        if self.layout.routing is None:
            return None
        return self.layout.routing[:, 0].argmax(1)[nearest(self.points, self.superpoints[:, :3], 1)[1][:, 0]]


@dataclass(frozen=True)
class Odds:
    """The log odds that any of the source's kept points match any of the target's."""

    transport: Transport
    keys: tuple[Keys, Keys]
    kept: tuple[Tensor, Tensor]

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        """(..., M, N) for indices (..., M) and (..., N) in the surfaces."""
        rows, columns = torch.searchsorted(self.kept[0], first), torch.searchsorted(self.kept[1], second)
        return self.transport.scores(self.keys[0].take(rows), self.keys[1].take(columns))


class V3Reg(nn.Module):
    """Every trainable part but the backbone."""

    def __init__(self, config: ModelConfig, visual_width: int) -> None:
        super().__init__()
        self.config = config
        self.visual_width = visual_width
        sage, semantic_width = config.sage, config.sage.given_width or visual_width
        typical = GAIN * descriptor.typical(config.kpconv.axes)

        def centre(width: int) -> Tensor:
            return nn.functional.pad(typical, (0, width - len(typical)))

        # The untrained network is a matcher in its own right, so it must be the same in every process.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.fine_fusion, self.coarse_fusion = TACGAF(config, visual_width), TACGAF(config, visual_width)
            self.kpconv = KPConvFPN(config.kpconv, semantic_width if sage.kpconv else None)
            self.transformer = Transformer(config.transformer, config.width, sage.experts)
            self.router = Router(semantic_width, config.transformer.blocks, sage.experts) if sage.experts > 1 else None
        self.matcher = Matcher(config.matching, 0.5 * SHAPE_SCALE * centre(config.width), sage.gaussian_matching)
        self.shape_matcher = None
        if config.fusion.gate and config.fusion.residual_conditioning:
            self.shape_matcher = Transport(centre(config.kpconv.output), 0.02, 0.8, 1)

    def encode(
        self,
        surface: Surface,
        tokens: Callable[[], Sequence[Tensor]],
        projectors: Sequence[Projector],
        semantics: Tensor | None = None,
    ) -> tuple[Features, Tensor]:
        """A frame's features, and the direction (C,) of the mean token on its kept points: 0 if no view sees any.

        tokens: gives (rows, columns, C) for each view, and is asked late, since the backbone may still run.
        semantics: (M, C) a row for each of the surface's points.
        """
        pyramid = Pyramid.build(surface, self.config.kpconv, self.config.matching.patch_size)
        shapes = None if self.config.sage.kpconv else self.kpconv(pyramid, None)
        return self._lift_and_embed(pyramid, tuple(tokens()), tuple(projectors), semantics, shapes)

    @graphed
    def _lift_and_embed(
        self,
        pyramid: Pyramid,
        grids: Sequence[Tensor],
        projectors: Sequence[Projector],
        semantics: Tensor | None,
        shapes: tuple[Tensor, Tensor] | None,
    ) -> tuple[Features, Tensor]:
        lifting = Lifting.build(pyramid.points, [grid.shape[:2] for grid in grids], projectors)
        semantics = None if semantics is None else gather(semantics, pyramid.kept)
        features, visual = self.embed(pyramid, lifting, grids, semantics, shapes)
        return features, nn.functional.normalize(masked(visual, live(pyramid.points), 0).sum(0), dim=0)

    def embed(
        self,
        pyramid: Pyramid,
        lifting: Lifting,
        tokens: Sequence[Tensor],
        semantics: Tensor | None,
        shapes: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Features, Tensor]:
        """The learned half of `encode`, and the unit tokens (N, C) of the pyramid's points.

        semantics: (N, C) for those points. shapes: KPConv's, if it has run.
        """
        table = torch.cat([pyramid.points.new_zeros(0, self.visual_width), *(grid.flatten(0, 1) for grid in tokens)])
        unit, visual = lifting.unit(table)
        semantics = self._semantics(visual, semantics)
        fine_shape, coarse_shape = shapes or self.kpconv(pyramid, semantics)
        centre, spacing = pyramid.patches[:, 0], self.config.kpconv.spacing * pyramid.voxel
        layout = Layout(
            points=pyramid.superpoints[:, :3] / spacing,
            normals=pyramid.superpoints[:, 3:],
            view=lifting.view[centre],
            position=lifting.position[centre] if tokens else None,
            routing=self.router(pyramid.pool(semantics, SEMANTIC_NEIGHBOURS)) if self.router else None,
            live=live(pyramid.superpoints),
        )
        # Each superpoint's weights on the table's rows: its points' weights, averaged over its patch.
        rows, weights = (gather(values, pyramid.patches).flatten(1) for values in (unit.rows, unit.weights))
        pooling = weights.new_zeros(len(rows), 1 + len(table)).scatter_add_(1, rows, weights / pyramid.patches.shape[1])
        return Features(
            points=pyramid.points,
            kept=pyramid.kept,
            patches=pyramid.patches,
            superpoints=pyramid.superpoints,
            spacing=spacing,
            shape=self.shape_matcher.keys(coarse_shape, layout.live) if self.shape_matcher else None,
            layout=layout,
            fine=self.fine_fusion.prepare(fine_shape, table, unit.sample),
            coarse=self.coarse_fusion.prepare(coarse_shape, table, pooling.matmul),
        ), visual

    @torch.no_grad()
    def first_pose(self, source: Features, target: Features) -> Tensor | None:
        """T_init (4, 4), from the superpoints' geometry alone, if the gate takes a residual. It is often wrong."""
        if self.shape_matcher is None or source.shape is None or target.shape is None:
            return None
        first, second, _ = best_pairs(self.shape_matcher(source.shape, target.shape)[:-1, :-1], _FIRST_POSE_MATCHES)
        a, b = gather(source.superpoints, first), gather(target.superpoints, second)
        spacing = larger(source.spacing, target.spacing)
        poses = consistent_poses(a, b, _FIRST_POSE_HYPOTHESES, spacing / 2)
        return gather(poses, (squared_errors(poses, a[:, :3], b[:, :3]) < spacing**2).sum(1).argmax())

    def describe(self, source: Features, target: Features) -> tuple[tuple[Keys, Keys], tuple[Keys, Keys]]:
        """The keys of both frames' superpoints, then of both frames' points."""
        residuals: tuple[Tensor | None, Tensor | None] = (None, None)
        with torch.autocast(source.points.device.type, enabled=False):
            if (T := self.first_pose(source, target)) is not None:
                clip = self.config.fusion.residual_clip
                residuals = (
                    clipped_residual(T, source.points, target.points, clip),
                    clipped_residual(inverse(T), target.points, source.points, clip),
                )
        source_coarse, source_fine = self._fuse(source, residuals[0])
        target_coarse, target_fine = self._fuse(target, residuals[1])
        a, b = self.transformer(source_coarse, target_coarse, (source.layout, target.layout))
        coarse, fine = self.matcher.coarse.keys, self.matcher.fine.keys
        return (coarse(a, source.layout.live), coarse(b, target.layout.live)), (fine(source_fine), fine(target_fine))

    def match(self, source: Features, target: Features) -> tuple[Matches, Odds]:
        """Matches between the surfaces' points, and the odds of any others."""
        coarse, fine = self.describe(source, target)
        found = self.matcher(coarse, fine, (source.patches, target.patches))
        odds = Odds(self.matcher.fine, fine, (source.kept, target.kept))
        return Matches(source.kept[found.source], target.kept[found.target], found.scores, found.patches), odds

    def _fuse(self, frame: Features, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        pooled = None if residual is None else gather(residual, frame.patches).mean(1)
        return self.coarse_fusion(frame.coarse, pooled), self.fine_fusion(frame.fine, residual)

    def _semantics(self, visual: Tensor, given: Tensor | None) -> Tensor:
        wanted = self.config.sage.given_width
        if wanted is None and given is None:
            return visual
        if wanted is None:
            raise ValueError("the frame has semantics, but the network takes none: set model.sage.given_width")
        if given is None or given.shape[1] != wanted:
            found = "none" if given is None else given.shape[1]
            raise ValueError(f"the network takes {wanted} channels of semantics, but the frame has {found}: give them")
        return nn.functional.normalize(given, dim=1)
