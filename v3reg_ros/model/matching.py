"""Coarse-to-fine matching by optimal transport (section 2.2.6)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.model.config import MatchingConfig
from v3reg_ros.geometry.neighbours import gather


@dataclass(frozen=True)
class Matches:
    """Point matches, best first. source, target: (M,) indices. scores: (M,). patches: (M,) the patch pair."""

    source: Tensor
    target: Tensor
    scores: Tensor
    patches: Tensor


def optimal_transport(scores: Tensor, dustbin: Tensor, rounds: int) -> Tensor:
    """Sinkhorn's assignment (..., M + 1, N + 1) for scores (..., M, N), with a dustbin row and column.

    Each point has mass 1, and each dustbin enough for all points of the other side.
    """
    rows, columns = scores.shape[-2:]
    # Scaling a kernel needs one exponential in all, where the log domain needs two a round.
    kernel = nn.functional.pad((scores - dustbin).clamp(-60, 30).exp(), (0, 1, 0, 1), value=1.0)
    row_mass = nn.functional.pad(scores.new_ones(rows), (0, 1), value=columns)[:, None]
    column_mass = nn.functional.pad(scores.new_ones(columns), (0, 1), value=rows)[None]
    v = torch.ones_like(kernel[..., :1, :])
    for _ in range(rounds):
        u = row_mass / (kernel * v).sum(-1, keepdim=True)
        v = column_mass / (kernel * u).sum(-2, keepdim=True)
    return kernel * u * v


def mutual_top_k(assignment: Tensor, k: int) -> Tensor:
    """Which entries (..., M, N) are among the k largest of both their row and their column."""

    def kth_largest(dim: int) -> Tensor:
        level = assignment.amax(dim, keepdim=True)
        for _ in range(k - 1):
            level = (assignment * (assignment < level)).amax(dim, keepdim=True)
        return level

    return assignment >= torch.maximum(kth_largest(-1), kth_largest(-2))


class Transport(nn.Module):
    """Optimal transport on cosine similarity, with a learned temperature and dustbin."""

    def __init__(self, temperature: float, dustbin: float, rounds: int) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor(-math.log(temperature)))
        self.dustbin = nn.Parameter(torch.tensor(dustbin))
        self.rounds = rounds

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The assignment between unit features (..., M, C) and (..., N, C)."""
        sharpness = self.log_sharpness.exp()
        return optimal_transport(source @ target.mT * sharpness, self.dustbin * sharpness, self.rounds)


class Matcher(nn.Module):
    def __init__(self, config: MatchingConfig) -> None:
        super().__init__()
        self.config = config
        self.coarse = Transport(0.02, 0.8, config.sinkhorn_rounds)
        self.fine = Transport(0.0125, 0.87, config.sinkhorn_rounds)

    def pair_patches(self, source: Tensor, target: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The best `count` pairs of superpoints, given their features (S, C): both indices and the score."""
        assignment = self.coarse(_unit(source), _unit(target))[:-1, :-1]
        scores, pairs = assignment.flatten().topk(min(count, assignment.numel()))
        return pairs // len(target), pairs % len(target), scores

    def forward(
        self, coarse: tuple[Tensor, Tensor], fine: tuple[Tensor, Tensor], patches: tuple[Tensor, Tensor]
    ) -> Matches:
        """Match the source's and target's superpoint features (S, C), then their patches' (S, P) points (N, C)."""
        first, second, coarse_scores = self.pair_patches(*coarse, self.config.patch_pairs)
        source, target = gather(patches[0], first), gather(patches[1], second)
        assignment = self.fine(gather(_unit(fine[0]), source), gather(_unit(fine[1]), target))[:, :-1, :-1]
        pair, row, column = mutual_top_k(assignment, self.config.top_k).nonzero().unbind(1)
        scores, order = (assignment[pair, row, column] * coarse_scores[pair].sqrt()).sort(descending=True, stable=True)
        source, target, pair = source[pair, row][order], target[pair, column][order], pair[order]
        # Patches overlap, so one match can come from several pairs of them.
        keys, by_key = (source * len(fine[1]) + target).sort(stable=True)
        best = by_key[nn.functional.pad(keys[1:] != keys[:-1], (1, 0), value=True)].sort().values
        best = best[: self.config.max_matches]
        return Matches(source[best], target[best], scores[best].clamp_max(1), pair[best])


def _unit(features: Tensor) -> Tensor:
    return nn.functional.normalize(features, dim=-1)
