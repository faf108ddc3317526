"""The directions that a frame's large planes face.

Floors, walls and furniture tend to be parallel or square to each other, also where two frames do not overlap.
A thin overlap fixes rotation poorly, and these fix it well. They only propose and nudge: the overlap decides.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.geometry.linalg import frame_of
from v3reg_ros.geometry.padding import constant, strided

_SEEDS = 40
_NORMALS = 2500
_THINNING = 4  # for the first, rough steps
_KEPT = 5
_KERNEL = math.radians(6)
_DISTINCT = math.cos(math.radians(15))
# A direction that this many points face has half the full weight.
_HALF_SUPPORT = 100
# Things stand square to each other less reliably than parallel.
_SQUARE_WEIGHT = 0.2

_QUARTER_TURNS = tuple(
    tuple(map(tuple, swap.tolist()))
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
    if np.linalg.det(swap := np.eye(3)[list(order)] * signs) > 0
)


@dataclass(frozen=True)
class Directions:
    """axes: (K, 3) unit, of either sign. weights: (K,) from 0 to 1, by how much surface faces each.
    frame: (3, 3) a rotation whose columns follow the two strongest that are nearly square.
    """

    axes: Tensor
    weights: Tensor
    frame: Tensor

    @classmethod
    def find(cls, normals: Tensor, size: float) -> Directions:
        """The modes of the first `size` unit normals (N, 3), by mean shift."""
        normals = strided(normals, size, _NORMALS)
        axes = strided(normals, -(-size // (size // _NORMALS + 1)), _SEEDS)
        few = normals[::_THINNING].contiguous()
        for width, some in ((3, few), (2, few), (1.5, few), (1, few), (1, normals), (1, normals)):
            cosines, sharpness = axes @ some.T, (width * _KERNEL) ** -2
            kernel = torch.add(constant(-sharpness, axes), cosines.abs(), alpha=sharpness).clamp_min_(-30).exp_()
            axes = torch.nn.functional.normalize(cosines.mul_(kernel) @ some, dim=1)
        support, order = kernel.sum(1).sort(descending=True)
        axes = axes[order]
        repeated = ((axes @ axes.T).abs() > _DISTINCT).tril(-1).any(1)
        support, best = (support * ~repeated).topk(min(_KEPT, len(axes)))
        axes, weights = axes[best], support.square() / (support.square() + _HALF_SUPPORT**2)
        slant = (axes @ axes.T).abs()
        pair = (weights[:, None] * weights * (1.01 - (4 * slant).clamp_max(1)) + 1e-6 * (1 - slant)).triu(1).argmax()
        first, second = axes[torch.stack([pair // len(axes), pair % len(axes)])]
        return cls(axes, weights, frame_of(first, second))


def quarter_turns(source: Directions, target: Directions) -> Tensor:
    """The 24 rotations (24, 3, 3) that lay the source's main axes along the target's."""
    return target.frame @ constant(_QUARTER_TURNS, target.frame) @ source.frame.T


@dataclass(frozen=True)
class Alignment:
    """How each pose lines up each of the source's directions with each of the target's.

    turned: (H, K, 3) the source's axes. axes: (K', 3) the target's. cosine: (H, K, K') their products.
    weights: (2, H, K, K') how parallel they are, and how square, from 0 to 1.
    """

    turned: Tensor
    axes: Tensor
    cosine: Tensor
    weights: Tensor

    @classmethod
    def of(cls, T: Tensor, source: Directions, target: Directions, width: float) -> Alignment:
        """width: in radians, over which the weights fade."""
        turned = source.axes @ T[:, :3, :3].mT
        cosine, sharpness = turned @ target.axes.T, 1 / (2 * width**2)
        start, slope = constant(((-sharpness, 0), (sharpness, -sharpness)), T).view(2, 2, 1, 1, 1)
        weights = torch.addcmul(start, slope, cosine.square()).clamp_min_(-30).exp_()
        return cls(turned, target.axes, cosine, weights.mul_(source.weights[:, None] * target.weights))

    def equations(self) -> Tensor:
        """(H, 3, 4) the Hessian of the misalignment in a small rotation, and its gradient."""
        turned = self.turned[:, :, None]
        normal = torch.linalg.cross(turned, self.axes[None, None])
        parallel, square = self.weights[..., None] * constant((-1, _SQUARE_WEIGHT), turned).view(2, 1, 1, 1, 1)
        right = torch.cat([normal * square, self.cosine[..., None] * (square + parallel)], dim=-1)
        equations = normal.flatten(1, 2).mT @ right.flatten(1, 2)
        # Two parallel axes resist every turn but that about themselves.
        pulls = parallel.sum(2)
        equations[..., :3].add_((self.turned * pulls).mT @ self.turned).diagonal(dim1=1, dim2=2).sub_(pulls.sum(1))
        return equations
