"""SAGE's semantic-guided mixture of experts (its section 3.4)."""

import torch
from torch import Tensor, nn

from v3reg_ros.model.layers import GAIN, feed_forward

# A superpoint's semantics are the mean over this many points (section 3.3).
SEMANTIC_NEIGHBOURS = 16


class Router(nn.Module):
    """Sees the frozen semantics alone, so registration losses cannot turn it into a router of shapes."""

    def __init__(self, semantic_width: int, blocks: int, experts: int) -> None:
        super().__init__()
        self.logits = nn.Linear(semantic_width, blocks * experts)
        self.blocks = blocks

    def forward(self, semantics: Tensor) -> Tensor:
        """(S, blocks, experts) probabilities, from the superpoints' semantics (S, C)."""
        return self.logits(GAIN * semantics).unflatten(1, (self.blocks, -1)).softmax(-1)


class Experts(nn.Module):
    """Feed-forward branches, of which each superpoint takes its likeliest."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(feed_forward(width, 2 * width) for _ in range(count))

    def forward(self, features: Tensor, routing: Tensor | None) -> Tensor:
        """features: (..., S, width). routing: (..., S, experts) probabilities, or None for a single expert."""
        if routing is None:
            return self.branches[0](features)
        probability, choice = routing.max(-1, keepdim=True)
        # Running every expert keeps shapes fixed, and on a few hundred rows costs less than sorting them.
        outputs = torch.stack([branch(features) for branch in self.branches], dim=-2)
        return probability * outputs.take_along_dim(choice[..., None], dim=-2)[..., 0, :]
