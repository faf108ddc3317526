"""KPConv-FPN (section 2.2.3; Thomas et al. 2019)."""

import itertools

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.channels import dot
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.graphs import graphed
from v3reg_ros.model import descriptor
from v3reg_ros.model.config import KPConvConfig
from v3reg_ros.model.layers import GAIN, linear_from, zero_linear
from v3reg_ros.model.neighbourhood import Neighbourhood
from v3reg_ros.model.pyramid import Pyramid

# The centre, and the directions of a cube's six faces and eight corners.
_DIRECTIONS = [step for step in itertools.product((0.0, -1.0, 1.0), repeat=3) if step.count(0) != 1]
KERNEL = 0.66 * nn.functional.normalize(torch.tensor(_DIRECTIONS), dim=1)
KERNEL_REACH = 0.7


def influence(near: Neighbourhood, kernel: Tensor) -> Tensor:
    """(Q, K, k) each neighbour's weight times its linear correlation with each of the kernel points (K, 3)."""
    x = near.coordinates
    terms = torch.cat([x, dot(x, x)[None], torch.ones_like(x[:1])]).flatten(1)
    factors = torch.cat([-2 * kernel, torch.ones_like(kernel[:, :1]), kernel.square().sum(1, keepdim=True)], dim=1)
    gaps = (factors @ terms).view(len(kernel), *near.weights.shape).clamp_(0, KERNEL_REACH**2).sqrt_()
    return gaps.sub_(KERNEL_REACH).mul_(near.weights / -KERNEL_REACH).transpose(0, 1)


class KPConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weights = nn.Linear(len(KERNEL) * inputs, outputs, bias=False)

    def forward(self, features: Tensor, neighbours: Tensor, influences: Tensor) -> Tensor:
        """(Q, outputs) from features (N, inputs), neighbours (Q, k) and their `influence`."""
        return self.weights((influences @ gather(features, neighbours)).flatten(1))


class Bottleneck(nn.Module):
    """A pre-norm branch round one convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        inner = max(min(outputs // 2, 48), outputs // 4, 1)
        self.reduce = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, inner), nn.ReLU())
        self.convolve = KPConv(inner, inner)
        self.expand = nn.Sequential(nn.LayerNorm(inner), nn.ReLU(), zero_linear(inner, outputs))

    def forward(self, features: Tensor, neighbours: Tensor, influences: Tensor) -> Tensor:
        return self.expand(self.convolve(self.reduce(features), neighbours, influences))


class KPConvFPN(nn.Module):
    """Point and superpoint features: the shape descriptor in the first channels, plus what the pyramid learns."""

    kernel: Tensor
    typical: Tensor

    def __init__(self, config: KPConvConfig, semantic_width: int | None) -> None:
        super().__init__()
        widths, output, inputs = config.widths, config.output, descriptor.width(config.axes)
        steps = list(itertools.pairwise(widths))
        self.register_buffer("kernel", KERNEL.clone(), persistent=False)
        self.register_buffer("typical", descriptor.typical(config.axes), persistent=False)
        self.stem = nn.Linear(inputs, widths[0])
        self.semantic_stem = nn.Linear(semantic_width, widths[0], bias=False) if semantic_width else None
        self.shortcuts = nn.ModuleList(nn.Linear(*step) for step in steps)
        self.strided = nn.ModuleList(Bottleneck(*step) for step in steps)
        self.stages = nn.ModuleList(nn.ModuleList(Bottleneck(w, w) for _ in range(config.blocks)) for w in widths)
        self.lateral = nn.ModuleList(nn.Sequential(nn.LayerNorm(w), nn.Linear(w, output)) for w in widths[-3:-1])
        self.downward = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(w), nn.Linear(w, output, bias=False)) for w in (output, widths[-1])
        )
        self.skip = linear_from(torch.eye(output, inputs))
        self.fine_head = zero_linear(output, output)
        self.coarse_head = nn.Sequential(nn.LayerNorm(widths[-1] + output), zero_linear(widths[-1] + output, output))

    @graphed
    def forward(self, pyramid: Pyramid, semantics: Tensor | None) -> tuple[Tensor, Tensor]:
        """Features of the points (N, output) and the superpoints (S, output). semantics: (N, C) unit vectors."""
        stages = pyramid.stages
        shape = GAIN * (pyramid.shape - self.typical)
        features = self.stem(shape)
        if self.semantic_stem is not None and semantics is not None:
            features = features + GAIN * self.semantic_stem(semantics)
        if len(stages) == 4:
            features = features[stages[0].parent]
        encoded = []
        for index, (stage, blocks) in enumerate(zip(stages, self.stages, strict=True)):
            if stage.below is not None:
                pooled = nn.functional.embedding_bag(stage.below.indices, features, mode="mean")
                strided = self.strided[index - 1](features, stage.below.indices, influence(stage.below, self.kernel))
                features = self.shortcuts[index - 1](pooled) + strided
            influences = influence(stage.around, self.kernel)
            for block in blocks.children():
                features = features + block(features, stage.around.indices, influences)
            encoded.append(features)
        for level in (-1, -2):
            parent = stages[level - 1].parent
            assert parent is not None
            features = (self.lateral[level](encoded[level - 1]) + gather(self.downward[level](features), parent)).relu()
        skip = self.skip(shape)
        coarse = self.coarse_head(torch.cat([encoded[-1], pyramid.pool(features)], dim=1))
        return skip + self.fine_head(features), pyramid.pool(skip) + coarse
