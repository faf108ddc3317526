"""How layers start: branches at zero and skips as fixed matrices, so that the untrained network already matches."""

import torch
from torch import Tensor, nn

# Unit vectors enter at this length, which gives their channels about the variance that a learned branch has.
GAIN = 16.0


def gather(values: Tensor, indices: Tensor, batched: bool = False) -> Tensor:
    """`values[indices]`, several times faster on a CPU. If batched, the first axis of both is the batch's."""
    if batched:
        values, indices = _unbatched(values, indices)
    return values.index_select(0, indices.flatten()).view(indices.shape + values.shape[1:])


def interpolate(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """(..., N, C) weighted sums of the rows of values (..., S, C). indices, weights: (..., N, k)."""
    table, rows = _unbatched(values, indices) if values.ndim > 2 else (values, indices)
    shares = weights.flatten(0, -2).to(values.dtype)
    # With hundreds of channels, a weighted bag of rows is several times faster than grid_sample or indexing.
    sums = nn.functional.embedding_bag(rows.flatten(0, -2), table, per_sample_weights=shares, mode="sum")
    return sums.view(*indices.shape[:-1], -1)


def _unbatched(values: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    starts = torch.arange(len(values), device=values.device) * values.shape[1]
    return values.flatten(0, 1), indices + starts.view(-1, *[1] * (indices.ndim - 1))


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
