"""What is learned on the image's side: low-rank updates of the backbone (Hu et al. 2022), and finer tokens."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

# The linear layers of a ViT's block, with their outputs and inputs in multiples of its width.
_LAYERS = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}


class Adapter(nn.Module):
    """The updates start at zero. Once they are added to the backbone's weights, they cost no time."""

    def __init__(self, width: int, blocks: int, rank: int) -> None:
        super().__init__()
        self.up = nn.ParameterList(torch.zeros(blocks, outputs * width, rank) for outputs, _ in _LAYERS.values())
        self.down = nn.ParameterList(
            torch.randn(blocks, rank, inputs * width) / (inputs * width) ** 0.5 for _, inputs in _LAYERS.values()
        )

    def forward(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Those of a `Backbone`'s weights, by name, that it updates."""
        updates = {
            f"vit.blocks.{block}.{layer}.weight": update
            for layer, up, down in zip(_LAYERS, self.up, self.down, strict=True)
            for block, update in enumerate(up @ down)
        }
        if any(name not in weights or weights[name].shape != update.shape for name, update in updates.items()):
            raise ValueError("this backbone's blocks are not the usual ones: set model.vision.adapter_rank to 0")
        return {name: weights[name] + update for name, update in updates.items()}


class Split(nn.Module):
    """Each token as `side` by `side` narrower ones, one for each part of its patch. Untrained, they are all alike."""

    def __init__(self, inputs: int, outputs: int, side: int) -> None:
        super().__init__()
        rotation = nn.init.orthogonal_(torch.empty(outputs, inputs)) * max(1, inputs / outputs) ** 0.5
        self.weight, self.outputs = nn.Parameter(rotation.repeat(side**2, 1)), outputs

    def forward(self, tokens: Tensor) -> Tensor:
        """Unit vectors (T side^2, outputs) from tokens (T, inputs)."""
        return nn.functional.normalize(nn.functional.linear(tokens, self.weight).view(-1, self.outputs), dim=1)
