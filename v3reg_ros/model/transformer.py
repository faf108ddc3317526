"""Self- and cross-attention over superpoints, with 2D and 3D positions (eq. 12 and 13).

Every shape may have a batch's axis before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from v3reg_ros.model.config import TransformerConfig
from v3reg_ros.model.experts import Experts
from v3reg_ros.model.layers import zero_linear
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.pyramid import Pyramid

ROPE_BASE = 100.0
_PAIR_HIDDEN = 8


@dataclass(frozen=True)
class Layout:
    """Where a frame's superpoints are.

    points: (S, 3) in units of their spacing. normals: (S, 3).
    view: (S,) the image that shows each, or -1. position: (S, 2) there, in patches; None with no image.
    """

    points: Tensor
    normals: Tensor
    view: Tensor
    position: Tensor | None

    @classmethod
    def of(cls, pyramid: Pyramid, lifting: Lifting, spacing: float) -> "Layout":
        """spacing: of the superpoints, in metres."""
        centre, (points, normals) = pyramid.patches[:, 0], pyramid.superpoints.chunk(2, dim=1)
        position = lifting.position[centre] if lifting.rows.shape[1] > 1 else None
        return cls(points / spacing, normals, lifting.view[centre], position)


@dataclass(frozen=True)
class Rotary:
    """2D RoPE for one frame. cos, sin: (1, S, d). shared: (1, S, S) 1 where two points are in one image, else 0."""

    cos: Tensor
    sin: Tensor
    shared: Tensor

    @classmethod
    def build(cls, position: Tensor, view: Tensor, channels: int) -> "Rotary":
        """Channel i is paired with i + d / 2. Half of the pairs turn with the column, and half with the row."""
        count = channels // 4
        frequencies = ROPE_BASE ** -(torch.arange(count, device=position.device, dtype=position.dtype) / count)
        angles, view = (position[..., None, :, :, None] * frequencies).flatten(-2), view[..., None, None, :]
        shared = (view.mT == torch.where(view < 0, -2, view)).to(position)
        return cls(torch.cat([angles, angles], -1).cos(), torch.cat([-angles, angles], -1).sin(), shared)

    def turn(self, features: Tensor) -> Tensor:
        """features: (heads, S, d)."""
        return torch.addcmul(features * self.cos, features.roll(features.shape[-1] // 2, -1), self.sin)


@dataclass(frozen=True)
class Positions:
    """A layout as self-attention takes it. bias: (blocks, heads, S, S), the 3D term.

    padding: (1, 1, S) added to the scores, which hides the superpoints that only fill up a batch.
    """

    rotary: Rotary | None
    bias: Tensor | None
    padding: Tensor | None = None

    def added(self, block: int) -> Tensor | None:
        """All that one block's self-attention adds to its scores."""
        if self.bias is None:
            return self.padding
        bias = self.bias.select(-4, block)
        return bias if self.padding is None else bias + self.padding.to(bias)


def pair_descriptors(layout: Layout) -> Tensor:
    """r_ij (4, S, S): log distance, and the cosines between the two normals and the line that joins them."""
    # In double precision, because neither TF32 nor autocast may touch coordinates.
    points, normals = layout.points.double(), layout.normals.double()
    distances, along = torch.cdist(points, points).float(), (normals @ points.mT).float()
    rise = (along - along.diagonal(0, -2, -1)[..., None]).div_(distances.clamp_min(0.01))
    return torch.stack([distances.log1p_(), (normals @ normals.mT).float(), rise, rise.mT], -3)


def attend_within(q: Tensor, k: Tensor, v: Tensor, rotary: Rotary | None, bias: Tensor | None) -> Tensor:
    """Eq. 12. q, k, v: (heads, S, d). bias: (heads, S, S), the 3D term."""
    q = q * q.shape[-1] ** -0.5
    scores = q @ k.mT
    if rotary is not None:
        # Pixel offsets mean something only between points of one image.
        turned = rotary.turn(q) @ rotary.turn(k).mT
        scores = scores.lerp(turned, rotary.shared.to(scores))
    return (scores if bias is None else scores.add_(bias)).softmax(-1) @ v


