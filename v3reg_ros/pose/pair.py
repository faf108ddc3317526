"""Two scenes and the matches between them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.pose.scene import Scene

_SOFTNESS = 0.1
_BACKGROUND = 128
_LOOKALIKE_POINTS = 300
_LOOKALIKES = 12


@dataclass(frozen=True)
class Pair:
    """first, second: (M, 6) the matched points with normals, best first. scores, patches: (M,)."""

    source: Scene
    target: Scene
    first: Tensor
    second: Tensor
    scores: Tensor
    patches: Tensor

    @classmethod
    def of(cls, source: Scene, target: Scene, first: Tensor, second: Tensor, scores: Tensor, patches: Tensor) -> Pair:
        """first, second: (M,) indices of matched points."""
        return cls(source, target, gather(source.oriented, first), gather(target.oriented, second), scores, patches)

    @property
    def voxel(self) -> float:
        """The scale of every tolerance."""
        return max(self.source.voxel, self.target.voxel)

    def likeness(self, first: Tensor, second: Tensor) -> Tensor:
        """How much more alike source and target points (n,) look than either does to the other frame at large.

        One stretch of a white wall is like any other, and says nothing.
        """
        a, b = self._tokens
        return (gather(a, first) * gather(b, second)).sum(1)

    def lookalikes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Many loose matches by appearance alone: points with normals (n, 6) on each side, and weights about 1."""
        (first, a), (second, b) = (_seen(scene, _LOOKALIKE_POINTS) for scene in (self.source, self.target))
        kernel = (a @ b.T).div_(_SOFTNESS).exp_()
        kernel = kernel * kernel.sum(0, keepdim=True).rsqrt() * kernel.sum(1, keepdim=True).rsqrt()
        weights, best = kernel.topk(min(_LOOKALIKES, len(b)), sorted=False)
        source = gather(self.source.oriented, first.repeat_interleave(best.shape[1]))
        return source, gather(self.target.oriented, second[best.flatten()]), weights.flatten() / weights.mean()

    @cached_property
    def _tokens(self) -> tuple[Tensor, Tensor]:
        """Both frames' tokens, with two more channels by which a dot product also takes off both baselines."""

        def baseline(own: Scene, other: Scene) -> Tensor:
            background = _seen(other, _BACKGROUND)[1]
            total = (own.tokens @ background.T).div_(_SOFTNESS).exp_().sum(1, keepdim=True)
            return ((total + 1) / (len(background) + 1)).log() * (-_SOFTNESS / 2)

        a, b = baseline(self.source, self.target), baseline(self.target, self.source)
        return torch.cat([self.source.tokens, a, torch.ones_like(a)], 1), torch.cat([self.target.tokens, torch.ones_like(b), b], 1)


def _seen(scene: Scene, count: int) -> tuple[Tensor, Tensor]:
    """The indices and tokens of up to `count` points that a camera sees."""
    seen = scene.tokens[:, 0].nonzero()[:, 0]
    count = min(count, len(seen))
    seen = seen[torch.arange(count, device=seen.device) * len(seen) // max(count, 1)]
    return seen, gather(scene.tokens, seen)
