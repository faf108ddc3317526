"""KPConv-FPN (section 2.2.3; Thomas et al. 2019)."""

import itertools

import torch
from torch import Tensor, nn

from v3reg_ros.model.config import KPConvConfig
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.model import descriptor
from v3reg_ros.model.layers import linear_from, zero_linear
from v3reg_ros.model.pyramid import Pyramid

# The centre, and the directions of a cube's six faces and eight corners.
_DIRECTIONS = [step for step in itertools.product((0.0, -1.0, 1.0), repeat=3) if step.count(0) != 1]
KERNEL = 0.66 * nn.functional.normalize(torch.tensor(_DIRECTIONS), dim=1)
KERNEL_REACH = 0.6  # of the radius


def influence(queries: Tensor, points: Tensor, neighbours: Tensor, radius: float) -> Tensor:
    """(Q, 15, k) each neighbour's linear correlation with each kernel point, over the number in the radius."""
    offsets = (gather(points, neighbours) - queries[:, None]) / radius
    kernel, squares = KERNEL.to(offsets), offsets.square().sum(-1)
    gaps = (offsets @ (-2 * kernel.T)).add_(squares[..., None]).add_(kernel.square().sum(1)).clamp_min_(0).sqrt_()
    inside = (squares <= 1).to(offsets)
    return (
        gaps.div_(-KERNEL_REACH).add_(1).relu_().mul_((inside / inside.sum(1, keepdim=True).clamp_min(1))[..., None]).mT
    )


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
        inner = max(16, outputs // 4)
        self.reduce = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, inner), nn.ReLU())
        self.convolve = KPConv(inner, inner)
        self.expand = nn.Sequential(nn.LayerNorm(inner), nn.ReLU(), zero_linear(inner, outputs))

    def forward(self, features: Tensor, neighbours: Tensor, influences: Tensor) -> Tensor:
        return self.expand(self.convolve(self.reduce(features), neighbours, influences))


class KPConvFPN(nn.Module):
    """Point and superpoint features: the shape descriptor in the first channels, plus what the pyramid learns."""

    def __init__(self, config: KPConvConfig, width: int) -> None:
        super().__init__()
        self.radius = config.radius
        widths = config.widths
        steps = list(itertools.pairwise(widths))
        self.stem = nn.Linear(descriptor.WIDTH, widths[0])
        self.shortcuts = nn.ModuleList(nn.Linear(*step) for step in steps)
        self.strided = nn.ModuleList(Bottleneck(*step) for step in steps)
        self.stages = nn.ModuleList(nn.ModuleList(Bottleneck(w, w) for _ in range(config.blocks)) for w in widths)
        self.decoder = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(fine + coarse), nn.Linear(fine + coarse, fine), nn.ReLU())
            for fine, coarse in steps[-2:]
        )
        self.skip = linear_from(torch.eye(width, descriptor.WIDTH))
        self.fine_head = zero_linear(widths[-3], width)
        self.coarse_head = nn.Sequential(nn.LayerNorm(widths[-1]), zero_linear(widths[-1], width))

    def forward(self, pyramid: Pyramid) -> tuple[Tensor, Tensor]:
        """Features of the points (N, width) and the superpoints (S, width)."""
        stages = pyramid.stages
        features = self.stem(pyramid.shape)
        if len(stages) == 4:
            features = features[stages[0].parent]
        encoded = []
        for index, (stage, blocks) in enumerate(zip(stages, self.stages, strict=True)):
            if stage.below is not None:
                finer = stages[index - 1]
                influences = influence(stage.points, finer.points, stage.below, self.radius * finer.voxel)
                pooled = self.shortcuts[index - 1](nn.functional.embedding_bag(stage.below, features, mode="mean"))
                features = pooled + self.strided[index - 1](features, stage.below, influences)
            influences = influence(stage.points, stage.points, stage.neighbours, self.radius * stage.voxel)
            for block in blocks.children():
                features = features + block(features, stage.neighbours, influences)
            encoded.append(features)
        for level in (-2, -3):
            features = self.decoder[level + 1](torch.cat([encoded[level], features[stages[level].parent]], dim=1))
        skip = self.skip(pyramid.shape)
        return skip + self.fine_head(features), pyramid.pool(skip) + self.coarse_head(encoded[-1])