def attend_across(q: Tensor, k: Tensor, v: Tensor, padding: Tensor | None = None) -> Tensor:
    shape, mask = q.shape, None if padding is None else padding.to(q)
    q, k, v = (part.reshape(-1, *part.shape[-3:]) for part in (q, k, v))
    return nn.functional.scaled_dot_product_attention(q, k, v, mask).view(shape)


class Attention(nn.Module):
    """What lies round the attention in one pre-norm layer. It runs on both frames' superpoints at once."""

    def __init__(self, width: int, heads: int, experts: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.output = zero_linear(width, width)
        self.feed_forward = Experts(width, experts)

    def project(self, features: Tensor, counts: list[int]) -> list[tuple[Tensor, ...]]:
        """Each frame's queries, keys and values (heads, S, d)."""
        projected = self.qkv(self.norm(features)).unflatten(-1, (3, self.heads, -1)).movedim(-4, -2)
        return [part.unbind(-4) for part in projected.split(counts, dim=-2)]

    def update(self, features: Tensor, attended: list[Tensor], routing: Tensor | None) -> Tensor:
        features = features + self.output(torch.cat([part.transpose(-3, -2) for part in attended], -3).flatten(-2))
        return features + self.feed_forward(features, routing)


class GeometricTerm(nn.Module):
    """Eq. 13 for every block and head."""

    def __init__(self, blocks: int, heads: int) -> None:
        super().__init__()
        self.phi = nn.Linear(4, _PAIR_HIDDEN)
        self.W_r = nn.Parameter(torch.randn(blocks, heads, _PAIR_HIDDEN))

    def forward(self, layout: Layout) -> Tensor:
        """(blocks, heads, S, S)."""
        pairs = pair_descriptors(layout)
        hidden = (self.phi.weight @ pairs.flatten(-2)).add_(self.phi.bias[:, None]).relu_()
        return (self.W_r.flatten(0, 1) @ hidden).view(*pairs.shape[:-3], *self.W_r.shape[:2], *pairs.shape[-2:])


class Transformer(nn.Module):
    """A branch beside the superpoints' features, which adds context from both frames."""

    def __init__(self, config: TransformerConfig, width: int, experts: int) -> None:
        super().__init__()
        self.config = config
        self.enter = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, config.width))
        self.within = nn.ModuleList(Attention(config.width, config.heads, 1) for _ in range(config.blocks))
        self.across = nn.ModuleList(Attention(config.width, config.heads, experts) for _ in range(config.blocks))
        self.leave = nn.Sequential(nn.LayerNorm(config.width), zero_linear(config.width, width))
        self.geometric = GeometricTerm(config.blocks, config.heads) if config.geometric else None
        self.to_points = (
            nn.Sequential(nn.LayerNorm(config.width), zero_linear(config.width, width)) if config.to_points else None
        )

    def positions(self, layout: Layout) -> Positions:
        rotary = None
        if layout.position is not None and self.config.rope:
            rotary = Rotary.build(layout.position, layout.view, self.config.width // self.config.heads)
        return Positions(rotary, self.geometric(layout) if self.geometric else None)

    def forward(
        self, source: Tensor, target: Tensor, positions: tuple[Positions, Positions], routing: Tensor | None
    ) -> tuple[Sequence[Tensor], Sequence[Tensor] | None]:
        """Superpoint features (S, width) of both frames, updated, and what they add to their points' features.

        routing: (S + S', blocks, experts) probabilities.
        """
        both, counts = torch.cat([source, target], -2), [source.shape[-2], target.shape[-2]]
        features = self.enter(both)
        for block in range(self.config.blocks):
            within, across = cast(Attention, self.within[block]), cast(Attention, self.across[block])
            attended = [
                attend_within(q, k, v, own.rotary, own.added(block))
                for (q, k, v), own in zip(within.project(features, counts), positions, strict=True)
            ]
            features = within.update(features, attended, None)
            a, b = across.project(features, counts)
            attended = [
                attend_across(a[0], b[1], b[2], positions[1].padding),
                attend_across(b[0], a[1], a[2], positions[0].padding),
            ]
            features = across.update(features, attended, None if routing is None else routing[..., block, :])
        context = None if self.to_points is None else self.to_points(features).split(counts, -2)
        return (both + self.leave(features)).split(counts, -2), context
