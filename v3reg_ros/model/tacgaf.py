"""Task-aware channel-wise gated adaptive fusion (eq. 6 to 11)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.geometry import descriptor
from v3reg_ros.geometry.se3 import apply
from v3reg_ros.model.config import ModelConfig
from v3reg_ros.model.layers import GAIN, linear_from, zero_linear

# Untrained, shape counts three times as much as appearance in the cosine between two fused features.
SHAPE_SCALE = 3.0**0.5


def clipped_residual(T: Tensor, points: Tensor, other: Tensor, clip: float) -> Tensor:
    """Eq. 6 and 7: (..., N) from 0 to 1, how far the first pose leaves points (..., N, 3) from the other cloud."""
    moved, other = apply(T.double(), points.double()), other.double()
    gaps = torch.cat([torch.cdist(some, other).amin(-1) for some in moved.split(512, -2)], -1)
    return gaps.clamp_max(clip).float() / clip


@dataclass(frozen=True)
class Shares:
    """Geometry's share of the fusion. hidden: (N, ...) of the projection's first layer, then of the gate's.

    for_v: those layers' weights on the visual stream. geometric: (N, width).
    """

    hidden: Tensor
    for_v: Tensor
    geometric: Tensor


@dataclass(frozen=True)
class Streams:
    """All of the fusion that does not depend on the other frame.

    gate_input: (N, hidden) the gate's first layer without the residual. projected, geometric: (N, width), eq. 10.
    """

    gate_input: Tensor | None
    projected: Tensor
    geometric: Tensor | None


class TACGAF(nn.Module):
    """Untrained, it puts shape and appearance side by side, with the shape descriptor first."""

    def __init__(self, config: ModelConfig, visual_width: int) -> None:
        super().__init__()
        width, fusion, self.shape_channels = config.width, config.fusion, descriptor.width(config.kpconv.axes)
        rotation = nn.init.orthogonal_(torch.empty(width - self.shape_channels, visual_width))
        rotation *= max(1, visual_width / len(rotation)) ** 0.5
        self.invalid_token = nn.Parameter(torch.zeros(1, visual_width))
        self.W_v = linear_from(nn.functional.pad(rotation, (0, 0, self.shape_channels, 0)))
        self.W_g = linear_from(SHAPE_SCALE * torch.eye(width, config.kpconv.output))
        self.proj_input, self.proj_output = nn.Linear(2 * width, fusion.hidden), zero_linear(fusion.hidden, width)
        self.gate_input = nn.Linear(2 * width, fusion.hidden) if fusion.gate else None
        self.gate_output = zero_linear(fusion.hidden, width) if fusion.gate else None
        self.gate_residual = (
            nn.Parameter(torch.randn(fusion.hidden)) if fusion.gate and fusion.residual_conditioning else None
        )
        self.W_r = linear_from(torch.eye(width)) if fusion.gate and fusion.residual_branch else None

    def from_geometry(self, geometry: Tensor) -> Shares:
        """geometry: (N, C). This half needs no tokens, and so can run beside the backbone."""

        def on_geometry(weight: Tensor, bias: Tensor) -> Tensor:
            # Multiplying the matrices first spares every point a layer.
            return nn.functional.linear(geometry, weight @ self.W_g.weight, weight @ self.W_g.bias + bias)

        layers = [layer for layer in (self.proj_input, self.gate_input) if layer is not None]
        for_g, for_v = torch.cat([layer.weight for layer in layers]).chunk(2, dim=1)
        hidden = on_geometry(for_g, for_v @ self.W_v.bias + torch.cat([layer.bias for layer in layers]))
        return Shares(
            hidden, for_v, self.W_g(geometry) if self.W_r is None else on_geometry(self.W_r.weight, self.W_r.bias)
        )

    def prepare(self, shares: Shares, tokens: Tensor, lift: Callable[[Tensor], Tensor]) -> Streams:
        """tokens: (T, visual_width). lift: the linear map from a `Lifting`'s table to the points."""
        v = nn.functional.linear(torch.cat([self.invalid_token, GAIN * tokens]), self.W_v.weight)
        hidden, *gate_input = (shares.hidden + lift(v @ shares.for_v.T)).split(self.proj_input.out_features, dim=1)
        projected = nn.functional.linear(hidden.relu(), self.proj_output.weight, self.proj_output.bias + self.W_v.bias)
        projected = projected + lift(v)
        if self.W_r is None:
            return Streams(next(iter(gate_input), None), projected + shares.geometric, None)
        return Streams(gate_input[0], projected, shares.geometric)

    def forward(self, streams: Streams, residual: Tensor | None) -> Tensor:
        """Eq. 9 and 11: fused features (..., N, width), given the clipped residuals (..., N), by default 1."""
        hidden = streams.gate_input
        if hidden is None or self.gate_output is None:
            return 0.5 * streams.projected
        if self.gate_residual is not None:
            hidden = hidden + (self.gate_residual if residual is None else residual[..., None] * self.gate_residual)
        gate = self.gate_output(hidden.relu()).sigmoid_()
        if streams.geometric is None:
            return gate * streams.projected
        return streams.geometric.lerp(streams.projected, gate)
