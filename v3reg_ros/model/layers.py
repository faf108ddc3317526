"""How layers start: branches at zero and skips as fixed matrices, so that the untrained network already matches."""

import torch
from torch import Tensor, nn

# Unit vectors enter at this length, which gives their channels about the variance that a learned branch has.
GAIN = 16.0


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]`, several times faster on a CPU."""
    return values.index_select(0, indices.flatten()).view(indices.shape + values.shape[1:])


def linear_from(weight: Tensor) -> nn.Linear:
    """A trainable layer that starts as the matrix (outputs, inputs)."""
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    with torch.no_grad():
        layer.weight.copy_(weight)
        layer.bias.zero_()
    return layer


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    return linear_from(torch.zeros(outputs, inputs))


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    """A pre-norm branch that starts at zero."""
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), zero_linear(hidden, width))
