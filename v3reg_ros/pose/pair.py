"""Two scenes and the matches between them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.pose.scene import Scene, spread

KINDS = ("camera", "blind", "bare")
_SOFTNESS = 0.1
_BACKGROUND = 128
_LOOKALIKE_POINTS = 300
_LOOKALIKES = 12
_MATCH_WEIGHT = 0.7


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

    @classmethod
    def unmatched(cls, source: Scene, target: Scene) -> Pair:
        none = source.coarse.sample(1)[:0]
        return cls.of(source, target, none, none, none.float(), none)

    @property
    def voxel(self) -> float:
        """The scale of every tolerance."""
        return max(self.source.voxel, self.target.voxel)

    @property
    def kind(self) -> str:
        """Which of `KINDS` of evidence there is, and so which coefficients weigh it."""
        if self.source.free_space is None or self.target.free_space is None:
            return "bare"
        return "camera" if self.source.has_image and self.target.has_image else "blind"

    def likeness(self, first: Tensor, second: Tensor) -> Tensor:
        """How much more alike source and target points (n,) look than either does to the other frame at large.

        One stretch of a white wall is like any other, and says nothing.
        """
        if self._tokens is None:
            return self.scores.new_zeros(len(first))
        a, b = self._tokens
        return (gather(a, first) * gather(b, second)).sum(1)

    @cached_property
    def ballots(self) -> tuple[Tensor, Tensor, Tensor]:
        """All that may vote for a translation: source and target points with normals (n, 6), and weights (n,)."""
        weights = torch.full_like(self.scores, _MATCH_WEIGHT)
        if self.source.tokens is None or self.target.tokens is None:
            return self.first, self.second, weights
        first, second, loose = _lookalikes(self.source.tokens, self.target.tokens)
        return (
            torch.cat([self.first, gather(self.source.oriented, first)]),
            torch.cat([self.second, gather(self.target.oriented, second)]),
            torch.cat([weights, loose]),
        )

    @cached_property
    def _tokens(self) -> tuple[Tensor, Tensor] | None:
        """Both frames' tokens, with two more channels by which a dot product also takes off both baselines."""
        source, target = self.source.tokens, self.target.tokens
        if source is None or target is None:
            return None
        a, b = _baseline(source, target), _baseline(target, source)
        return torch.cat([source, a, torch.ones_like(a)], 1), torch.cat([target, torch.ones_like(b), b], 1)


def _baseline(own: Tensor, other: Tensor) -> Tensor:
    """(N, 1) minus half the soft maximum of each token's cosine with the other frame's."""
    background = gather(other, _seen(other, _BACKGROUND))
    return (own @ background.T).div_(_SOFTNESS).exp_().mean(1, keepdim=True).log_().mul_(-_SOFTNESS / 2)


def _lookalikes(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Many loose matches by appearance alone: indices into both frames' tokens, and weights of about 1."""
    first, second = _seen(source, _LOOKALIKE_POINTS), _seen(target, _LOOKALIKE_POINTS)
    kernel = (gather(source, first) @ gather(target, second).T).div_(_SOFTNESS).exp_()
    kernel = kernel * kernel.sum(0, keepdim=True).rsqrt() * kernel.sum(1, keepdim=True).rsqrt()
    weights, best = kernel.topk(min(_LOOKALIKES, len(second)), sorted=False)
    return first.repeat_interleave(best.shape[1]), second[best.flatten()], weights.flatten() / weights.mean()


def _seen(tokens: Tensor, count: int) -> Tensor:
    """The indices of up to `count` points that a camera sees."""
    seen = tokens[:, 0].nonzero()[:, 0]
    return seen[spread(len(seen), count, seen.device)]
