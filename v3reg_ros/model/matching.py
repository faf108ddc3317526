"""Coarse-to-fine matching by optimal transport (section 2.2.6)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.padding import Live, indices_of, masked
from v3reg_ros.geometry.sorting import unique
from v3reg_ros.model.config import MatchingConfig

# The mass of a row of padding. None at all would divide zero by zero.
_WEIGHTLESS = 1e-12


@dataclass(frozen=True)
class Matches:
    """Point matches, best first. source, target: (M,) indices. scores: (M,). patches: (M,) the patch pair.

    Padding scores 0.
    """

    source: Tensor
    target: Tensor
    scores: Tensor
    patches: Tensor


@dataclass(frozen=True)
class Keys:
    """What points are matched by. directions: (..., C) unit vectors. odds: (...) the log odds of having a match."""

    directions: Tensor
    odds: Tensor
    live: Live = None

    def take(self, indices: Tensor) -> "Keys":
        return Keys(gather(self.directions, indices), gather(self.odds, indices))


def optimal_transport(scores: Tensor, rounds: int, rows: Live = None, columns: Live = None) -> Tensor:
    """Sinkhorn's assignment (..., M + 1, N + 1) for scores (..., M, N), with a dustbin row and column that score 0.

    Each point has mass 1, and each dustbin enough for all points of the other side.
    """
    first, second = (
        masked(scores.new_ones(length), live, _WEIGHTLESS)
        for length, live in zip(scores.shape[-2:], (rows, columns), strict=True)
    )
    row_mass, column_mass = torch.cat([first, second.sum()[None]])[:, None], torch.cat([second, first.sum()[None]])
    # Scaling a kernel needs one exponential in all, where the log domain needs two a round.
    scaled = nn.functional.pad(scores.clamp(-40, 30).exp_(), (0, 1, 0, 1), value=1.0)
    if columns is not None:
        scaled = scaled * column_mass.clamp_max(1)
    for _ in range(rounds):
        scaled = scaled * (row_mass / scaled.sum(-1, keepdim=True))
        scaled = scaled * (column_mass / scaled.sum(-2, keepdim=True))
    return scaled


def gaussian_correlation(source: Tensor, target: Tensor, rows: Live = None, columns: Live = None) -> Tensor:
    """SAGE's coarse scores (M, N) between unit features (M, C) and (N, C), normalised along both axes."""
    correlation = masked(masked((2 * source @ target.T - 2).exp(), rows, 0).T, columns, 0).T
    return correlation.square() / (correlation.sum(0) * correlation.sum(1, keepdim=True)).clamp_min(_WEIGHTLESS)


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

    def keys(self, features: Tensor, live: Live = None) -> Keys:
        """From features (N, C)."""
        features = features.float()
        with torch.autocast(features.device.type, enabled=False):
            shifted = features + self.centre
            directions = shifted * shifted.norm(dim=1, keepdim=True).clamp_min(1e-6).reciprocal()
            odds = features @ self.matchability - self.log_sharpness.exp() * self.dustbin / 2
            return Keys(directions, masked(odds, live, -torch.inf), live)

    def scores(self, source: Keys, target: Keys) -> Tensor:
        """(..., M, N) the log odds of each match against the dustbin."""
        with torch.autocast(source.odds.device.type, enabled=False):
            odds = source.odds[..., :, None] + target.odds[..., None, :]
            return torch.addcmul(odds, source.directions @ target.directions.mT, self.log_sharpness.exp())

    def forward(self, source: Keys, target: Keys) -> Tensor:
        """The assignment (..., M + 1, N + 1)."""
        return optimal_transport(self.scores(source, target), self.rounds, source.live, target.live)


def best_pairs(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and values of the `count` largest scores (M, N)."""
    values, pairs = scores.flatten().topk(min(count, scores.numel()))
    return pairs // scores.shape[1], pairs % scores.shape[1], values


class Matcher(nn.Module):
    def __init__(self, config: MatchingConfig, centre: Tensor, gaussian: bool) -> None:
        super().__init__()
        self.config, self.gaussian = config, gaussian
        self.coarse = Transport(centre, 0.02, 0.8, config.sinkhorn_rounds)
        self.fine = Transport(centre, 0.0125, 0.87, config.sinkhorn_rounds)

    def pair_patches(self, source: Keys, target: Keys) -> tuple[Tensor, Tensor, Tensor]:
        """The best pairs of superpoints: both indices and the score."""
        if self.gaussian:
            scores = gaussian_correlation(source.directions, target.directions, source.live, target.live)
            return best_pairs(scores, self.config.patch_pairs)
        return best_pairs(self.coarse(source, target)[:-1, :-1], self.config.patch_pairs)

    def forward(self, coarse: tuple[Keys, Keys], fine: tuple[Keys, Keys], patches: tuple[Tensor, Tensor]) -> Matches:
        """Match the source's and target's superpoints, then the points of their patches (S, P)."""
        first, second, coarse_scores = self.pair_patches(*coarse)
        source, target = gather(patches[0], first), gather(patches[1], second)
        assignment = self.fine(fine[0].take(source), fine[1].take(target))[:, :-1, :-1].contiguous()
        # Ties aside, each row has `top_k` at most.
        mutual, size = mutual_top_k(assignment, self.config.top_k).view(-1), assignment.shape[-1]
        entry, live = indices_of(mutual, len(mutual) // size * self.config.top_k)
        pair = entry // assignment[0].numel()
        scores = masked(assignment.view(-1)[entry] * (coarse_scores / coarse_scores[0])[pair], live, 0)
        # Patches overlap, so one match can come from several pairs of them.
        rows, columns = len(fine[0].odds), len(fine[1].odds)
        keys, match = unique(source.view(-1)[entry // size] * columns + target[pair, entry % size], live)
        best = scores.new_zeros(len(keys)).scatter_reduce_(0, match, scores, "amax")
        origin = torch.full_like(keys, len(first)).scatter_reduce_(0, match, pair, "amin")
        best, order = best.topk(min(self.config.max_matches, len(best)))
        keys = keys[order].clamp_max_(rows * columns - 1)
        return Matches(keys // columns, keys % columns, best.clamp_max(1), origin[order])
