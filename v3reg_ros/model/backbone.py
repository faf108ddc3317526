"""Patch tokens of a frozen vision transformer (eq. 2)."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models.vision_transformer import Attention, Mlp, VisionTransformer
from torch import Tensor, nn

from v3reg_ros.model.adapter import Adapter
from v3reg_ros.model.config import VisionConfig
from v3reg_ros.runtime.device import quickest_dtype

_BIAS_IMAGES = 16
# The share of an image's mean token that is taken out. The rest tells one place from another.
_CENTRING = 0.7


def locate_backbone(name: str, path: str | Path | None = None) -> Path:
    """The backbone's safetensors file: at or under `path`, else in the hub's cache, else downloaded."""
    if not timm.is_model(name):
        raise ValueError(f"timm has no model '{name}': name a vision transformer, such as {VisionConfig().backbone}")
    if path:
        given = Path(path).expanduser()
        file = given / f"{name}.safetensors" if given.is_dir() else given
        if not file.is_file():
            raise FileNotFoundError(f"there is no backbone at {file}: save it there with `v3reg fetch`")
        return file
    cached = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(f"timm/{name}", "model.safetensors"))
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        raise OSError(
            f"cannot download the backbone {name} ({type(error).__name__}): run `v3reg fetch DIR` on a machine "
            "that reaches huggingface.co, copy DIR here, and give it as backbone_path"
        ) from error


def grid_of(shape: tuple[int, ...], budget: int) -> tuple[int, int]:
    """The rows and columns of about `budget` patches that tile an image of some (height, width)."""
    rows = min(budget, max(1, round(math.sqrt(budget * shape[0] / shape[1]))))
    return rows, budget // rows


def fit_to_grid(image: np.ndarray, budget: int, patch: int) -> np.ndarray:
    """An image (H, W, 3) resized to whole patches, about `budget` of them."""
    rows, columns = grid_of(image.shape, budget)
    width, height = columns * patch, rows * patch
    # Averaging over whole pixels is several times faster than over parts of them.
    if (factor := min(image.shape[0] // height, image.shape[1] // width, 3)) > 1:
        image = cv2.resize(image, (factor * width, factor * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


class Backbone(nn.Module):
    """A timm ViT cut off at one layer, whose tokens describe content and not place in the image."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: VisionConfig, weights: Path) -> None:
        super().__init__()
        self.vit = _load_vit(config, weights)
        self.budget = config.tokens
        self.patch: int = self.vit.patch_embed.patch_size[0]
        self.width: int = self.vit.embed_dim
        self._position_bias: dict[tuple[int, int], Tensor] = {}
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.vit.pretrained_cfg[name])[:, None, None], False)

    def tokens(self, image: np.ndarray) -> Tensor:
        """Unit tokens (rows, columns, width) that tile an RGB image (H, W, 3) uint8."""
        return self(torch.from_numpy(fit_to_grid(image, self.budget, self.patch))[None].to(self.mean.device))[0]

    def forward(self, images: Tensor) -> Tensor:
        """The same for a batch (B, H, W, 3) of images from `fit_to_grid`."""
        grid = (images.shape[1] // self.patch, images.shape[2] // self.patch)
        if grid not in self._position_bias:
            # Raw tokens match by position in the image. Their mean over random images is that part.
            with torch.no_grad():
                blank = _blank_images(*grid, self.patch).to(images.device, non_blocking=True)
                self._position_bias[grid] = self._raw_tokens(blank).mean(0)
        tokens = self._raw_tokens(images) - self._position_bias[grid]
        return nn.functional.normalize(tokens - _CENTRING * tokens.mean((1, 2), keepdim=True), dim=-1)

    def adapt(self, adapter: Adapter | None) -> Backbone:
        """Add an adapter's updates to its weights, for good."""
        self.load_state_dict(adapter(self.state_dict()) if adapter else {}, strict=False)
        self.forget_position_bias()
        return self

    def quicken(self) -> Backbone:
        """Turn to the quickest arithmetic on its device, for good: it can then be neither trained nor saved."""
        device = self.vit.patch_embed.proj.weight.device
        self.vit.to(quickest_dtype(device))
        if isinstance(self.vit, VisionTransformer):
            _keep_position_embedding(self.vit)
        if device.type == "cpu" and quickest_dtype(device) == torch.bfloat16:
            for block in self.vit.blocks:
                # PyTorch's fused attention is the slower one there.
                block.attn.fused_attn = False
                _pack(block, self.budget)
        return self

    def forget_position_bias(self) -> None:
        """For when the weights have changed."""
        self._position_bias.clear()

    def _raw_tokens(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).contiguous().float().sub_(self.mean).div_(self.std)
        (tokens,) = self.vit.forward_intermediates(
            pixels.to(self.vit.patch_embed.proj.weight.dtype),
            indices=1,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return tokens.unflatten(1, (images.shape[1] // self.patch, -1)).float()


class _Packed(nn.Module):
    """A linear layer whose weights are already in oneDNN's layout, and the GELU after it if it has one."""

    def __init__(self, layer: nn.Linear, rows: int, gelu: bool = False) -> None:
        super().__init__()
        self.packed, self.bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight, rows), layer.bias
        self.activation: tuple[str, list, str] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *self.activation)


def _pack(block: Any, rows: int) -> None:
    """Fewer passes over the tokens, for a block of the usual kind."""
    if not (isinstance(block.attn, Attention) and isinstance(block.mlp, Mlp) and isinstance(block.mlp.act, nn.GELU)):
        return
    attention, mlp = cast(Any, block.attn), cast(Any, block.mlp)
    for layer, layer_scale in ((attention.proj, block.ls1), (mlp.fc2, block.ls2)):
        layer.weight.data, layer.bias.data = (
            layer_scale(layer.weight.data.T).T.contiguous(),
            layer_scale(layer.bias.data),
        )
    attention.qkv, attention.proj = _Packed(attention.qkv, rows), _Packed(attention.proj, rows)
    mlp.fc1, mlp.fc2 = _Packed(mlp.fc1, rows, gelu=True), _Packed(mlp.fc2, rows)
    mlp.act = block.ls1 = block.ls2 = nn.Identity()


def _keep_position_embedding(vit: Any) -> None:
    """timm resamples it for every image. What it adds to the patches is the same for all images of one size."""
    resample = vit._pos_embed
    added = cache(lambda shape: resample(vit.patch_embed.proj.weight.new_zeros(shape)))
    vit._pos_embed = lambda x: (
        nn.functional.pad(x.flatten(1, 2), (0, 0, vit.num_prefix_tokens, 0)) + added((1, *x.shape[1:]))
    )


def _load_vit(config: VisionConfig, weights: Path) -> Any:
    """timm's transformers share their attributes, but no base class."""
    try:
        vit: Any = timm.create_model(config.backbone, num_classes=0, dynamic_img_size=True)
    except TypeError as error:
        raise ValueError(
            f"{config.backbone} is not a vision transformer that takes any image size: name one, such as "
            f"{VisionConfig().backbone}"
        ) from error
    if config.layer > len(vit.blocks):
        raise ValueError(f"{config.backbone} has {len(vit.blocks)} layers: model.vision.layer cannot be {config.layer}")
    vit.blocks = vit.blocks[: config.layer]
    try:
        stored = load_file(weights)
        vit.load_state_dict({name: stored[name] for name in vit.state_dict()})
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise OSError(f"{weights} is damaged, or is not {config.backbone}: delete it and run `v3reg fetch`") from error
    return vit.requires_grad_(False).eval()


@lru_cache(8)
def _blank_images(rows: int, columns: int, patch: int) -> Tensor:
    return torch.from_numpy(np.stack([_dead_leaves(seed, rows, columns, patch) for seed in range(_BIAS_IMAGES)]))


def _dead_leaves(seed: int, rows: int, columns: int, patch: int) -> np.ndarray:
    """Overlapping discs of every size, which have the statistics of a photograph and no content."""
    random = np.random.default_rng(seed)
    height, width, count = rows * patch, columns * patch, 300
    image = np.full((height, width, 3), 128, np.uint8)
    radii = np.sort(np.minimum(0.02 / random.uniform(0, 1, count) ** 0.7, 0.6))[::-1] * max(height, width)
    centres = random.uniform(-0.1, 1.1, (count, 2)) * (width, height)
    colours = random.uniform(20, 235, (count, 1)) + random.normal(0, 25, (count, 3))
    for radius, (x, y), colour in zip(radii, centres, colours, strict=True):
        cv2.circle(image, (int(x), int(y)), int(radius), colour.tolist(), -1, cv2.LINE_AA)
    return image
