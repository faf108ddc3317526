"""KPConv-FPN (section 2.2.3; Thomas et al. 2019)."""

import itertools

import torch
from torch import Tensor, nn

from v3reg_ros.geometry import descriptor
from v3reg_ros.geometry.influence import KERNEL
from v3reg_ros.model.config import KPConvConfig
from v3reg_ros.model.layers import GAIN, gather, linear_from, zero_linear
from v3reg_ros.model.pyramid import Neighbourhood, Pyramid, mean_of


class KPConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weights = nn.Linear(len(KERNEL) * inputs, outputs, bias=False)

    def forward(self, features: Tensor, near: Neighbourhood) -> Tensor:
        """(Q, outputs) from features (N, inputs): their weighted sum at each kernel point, times that one's matrix."""
        values = near.values.to(features.dtype)
        sums = nn.functional.embedding_bag(near.columns, features, near.starts, mode="sum", per_sample_weights=values)
        return self.weights(sums.view(len(near.indices), -1))


class Bottleneck(nn.Module):
    """A pre-norm branch round one convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        inner = max(min(outputs // 2, 48), outputs // 4, 1)
        self.reduce = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, inner), nn.ReLU())
        self.convolve = KPConv(inner, inner)
        self.expand = nn.Sequential(nn.LayerNorm(inner), nn.ReLU(), zero_linear(inner, outputs))

    def forward(self, features: Tensor, near: Neighbourhood) -> Tensor:
        return self.expand(self.convolve(self.reduce(features), near))


class KPConvFPN(nn.Module):
    """Point and superpoint features: the shape descriptor in the first channels, plus what the pyramid learns."""

    typical: Tensor

    def __init__(self, config: KPConvConfig, semantic_width: int | None) -> None:
        super().__init__()
        widths, output, inputs = config.widths, config.output, descriptor.width(config.axes)
        steps = list(itertools.pairwise(widths))
        self.register_buffer("typical", torch.tensor(descriptor.typical(config.axes)), persistent=False)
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
                shortcut = self.shortcuts[index - 1](mean_of(features, stage.below.indices))
                features = shortcut + self.strided[index - 1](features, stage.below)
            for block in blocks.children():
                features = features + block(features, stage.around)
            encoded.append(features)
        for level in (-1, -2):
            parent = stages[level - 1].parent
            assert parent is not None
            features = (self.lateral[level](encoded[level - 1]) + gather(self.downward[level](features), parent)).relu()
        skip = self.skip(shape)
        coarse = self.coarse_head(torch.cat([encoded[-1], pyramid.pool(features)], dim=1))
        return skip + self.fine_head(features), pyramid.pool(skip) + coarse
