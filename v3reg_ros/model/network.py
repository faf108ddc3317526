"""V3Reg from tokens and points to matches (section 2.2.1).

Products of coordinates are in double precision, which neither TF32 nor autocast touches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.geometry import descriptor
from v3reg_ros.geometry.se3 import invert, procrustes
from v3reg_ros.model.adapter import Adapter, Split
from v3reg_ros.model.config import ModelConfig
from v3reg_ros.model.experts import SEMANTIC_NEIGHBOURS, Router
from v3reg_ros.model.kpconv import KPConvFPN
from v3reg_ros.model.layers import GAIN, gather, interpolate
from v3reg_ros.model.lgr import local_poses, refit
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.matching import Keys, Matcher, Matches, Transport, best_pairs, relative_similarity
from v3reg_ros.model.pyramid import Pyramid
from v3reg_ros.model.tacgaf import SHAPE_SCALE, TACGAF, Shares, Streams, clipped_residual
from v3reg_ros.model.transformer import Layout, Positions, Transformer
from v3reg_ros.runtime.threads import both

_FIRST_POSE_MATCHES = 128
_SIMILAR_PLACES = 14


@dataclass(frozen=True)
class Shapes:
    """KPConv's features in the points' and the superpoints' fusion, and as the keys for the first pose."""

    fine: Shares
    coarse: Shares
    keys: Keys | None


@dataclass(frozen=True)
class Prepared:
    """All that the network knows of a frame before it has the tokens. shapes: None if KPConv takes those."""

    pyramid: Pyramid
    lifting: Lifting
    positions: Positions
    shapes: Shapes | None


@dataclass(frozen=True)
class Features:
    """All that the network knows of one frame alone. The first seven are the pyramid's.

    shape: the superpoints' geometry-only keys, for the first pose. routing: (S, blocks, experts) probabilities.
    coarse, fine: the superpoints' and the points' fused features, or their streams if a first pose will gate them.
    masses: in a batch, the `Keys`' of the superpoints and of the points. Everything then has its axis first.
    """

    points: Tensor
    patches: Tensor
    centres: Tensor
    superpoints: Tensor
    above: Tensor
    shares: Tensor
    voxel: float | Tensor
    shape: Keys | None
    positions: Positions
    routing: Tensor | None
    coarse: Streams | Tensor
    fine: Streams | Tensor
    masses: tuple[Tensor, Tensor] | tuple[None, None] = (None, None)

    @property
    def experts(self) -> Tensor | None:
        """(N,) the expert of each point's nearest superpoint in the first block. None without experts."""
        if self.routing is None:
            return None
        return self.routing[:, 0].argmax(1)[torch.cdist(self.points, self.superpoints[:, :3]).argmin(1)]


@dataclass(frozen=True)
class Comparison:
    """All that the network says of a pair. poses: (H, 4, 4) by LGR. similarity: the places' `relative_similarity`.

    similar_places: (G, n) for each of the source's places, the target's that are most like it.
    keys: both frames' points'. Their product times `sharpness`, plus their odds, is the log odds of a match.
    """

    matches: Matches
    poses: Tensor
    similarity: Tensor
    similar_places: Tensor
    keys: tuple[Keys, Keys]
    sharpness: Tensor


