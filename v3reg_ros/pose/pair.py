"""Two scenes and the matches between them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.pose.appearance import Likeness
from v3reg_ros.pose.scene import Scene

KINDS = ("camera", "blind", "bare")
_MATCH_WEIGHT = 0.7


@dataclass(frozen=True)
class Pair:
    """first, second: (M, 6) the matched points with normals, best first. scores, patches: (M,).
    likeness: None unless both frames have tokens.
    """

    source: Scene
    target: Scene
    first: Tensor
    second: Tensor
    scores: Tensor
    patches: Tensor
    likeness: Likeness | None

    @classmethod
    def of(cls, source: Scene, target: Scene, first: Tensor, second: Tensor, scores: Tensor, patches: Tensor) -> Pair:
        """first, second: (M,) indices of matched points."""
        likeness = Likeness.of(source.places, target.places) if source.places and target.places else None
        first, second = gather(source.oriented, first), gather(target.oriented, second)
        return cls(source, target, first, second, scores, patches, likeness)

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
        return "camera" if self.source.pictures and self.target.pictures else "blind"

    def ballots(self) -> tuple[Tensor, Tensor, Tensor]:
        """All that may vote for a translation: source and target points with normals (n, 6), and weights (n,)."""
        weights = torch.full_like(self.scores, _MATCH_WEIGHT)
        if self.likeness is None:
            return self.first, self.second, weights
        first, second, loose = self.likeness.lookalikes()
        return torch.cat([self.first, first]), torch.cat([self.second, second]), torch.cat([weights, loose])
