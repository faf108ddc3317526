"""Coarse-to-fine matching by optimal transport (section 2.2.6)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.model.config import MatchingConfig
from v3reg_ros.model.layers import gather

_SOFTNESS = 3.0  # log odds


@dataclass(frozen=True)
class Matches:
    """Point matches, best first. source, target: (M,) indices. scores: (M,). patches: (M,) the patch pair."""

    source: Tensor
    target: Tensor
    scores: Tensor
    patches: Tensor


@dataclass(frozen=True)
class Keys:
    """What points are matched by. directions: (..., C) unit vectors. odds: (...) the log odds of having a match.

    mass: (B, N) in a batch, where it is 0 for the points that only fill it up, and else 1.
    """

    directions: Tensor
    odds: Tensor
    mass: Tensor | None = None

    def take(self, indices: Tensor) -> "Keys":
        batched = self.mass is not None
        return Keys(gather(self.directions, indices, batched), gather(self.odds, indices, batched))


@dataclass(frozen=True)
class Assignment:
    """matched: (..., M, N) the mass between two points. rows: (..., M), columns: (..., N) what went to the dustbins."""

    matched: Tensor
    rows: Tensor
    columns: Tensor


def optimal_transport(scores: Tensor, rounds: int, masses: tuple[Tensor, Tensor] | None = None) -> Assignment:
    """Sinkhorn's assignment for scores (..., M, N), with a dustbin row and column that score 0.

    Each point has mass 1, unless `masses` (..., M) and (..., N) are given. Each dustbin has the other side's in all.
    """
    # Scaling a kernel needs one exponential in all, where the log domain needs two a round.
    kernel = scores.clamp(-40, 30).exp_()
    a, b = torch.ones_like(kernel[..., :1]), torch.ones_like(kernel[..., :1, :])
    if masses is not None:
        a, b = masses[0][..., :, None], masses[1][..., None, :]
    rows, columns, v, v_dustbin = a.sum(-2, keepdim=True), b.sum(-1, keepdim=True), b, torch.ones_like(b[..., :1])
    for _ in range(rounds):
        u = a / ((kernel * v).sum(-1, keepdim=True) + v_dustbin)
        u_dustbin = columns / (v.sum(-1, keepdim=True) + v_dustbin)
        v = b / ((scaled := kernel * u).sum(-2, keepdim=True) + u_dustbin)
        v_dustbin = rows / (u.sum(-2, keepdim=True) + u_dustbin)
    return Assignment(scaled * v, (u * v_dustbin)[..., 0], (u_dustbin * v)[..., 0, :])


def gaussian_correlation(source: Tensor, target: Tensor) -> Tensor:
    """SAGE's coarse scores (M, N) between unit features (M, C) and (N, C), normalised along both axes."""
    correlation = (2 * source @ target.T - 2).exp()
    return correlation.square() / (correlation.sum(0) * correlation.sum(1, keepdim=True))


def relative_similarity(odds: Tensor) -> Tensor:
    """(M + 1, N + 1) how much more alike two places are than either is to the other frame at large, then zeros.

    odds: (M, N). One stretch of a white wall is like any other, and says nothing.
    """
    scores = (odds - odds.amax()).div_(_SOFTNESS).clamp_min_(-60)
    kernel = scores.exp()
    scores.sub_(kernel.mean(1, keepdim=True).log_(), alpha=0.5).sub_(kernel.mean(0).log_(), alpha=0.5)
    return nn.functional.pad(scores, (0, 1, 0, 1))


def mutual_top_k(assignment: Tensor, k: int) -> Tensor:
    """Which positive entries (..., M, N) are among the k largest of both their row and their column."""

    def kth_largest(dim: int) -> Tensor:
        level = assignment.amax(dim, keepdim=True)
        for _ in range(k - 1):
            level = assignment.clone().lt_(level).mul_(assignment).amax(dim, keepdim=True)
        return level

    return assignment >= torch.maximum(kth_largest(-1), kth_largest(-2))


