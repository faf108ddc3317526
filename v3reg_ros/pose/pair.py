"""Two scenes and the matches between them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from v3reg_ros.pose.directions import Alignment
from v3reg_ros.pose.likeness import Likeness
from v3reg_ros.pose.scene import Scene

KINDS = ("camera", "blind", "bare")
_VOTING_MATCHES, _MATCH_WEIGHT = 1200, 0.7


@dataclass(frozen=True)
class Pair:
    """first, second: (M, 6) the matched points with normals, best first. scores, patches: (M,).
    Padding scores 0, and its second point is far away. likeness: None while tracking.
    voxel: the scale of every tolerance.
    """

    source: Scene
    target: Scene
    first: Tensor
    second: Tensor
    scores: Tensor
    patches: Tensor
    likeness: Likeness | None
    voxel: float

    @classmethod
    def of(
        cls,
        source: Scene,
        target: Scene,
        first: Tensor,
        second: Tensor,
        scores: Tensor,
        patches: Tensor,
        likeness: Likeness | None,
    ) -> Pair:
        return cls(source, target.as_target, first, second, scores, patches, likeness, max(source.voxel, target.voxel))

    @classmethod
    def unmatched(cls, source: Scene, target: Scene) -> Pair:
        none = source.oriented[:0]
        return cls.of(source, target, none, none, none[:, 0], none[:, 0].long(), None)

    @property
    def kind(self) -> str:
        """Which of `KINDS` of evidence there is, and so which coefficients weigh it."""
        if not (self.source.located and self.target.located):
            return "bare"
        return "camera" if self.source.pictures and self.target.pictures else "blind"

    def alignment(self, T: Tensor, width: float) -> Alignment:
        return Alignment.of(T, self.source.directions, self.target.directions, width)

    @cached_property
    def ballots(self) -> tuple[Tensor, Tensor, Tensor]:
        """All that may vote for a translation: source and target points with normals (n, 6), and weights (n,)."""
        assert self.likeness is not None
        best = (self.first, self.second, torch.full_like(self.scores, _MATCH_WEIGHT))
        first, second, weights = (
            torch.cat([sure[:_VOTING_MATCHES], loose])
            for sure, loose in zip(best, self.likeness.lookalikes(), strict=True)
        )
        return first, second, weights
