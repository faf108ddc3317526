"""Self- and cross-attention over superpoints, with 2D and 3D positions (eq. 12 and 13)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.padding import Live
from v3reg_ros.model.config import TransformerConfig
from v3reg_ros.model.experts import Experts
from v3reg_ros.model.layers import zero_linear

ROPE_BASE = 100.0
_PAIR_HIDDEN = 8


@dataclass(frozen=True)
class Layout:
    """Where a frame's superpoints are, and what they are.

    points: (S, 3) in units of their spacing. normals: (S, 3).
    view: (S,) the image that shows each, or -1. position: (S, 2) there, in patches; None with no image.
    routing: (S, blocks, experts) the router's probabilities, where there are experts.
    """

    points: Tensor
    normals: Tensor
    view: Tensor
    position: Tensor | None
    routing: Tensor | None
    live: Live = None

    @property
    def absence(self) -> Tensor | None:
        """(S,) what attention adds to its scores so as to pass over the padding."""
        return None if self.live is None else self.live.to(self.points).log()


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


def pair_descriptors(layout: Layout) -> Tensor:
    """r_ij (4, S, S): log distance, and the cosines between the two normals and the line that joins them."""
    points, normals = layout.points, layout.normals
    with torch.autocast(points.device.type, enabled=False):
        distances = torch.cdist(points, points).fill_diagonal_(0)
        along = normals @ points.T
        rise = (along - along.diagonal()[:, None]).div_(distances.clamp_min(0.01))
        return torch.stack([distances.add_(1).log_(), normals @ normals.T, rise, rise.T])


def attend_within(q: Tensor, k: Tensor, v: Tensor, rotary: Rotary | None, bias: Tensor | None) -> Tensor:
    """Eq. 12. q, k, v: (heads, S, d). bias: (heads, S, S), the 3D term."""
    q = q * q.shape[-1] ** -0.5
    scores = q @ k.mT
    if rotary is not None:
        # Pixel offsets mean something only between points of one image.
        turned = rotary.turn(q) @ rotary.turn(k).mT
        scores = scores.lerp(turned, rotary.shared.to(scores))
    return (scores if bias is None else scores.add_(bias)).softmax(-1) @ v


def attend_across(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """bias: (S',) for each key."""
    mask = None if bias is None else bias.view(1, 1, 1, -1)
    return nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], mask)[0]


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

    def forward(self, source: Tensor, target: Tensor, layouts: tuple[Layout, Layout]) -> tuple[Tensor, Tensor]:
        """Superpoint features (S, width) of both frames, updated."""
        both, counts = torch.cat([source, target]), [len(source), len(target)]
        rotaries = [self._rotary(layout) for layout in layouts]
        biases = [self._biases(layout) for layout in layouts]
        routings = [layout.routing for layout in layouts if layout.routing is not None]
        features = self.enter(both)
        for block in range(self.config.blocks):
            within, across = cast(Attention, self.within[block]), cast(Attention, self.across[block])
            frames = zip(within.project(features, counts), rotaries, biases, strict=True)
            attended = [attend_within(q, k, v, rotary, bias[block]) for (q, k, v), rotary, bias in frames]
            features = within.update(features, attended, None)
            a, b = across.project(features, counts)
            attended = [
                attend_across(a[0], b[1], b[2], layouts[1].absence),
                attend_across(b[0], a[1], a[2], layouts[0].absence),
            ]
            features = across.update(features, attended, torch.cat(routings)[:, block] if routings else None)
        source, target = (both + self.leave(features)).split(counts)
        return source, target

    def _biases(self, layout: Layout) -> Sequence[Tensor | None]:
        """For each block's self-attention."""
        if self.geometric is None:
            return [layout.absence] * len(self.within)
        term = self.geometric(layout)
        return (term if layout.absence is None else term + layout.absence).unbind()

    def _rotary(self, layout: Layout) -> Rotary | None:
        if layout.position is None or not self.config.rope:
            return None
        return Rotary.build(layout.position, layout.view, self.config.width // self.config.heads)
