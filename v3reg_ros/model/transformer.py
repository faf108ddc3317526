"""Self- and cross-attention over superpoints, with 2D and 3D positions (eq. 12 and 13)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.model.config import TransformerConfig
from v3reg_ros.model.layers import feed_forward, zero_linear

ROPE_BASE = 100.0
_PAIR_HIDDEN = 8


@dataclass(frozen=True)
class Layout:
    """Where a frame's superpoints are.

    points: (S, 3) in units of their spacing. normals: (S, 3).
    view: (S,) the image that shows each, or -1. position: (S, 2) there, in patches.
    """

    points: Tensor
    normals: Tensor
    view: Tensor
    position: Tensor


def pair_descriptors(layout: Layout) -> Tensor:
    """r_ij (4, S, S): log distance, and the cosines between the two normals and the line that joins them."""
    offsets = layout.points.T[:, None, :] - layout.points.T[:, :, None]
    distances = offsets.square().sum(0).sqrt()
    rise = (offsets * layout.normals.T[:, :, None]).sum(0) / distances.clamp_min(1e-6)
    return torch.stack([distances.log1p(), layout.normals @ layout.normals.T, rise, rise.T])


def rotate(features: Tensor, position: Tensor) -> Tensor:
    """2D RoPE: turn channel pairs of features (heads, S, d), half by column and half by row (S, 2)."""
    count = features.shape[-1] // 4
    frequencies = ROPE_BASE ** -(torch.arange(count, device=position.device, dtype=position.dtype) / count)
    angles = (position[:, :, None] * frequencies).flatten(1)
    first, second = features.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Attention(nn.Module):
    """One pre-norm layer: attention, then a feed-forward branch."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)
        self.output = zero_linear(width, width)
        self.feed_forward = feed_forward(width, 2 * width)

    def attend_across(self, features: Tensor, other: Tensor) -> Tensor:
        q, k, v = self._project(features, other)
        return self._update(features, nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[0])

    def attend_within(self, features: Tensor, layout: Layout, bias: Tensor) -> Tensor:
        """Eq. 12. bias: (heads, S, S), the 3D term."""
        q, k, v = self._project(features, features)
        q = q * q.shape[-1] ** -0.5
        # Pixel offsets mean something only between points of one image.
        one_view = (layout.view[:, None] == layout.view) & (layout.view >= 0)
        scores = torch.where(one_view, rotate(q, layout.position) @ rotate(k, layout.position).mT, q @ k.mT)
        return self._update(features, (scores + bias).softmax(-1) @ v)

    def _project(self, features: Tensor, other: Tensor) -> list[Tensor]:
        features, other = self.norm(features), self.norm(other)
        projected = (self.query(features), self.key(other), self.value(other))
        return [values.unflatten(1, (self.heads, -1)).transpose(0, 1) for values in projected]

    def _update(self, features: Tensor, attended: Tensor) -> Tensor:
        features = features + self.output(attended.transpose(0, 1).flatten(1))
        return features + self.feed_forward(features)


class Transformer(nn.Module):
    """A branch beside the superpoints' features, which adds context from both frames."""

    def __init__(self, config: TransformerConfig, width: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, config.width))
        self.phi = nn.Linear(4, _PAIR_HIDDEN)
        self.W_r = nn.Parameter(torch.randn(config.blocks, config.heads, _PAIR_HIDDEN) / _PAIR_HIDDEN**0.5)
        self.within = nn.ModuleList(Attention(config.width, config.heads) for _ in range(config.blocks))
        self.across = nn.ModuleList(Attention(config.width, config.heads) for _ in range(config.blocks))
        self.leave = nn.Sequential(nn.LayerNorm(config.width), zero_linear(config.width, width))

    def geometric_bias(self, layout: Layout) -> Tensor:
        """Eq. 13 for every block and head: (blocks, heads, S, S)."""
        pairs = pair_descriptors(layout)
        hidden = torch.addmm(self.phi.bias[:, None], self.phi.weight, pairs.flatten(1)).relu()
        return (self.W_r @ hidden).unflatten(-1, pairs.shape[1:])

    def forward(self, source: Tensor, target: Tensor, layouts: tuple[Layout, Layout]) -> tuple[Tensor, Tensor]:
        """Superpoint features (S, width) of both frames, updated."""
        a, b = self.enter(source), self.enter(target)
        biases = [self.geometric_bias(layout) for layout in layouts]
        for within, across, bias_a, bias_b in zip(self.within, self.across, *biases, strict=True):
            a, b = within.attend_within(a, layouts[0], bias_a), within.attend_within(b, layouts[1], bias_b)
            a, b = across.attend_across(a, b), across.attend_across(b, a)
        return source + self.leave(a), target + self.leave(b)
