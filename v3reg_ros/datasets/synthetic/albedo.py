"""The unlit colour of each ray: textures with mip levels, projected along a solid's axes or by a mesh's own map."""

import math
from collections.abc import Sequence
from typing import Annotated

import cv2
import numpy as np

from v3reg_ros.datasets.synthetic.mesh import Hits, Indices
from v3reg_ros.datasets.synthetic.solids import Solids
from v3reg_ros.runtime.kernels import Floats, Floats2, inlined, kernel

Texels = Annotated[np.ndarray, 2, np.uint8]
Levels = Annotated[np.ndarray, 3, np.int64]
_LEVELS = 9


class Mipmaps:
    """uint8 RGB images of any size, each with its ever smaller levels.

    texels: (T, 3). levels: (images, 9, 3) each level's first texel, width and height.
    """

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        chunks, levels, start = [], [], 0
        for image in images:
            for _ in range(_LEVELS):
                height, width = image.shape[:2]
                chunks.append(image.reshape(-1, 3))
                levels.append((start, width, height))
                start += width * height
                image = cv2.resize(image, (max(width // 2, 1), max(height // 2, 1)), interpolation=cv2.INTER_AREA)
        self.texels, self.levels = np.concatenate(chunks), np.array(levels).reshape(-1, _LEVELS, 3)

    def albedo(self, solids: Solids, hits: Hits, focal: float) -> np.ndarray:
        """Trilinear, tinted colours (H, W, 3), about 0 to 1, and black for a miss."""
        # A slanted pixel's footprint is long and thin; the mip level takes the mean of its two sides.
        footprint = hits.distance / (np.float32(focal) * np.sqrt(np.maximum(hits.incidence, 0.01)))
        columns = (solids.rotation.reshape(-1, 9), solids.centre, solids.uv_scale / solids.half, solids.uv_offset)
        looks = np.column_stack([*columns, solids.tint, solids.texture, solids.mapped]).astype(np.float32)
        flat = (vectors.reshape(3, -1) for vectors in (hits.points, hits.normals, hits.uv))
        colors = _albedo(self.texels, self.levels, looks, hits.solid.ravel(), footprint.ravel(), *flat)
        return colors.reshape(*footprint.shape, 3)


@inlined
def _bilinear(texels: Texels, level: np.ndarray, u: float, v: float) -> tuple[float, float, float]:
    """u and v are in 0 to 1, and the image repeats."""
    start, width, height = level[0], level[1], level[2]
    x, y = u * width + 0.5, v * height + 0.5
    right, below = min(int(x), width), min(int(y), height)
    s, t = x - right, y - below
    left, above = (right if right else width) - 1, start + ((below if below else height) - 1) * width
    right, below = right if right < width else 0, start + (below if below < height else 0) * width
    a, b, c, d = above + left, above + right, below + left, below + right
    wa, wb, wc, wd = (1 - s) * (1 - t), s * (1 - t), (1 - s) * t, s * t
    return (
        wa * texels[a, 0] + wb * texels[b, 0] + wc * texels[c, 0] + wd * texels[d, 0],
        wa * texels[a, 1] + wb * texels[b, 1] + wc * texels[c, 1] + wd * texels[d, 1],
        wa * texels[a, 2] + wb * texels[b, 2] + wc * texels[c, 2] + wd * texels[d, 2],
    )


@inlined
def _local(look: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        look[0] * x + look[3] * y + look[6] * z,
        look[1] * x + look[4] * y + look[7] * z,
        look[2] * x + look[5] * y + look[8] * z,
    )


@inlined
def _project(look: np.ndarray, points: Floats2, normals: Floats2, i: int) -> tuple[float, float, float]:
    """u, v and repeats in a metre, of a texture thrown along the solid's axis that is nearest to the normal."""
    x, y, z = _local(look, points[0, i] - look[9], points[1, i] - look[10], points[2, i] - look[11])
    nx, ny, nz = _local(look, normals[0, i], normals[1, i], normals[2, i])
    if abs(nz) > max(abs(nx), abs(ny)):
        return x * look[12] + look[15], look[16] - y * look[13], max(abs(look[12]), abs(look[13]))
    if abs(nx) > abs(ny):
        return (-y if nx > 0 else y) * look[13] + look[15], z * look[14] + look[16], max(abs(look[13]), abs(look[14]))
    return (-x if ny < 0 else x) * look[12] + look[15], z * look[14] + look[16], max(abs(look[12]), abs(look[14]))


@kernel
def _albedo(
    texels: Texels,
    levels: Levels,
    looks: Floats2,
    solid: Indices,
    footprint: Floats,
    points: Floats2,
    normals: Floats2,
    uv: Floats2,
) -> Floats2:
    """looks: (solids, 22) rotation, centre, repeats in a metre, offset, tint, texture, and whether it is mapped."""
    colors = np.zeros((len(solid), 3), np.float32)
    for i in range(len(solid)):
        if solid[i] < 0:
            continue
        look = looks[solid[i]]
        u, v, repeats = (uv[0, i], uv[1, i], uv[2, i]) if look[21] else _project(look, points, normals, i)
        u, v, texture = u - math.floor(u), v - math.floor(v), int(look[20])
        across = footprint[i] * repeats * math.sqrt(levels[texture, 0, 1] * levels[texture, 0, 2])
        level = min(math.log2(across), _LEVELS - 1.001) if across > 1 else 0.0
        finer, blend = int(level), level - int(level)
        fine = _bilinear(texels, levels[texture, finer], u, v)
        coarse = _bilinear(texels, levels[texture, finer + 1], u, v) if blend else fine
        for k in range(3):
            colors[i, k] = (fine[k] + blend * (coarse[k] - fine[k])) * look[17 + k] / 255
    return colors
