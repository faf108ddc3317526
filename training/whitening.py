"""A better start for the visual projection than the untrained network's random one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from v3reg_ros.model.network import V3Reg

# Half way to white: full whitening would raise the noise in the weakest directions.
_POWER = -0.25


@torch.no_grad()
def whiten(network: V3Reg, tokens: Sequence[Tensor]) -> None:
    """Set W_v to the principal axes of these unit tokens (rows, columns, C), keeping their mean length."""
    table = network.split(torch.cat([grid.flatten(0, 1) for grid in tokens])).double()
    variances, axes = torch.linalg.eigh(table.T @ table / len(table))
    for fusion in (network.fine_fusion, network.coarse_fusion):
        weight = fusion.W_v.weight[fusion.shape_channels :][: len(axes)]
        strongest = variances.flip(0)[: len(weight)].clamp_min(1e-6)
        scales = strongest**_POWER
        weight.copy_(axes.T.flip(0)[: len(weight)] * (scales / (scales.square() @ strongest).sqrt())[:, None])
