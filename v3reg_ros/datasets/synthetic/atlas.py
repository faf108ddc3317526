"""All of a scene's textures and their mip levels in one image, so that a frame is two look-ups."""

from collections.abc import Sequence

import cv2
import numpy as np

from v3reg_ros.datasets.synthetic.textures import SIZE, TEXTURES

_SIZES = SIZE >> np.arange(SIZE.bit_length())
# Each level has a border of one wrapped texel, for bilinear look-ups across the seam.
_LEFTS = np.cumsum(_SIZES + 2) - _SIZES - 2


class Atlas:
    """Textures, given by name and seed: one a row, with its ever smaller levels to the right."""

    def __init__(self, textures: Sequence[tuple[str, int]]) -> None:
        self._image = np.zeros((len(textures), SIZE + 2, _LEFTS[-1] + 3, 3), np.uint8)
        for row, (name, seed) in zip(self._image, textures, strict=True):
            drawn = (np.clip(TEXTURES[name](np.random.default_rng(seed)), 0, 1) * 255).astype(np.uint8)
            level = np.ascontiguousarray(np.broadcast_to(drawn, (SIZE, SIZE, 3)))
            for size, left in zip(_SIZES.tolist(), _LEFTS.tolist(), strict=True):
                level = np.asarray(cv2.resize(level, (size, size), interpolation=cv2.INTER_AREA), np.uint8)
                row[: size + 2, left : left + size + 2] = cv2.copyMakeBorder(level, 1, 1, 1, 1, cv2.BORDER_WRAP)

    def sample(self, texture: np.ndarray, u: np.ndarray, v: np.ndarray, footprint: np.ndarray) -> np.ndarray:
        """Trilinear colours (H, W, 3) in 0 to 1. Arguments are (H, W); u, v and footprint count repeats."""
        level = np.clip(np.log2(np.maximum(footprint * SIZE, 1)), 0, len(_SIZES) - 1.001)
        finer = np.floor(level)
        u, v, top = u - np.floor(u), v - np.floor(v), texture.astype(np.float32) * (SIZE + 2)
        image = self._image.reshape(-1, *self._image.shape[2:])
        colors = []
        for index in (finer.astype(np.intp), finer.astype(np.intp) + 1):
            size, left = _SIZES.astype(np.float32)[index], _LEFTS.astype(np.float32)[index]
            colors.append(cv2.remap(image, left + u * size + 0.5, top + v * size + 0.5, cv2.INTER_LINEAR))
        blend = level - finer
        return cv2.blendLinear(colors[0], colors[1], 1 - blend, blend).astype(np.float32) / 255