class Transport(nn.Module):
    """Optimal transport on cosine similarity, with a learned temperature and a dustbin for each point.

    It runs in float32 under mixed precision too: at these temperatures, 8 bits of a cosine are too few.
    """

    def __init__(self, centre: Tensor, temperature: float, dustbin: float, rounds: int) -> None:
        """centre: (C,) the mean that was taken out of the features, which the cosine needs back."""
        super().__init__()
        self.centre = nn.Parameter(centre.clone())
        self.log_sharpness = nn.Parameter(torch.tensor(-math.log(temperature)))
        self.dustbin = nn.Parameter(torch.tensor(dustbin))
        self.matchability = nn.Parameter(torch.zeros(len(centre)))
        self.rounds = rounds

    def keys(self, features: Tensor, mass: Tensor | None = None) -> Keys:
        """From features (..., N, C)."""
        features = features.float()
        with torch.autocast(features.device.type, enabled=False):
            shifted = features + self.centre
            directions = shifted * shifted.norm(dim=-1, keepdim=True).clamp_min(1e-6).reciprocal()
            odds = features @ self.matchability - self.log_sharpness.exp() * self.dustbin / 2
            return Keys(directions, odds, mass)

    def scores(self, source: Keys, target: Keys) -> Tensor:
        """(..., M, N) the log odds of each match against the dustbin."""
        with torch.autocast(source.odds.device.type, enabled=False):
            odds = source.odds[..., :, None] + target.odds[..., None, :]
            return torch.addcmul(odds, source.directions @ target.directions.mT, self.log_sharpness.exp())

    def forward(self, source: Keys, target: Keys) -> Assignment:
        masses = None if source.mass is None or target.mass is None else (source.mass, target.mass)
        return optimal_transport(self.scores(source, target), self.rounds, masses)


def best_pairs(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and values of the `count` largest scores (..., M, N)."""
    rows, columns = scores.shape[-2:]
    values, pairs = scores.flatten(-2).topk(min(count, rows * columns))
    return pairs // columns, pairs % columns, values


class Matcher(nn.Module):
    def __init__(self, config: MatchingConfig, centre: Tensor, gaussian: bool) -> None:
        super().__init__()
        self.config, self.gaussian = config, gaussian
        self.coarse = Transport(centre, 0.02, 0.8, config.sinkhorn_rounds)
        self.fine = Transport(centre, 0.0125, 0.87, config.sinkhorn_rounds)

    def pair_patches(self, source: Keys, target: Keys) -> tuple[Tensor, Tensor, Tensor]:
        """The best pairs of superpoints: both indices and the score."""
        if self.gaussian:
            scores = gaussian_correlation(source.directions, target.directions)
            return best_pairs(scores, self.config.patch_pairs)
        return best_pairs(self.coarse(source, target).matched, self.config.patch_pairs)

    def forward(self, coarse: tuple[Keys, Keys], fine: tuple[Keys, Keys], patches: tuple[Tensor, Tensor]) -> Matches:
        """Match the source's and target's superpoints, then the points of their patches (S, P)."""
        first, second, coarse_scores = self.pair_patches(*coarse)
        source, target = gather(patches[0], first), gather(patches[1], second)
        assignment = self.fine(fine[0].take(source), fine[1].take(target)).matched
        pair, row, column = mutual_top_k(assignment, self.config.top_k).nonzero().unbind(1)
        scores = assignment[pair, row, column] * (coarse_scores / coarse_scores[0])[pair]
        # Patches overlap, so one match can come from several pairs of them.
        columns = len(fine[1].odds)
        keys, match = (source[pair, row] * columns + target[pair, column]).unique(return_inverse=True)
        best = scores.new_zeros(len(keys)).scatter_reduce_(0, match, scores, "amax")
        origin = torch.full_like(keys, len(first)).scatter_reduce_(0, match, pair, "amin")
        best, order = best.topk(min(self.config.max_matches, len(best)))
        return Matches(keys[order] // columns, keys[order] % columns, best.clamp_max(1), origin[order])
