"""Self- and cross-attention over superpoints, with 2D and 3D positions (eq. 12 and 13)."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from v3reg_ros.model.config import TransformerConfig
from v3reg_ros.model.experts import Experts
from v3reg_ros.model.layers import zero_linear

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


@dataclass(frozen=True)
class Rotary:
    """2D RoPE for one frame. cos, sin: (S, d). shared: (S, S) 1 where two points are in one image, else 0."""

    cos: Tensor
    sin: Tensor
    shared: Tensor

    @classmethod
    def build(cls, position: Tensor, view: Tensor, channels: int) -> "Rotary":
        """Channel i is paired with i + d / 2. Half of the pairs turn with the column, and half with the row."""
        count = channels // 4
        frequencies = ROPE_BASE ** -(torch.arange(count, device=position.device, dtype=position.dtype) / count)
        angles = (position[:, :, None] * frequencies).flatten(1)
        shared = (view[:, None] == torch.where(view < 0, -2, view)).to(position)
        return cls(angles.cos().repeat(1, 2), torch.cat([-angles, angles], dim=1).sin(), shared)

    def turn(self, features: Tensor) -> Tensor:
        """features: (heads, S, d)."""
        return torch.addcmul(features * self.cos, features.roll(features.shape[-1] // 2, -1), self.sin)


@dataclass(frozen=True)
class Positions:
    """A layout as self-attention takes it. bias: (blocks, heads, S, S), the 3D term."""

    rotary: Rotary | None
    bias: Tensor | None


def pair_descriptors(layout: Layout) -> Tensor:
    """r_ij (4, S, S): log distance, and the cosines between the two normals and the line that joins them."""
    # In double precision, because neither TF32 nor autocast may touch coordinates.
    points, normals = layout.points.double(), layout.normals.double()
    distances, along = torch.cdist(points, points).float(), (normals @ points.T).float()
    rise = (along - along.diagonal()[:, None]).div_(distances.clamp_min(0.01))
    return torch.stack([distances.log1p_(), (normals @ normals.T).float(), rise, rise.T])


def attend_within(q: Tensor, k: Tensor, v: Tensor, rotary: Rotary | None, bias: Tensor | None) -> Tensor:
    """Eq. 12. q, k, v: (heads, S, d). bias: (heads, S, S), the 3D term."""
    q = q * q.shape[-1] ** -0.5
    scores = q @ k.mT
    if rotary is not None:
        # Pixel offsets mean something only between points of one image.
        turned = rotary.turn(q) @ rotary.turn(k).mT
        scores = scores.lerp(turned, rotary.shared.to(scores))
    return (scores if bias is None else scores.add_(bias)).softmax(-1) @ v


def attend_across(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]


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
        projected = self.qkv(self.norm(features)).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        return [part.unbind() for part in projected.split(counts, dim=2)]

    def update(self, features: Tensor, attended: list[Tensor], routing: Tensor | None) -> Tensor:
        features = features + self.output(torch.cat([part.transpose(0, 1) for part in attended]).flatten(1))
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
        hidden = torch.addmm(self.phi.bias[:, None], self.phi.weight, pairs.flatten(1)).relu_()
        return (self.W_r.flatten(0, 1) @ hidden).view(*self.W_r.shape[:2], *pairs.shape[1:])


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

    def positions(self, layout: Layout) -> Positions:
        rotary = None
        if layout.position is not None and self.config.rope:
            rotary = Rotary.build(layout.position, layout.view, self.config.width // self.config.heads)
        return Positions(rotary, self.geometric(layout) if self.geometric else None)

    def forward(
        self, source: Tensor, target: Tensor, positions: tuple[Positions, Positions], routing: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Superpoint features (S, width) of both frames, updated. routing: (S + S', blocks, experts) probabilities."""
        both, counts = torch.cat([source, target]), [len(source), len(target)]
        features = self.enter(both)
        for block in range(self.config.blocks):
            within, across = cast(Attention, self.within[block]), cast(Attention, self.across[block])
            attended = [
                attend_within(q, k, v, own.rotary, None if own.bias is None else own.bias[block])
                for (q, k, v), own in zip(within.project(features, counts), positions, strict=True)
            ]
            features = within.update(features, attended, None)
            a, b = across.project(features, counts)
            attended = [attend_across(a[0], b[1], b[2]), attend_across(b[0], a[1], a[2])]
            features = across.update(features, attended, None if routing is None else routing[:, block])
        source, target = (both + self.leave(features)).split(counts)
        return source, target