class V3Reg(nn.Module):
    """Every trainable part but the backbone."""

    def __init__(self, config: ModelConfig, visual_width: int) -> None:
        super().__init__()
        self.config = config
        self.visual_width = visual_width
        vision, sage = config.vision, config.sage
        lifted_width = visual_width if vision.split == 1 else config.width
        semantic_width = sage.given_width or lifted_width
        typical = GAIN * torch.tensor(descriptor.typical(config.kpconv.axes))

        def centre(width: int) -> Tensor:
            return nn.functional.pad(typical, (0, width - len(typical)))

        # The untrained network is a matcher in its own right, so it must be the same in every process.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.fine_fusion, self.coarse_fusion = TACGAF(config, lifted_width), TACGAF(config, lifted_width)
            self.kpconv = KPConvFPN(config.kpconv, semantic_width if sage.kpconv else None)
            self.transformer = Transformer(config.transformer, config.width, sage.experts)
            self.router = Router(semantic_width, config.transformer.blocks, sage.experts) if sage.experts > 1 else None
            self.split = Split(visual_width, lifted_width, vision.split) if vision.split > 1 else nn.Identity()
            self.adapter = Adapter(visual_width, vision.layer, vision.adapter_rank) if vision.adapter_rank else None
        self.matcher = Matcher(config.matching, 0.5 * SHAPE_SCALE * centre(config.width), sage.gaussian_matching)
        self.shape_matcher = None
        if config.fusion.gate and config.fusion.residual_conditioning:
            self.shape_matcher = Transport(centre(config.kpconv.output), 0.02, 0.8, 1)

    def prepare(self, pyramid: Pyramid, lifting: Lifting, positions: Positions | None = None) -> Prepared:
        """The work that can run beside the backbone. positions: for several frames that are stacked as one."""
        spacing = self.config.kpconv.spacing * pyramid.voxel
        positions = positions or self.transformer.positions(Layout.of(pyramid, lifting, spacing))
        return Prepared(pyramid, lifting, positions, None if self.config.sage.kpconv else self._shapes(pyramid, None))

    def embed(self, prepared: Prepared, tokens: Sequence[Tensor], semantics: Tensor | None) -> Features:
        """tokens: (rows, columns, C) for each view. semantics: (N, C) for the pyramid's points, if given."""
        pyramid, lifting = prepared.pyramid, prepared.lifting
        whole = torch.cat([pyramid.points.new_zeros(0, self.visual_width), *(grid.flatten(0, 1) for grid in tokens)])
        table = nn.functional.pad(self.split(whole), (0, 0, 1, 0))
        unit, per_pair = lifting.unit(table), self.config.fusion.first_pose and self.shape_matcher is not None
        semantics = self._semantics(semantics)
        routing = None
        if self.router or self.config.sage.kpconv:
            semantics = unit.sample(table.detach()) if semantics is None else semantics
            routing = self.router(pyramid.pool(semantics, SEMANTIC_NEIGHBOURS)) if self.router else None
        shapes = prepared.shapes or self._shapes(pyramid, semantics)

        def fused(fusion: TACGAF, shares: Shares, lift: Callable[[Tensor], Tensor]) -> Streams | Tensor:
            streams = fusion.prepare(shares, table[1:], lift)
            return streams if per_pair else fusion(streams, None)

        fine, coarse = both(
            lambda: fused(self.fine_fusion, shapes.fine, unit.sample),
            lambda: fused(self.coarse_fusion, shapes.coarse, lambda rows: pyramid.pool(unit.sample(rows))),
        )
        return Features(
            *(pyramid.points, pyramid.patches, pyramid.centres, pyramid.superpoints, pyramid.above, pyramid.shares),
            voxel=pyramid.voxel,
            shape=shapes.keys,
            positions=prepared.positions,
            routing=routing,
            coarse=coarse,
            fine=fine,
        )

    @torch.no_grad()
    def first_pose(self, source: Features, target: Features) -> Tensor:
        """T_init (4, 4), from the superpoint matches that keep their lengths, by geometry alone. It is often wrong."""
        assert self.shape_matcher is not None
        pairs = best_pairs(self.shape_matcher(source.shape, target.shape).matched, _FIRST_POSE_MATCHES)
        a, b = (
            frame.superpoints[..., :3].take_along_dim(rows[..., None], -2).double()
            for frame, rows in zip((source, target), pairs, strict=False)
        )
        tolerance = self.config.kpconv.spacing * (source.voxel + target.voxel) / 4
        compatible = ((torch.cdist(a, a) - torch.cdist(b, b)).abs() < tolerance).double()
        shared = compatible @ compatible * compatible
        seed = shared.sum(-1, keepdim=True).argmax(-2, keepdim=True)
        return procrustes(a, b, shared.take_along_dim(seed, -2)[..., 0, :] ** 4, torch.linalg)

    def attend(self, source: Features, target: Features) -> tuple[tuple[Keys, Keys], tuple[Keys, Keys]]:
        """The keys of both frames' superpoints, then of their points."""
        frames, T = (source, target), None
        if isinstance(source.coarse, Streams):
            with torch.autocast(source.points.device.type, enabled=False):
                T = self.first_pose(source, target)
        fused = self._gated(source, T, target), self._gated(target, None if T is None else invert(T), source)
        routings = [frame.routing for frame in frames if frame.routing is not None]
        coarse, context = self.transformer(
            fused[0][0],
            fused[1][0],
            (source.positions, target.positions),
            torch.cat(routings, -3) if routings else None,
        )

        def keys(side: int) -> tuple[Keys, Keys]:
            frame, fine = frames[side], fused[side][1]
            if context is not None:
                fine = fine + interpolate(context[side], frame.above, frame.shares)
            return self.matcher.coarse.keys(coarse[side], frame.masses[0]), self.matcher.fine.keys(
                fine, frame.masses[1]
            )

        a, b = both(lambda: keys(0), lambda: keys(1))
        return (a[0], b[0]), (a[1], b[1])

    def match(self, source: Features, target: Features) -> Comparison:
        coarse, fine = self.attend(source, target)

        def places() -> tuple[Tensor, Tensor]:
            odds = self.matcher.fine.scores(fine[0].take(source.centres), fine[1].take(target.centres))
            table = relative_similarity(odds)
            return table, table[:-1, :-1].topk(min(_SIMILAR_PLACES, len(target.centres)), sorted=False).indices

        found, similar = both(lambda: self.matcher(coarse, fine, (source.patches, target.patches)), places)
        poses = source.points.new_zeros(0, 4, 4, dtype=torch.float64)
        if count := self.config.matching.local_poses:
            matched = source.points[found.source].double(), target.points[found.target].double(), found.scores.double()
            radius = 2 * float(max(source.voxel, target.voxel))
            poses = refit(local_poses(*matched, found.patches, count), *matched, radius, 1)
        return Comparison(found, poses, similar[0], similar[1], fine, self.matcher.fine.log_sharpness.exp())

    def _shapes(self, pyramid: Pyramid, semantics: Tensor | None) -> Shapes:
        fine, coarse = self.kpconv(pyramid, semantics)
        keys = self.shape_matcher.keys(coarse) if self.shape_matcher else None
        return Shapes(self.fine_fusion.from_geometry(fine), self.coarse_fusion.from_geometry(coarse), keys)

    def _gated(self, frame: Features, T: Tensor | None, other: Features) -> tuple[Tensor, Tensor]:
        """The superpoints' and the points' fused features. Without a first pose, the frame holds them already."""
        if T is None:
            return frame.coarse, frame.fine  # type: ignore[return-value]
        residual = clipped_residual(T, frame.points, other.points, self.config.fusion.residual_clip)
        pooled = gather(residual, frame.patches, residual.ndim > 1).mean(-1)
        return self.coarse_fusion(frame.coarse, pooled), self.fine_fusion(frame.fine, residual)

    def _semantics(self, given: Tensor | None) -> Tensor | None:
        wanted = self.config.sage.given_width
        if wanted is None and given is None:
            return None
        if wanted is None:
            raise ValueError("the frame has semantics, but the network takes none: set model.sage.given_width")
        if given is None or given.shape[1] != wanted:
            found = "none" if given is None else given.shape[1]
            raise ValueError(f"the network takes {wanted} channels of semantics, but the frame has {found}: give them")
        return nn.functional.normalize(given, dim=1)
