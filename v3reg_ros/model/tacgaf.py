"""Task-aware channel-wise gated adaptive fusion (eq. 6 to 11)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.se3 import apply
from v3reg_ros.model.layers import linear_from, zero_linear


def clipped_residual(T: Tensor, points: Tensor, other: Tensor, clip: float) -> Tensor:
    """Eq. 6 and 7: (N,) from 0 to 1, how far the first pose leaves points (N, 3) from the other cloud (D, 3)."""
    return nearest(apply(T, points), other, 1)[0][:, 0].clamp_max(clip) / clip


@dataclass(frozen=True)
class Streams:
    """All of the fusion that does not depend on the other frame.

    gate_input: (N, hidden) the gate's first layer without the residual. projected, geometric: (N, width), eq. 10.
    """

    gate_input: Tensor
    projected: Tensor
    geometric: Tensor


class TACGAF(nn.Module):
    """Untrained, it puts shape and appearance side by side: shape in the first `shape_width` channels."""

    def __init__(self, visual_width: int, shape_width: int, width: int, hidden: int, shape_weight: float) -> None:
        super().__init__()
        visual_channels = width - shape_width
        rotation = nn.init.orthogonal_(torch.empty(visual_channels, visual_width))
        rotation *= max(1, visual_width / visual_channels) ** 0.5
        self.invalid_token = nn.Parameter(torch.zeros(visual_width))
        self.W_v = linear_from(nn.functional.pad(rotation, (0, 0, shape_width, 0)))
        self.W_g = linear_from(shape_weight**0.5 * torch.eye(width, shape_width))
        self.gate_features = nn.Linear(2 * width, hidden)
        self.gate_residual = nn.Parameter(torch.randn(hidden) / hidden**0.5)
        self.gate_output = zero_linear(hidden, width)
        self.MLP_proj = nn.Sequential(nn.Linear(2 * width, hidden), nn.ReLU(), zero_linear(hidden, width))
        self.W_r = linear_from(torch.eye(width))

    def prepare(self, geometry: Tensor, visual: Tensor, seen: Tensor) -> Streams:
        """geometry: (N, shape_width). visual: (N, visual_width). seen: (N,) bool."""
        v = self.W_v(torch.where(seen[:, None], visual, self.invalid_token))
        g = self.W_g(geometry)
        both = torch.cat([g, v], dim=1)
        return Streams(self.gate_features(both), v + self.MLP_proj(both), self.W_r(g))

    def forward(self, streams: Streams, residual: Tensor) -> Tensor:
        """Eq. 9 and 11: fused features (N, width), given each point's clipped residual (N,)."""
        hidden = torch.addcmul(streams.gate_input, residual[:, None], self.gate_residual).relu()
        return torch.lerp(streams.geometric, streams.projected, self.gate_output(hidden).sigmoid())
