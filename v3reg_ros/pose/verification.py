"""What two frames say for and against each pose."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import inverse
from v3reg_ros.geometry.channels import columns, dot, move, turn
from v3reg_ros.geometry.consensus import squared_errors
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.padding import candidates, constant, sum_by_row
from v3reg_ros.graphs import together
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Layer, Scene, Surfels

INLIER_RADIUS = 2.0  # voxels
_SURFACE_TOLERANCE = 0.6  # voxels
_RANGE_TOLERANCE = 0.03  # of the range
_ANGLE_TOLERANCE = 0.04  # radians
# Detail and slope this faint, in log brightness, are noise.
_FAINT_DETAIL = 0.05
_FAINT_SLOPE = 0.03
_FAINT_TONE = 0.15
_FAINT_HUE = 0.05
_UNLIKE = -1.5
_ODDS_SAMPLES = 1200
# Other weights than the calibration's may give any odds, and must not gain confidence by that.
_ODDS = (-10.0, 0.0)


@dataclass(frozen=True)
class Evidence:
    """(H,) each. Areas are in points a voxel apart.

    touching: where the surfaces coincide. upright: the part that is not ground. tight: the part that fits closely.
    seen: the upright part that both cameras see.
    alike, distinctive: the upright part's `Likeness`, loosely and strictly.
    texture, edges: how much of the seen has detail and slopes in brightness. same_texture, same_edges: their agreement.
    same_tone, same_hue: how well its colours agree, from -1 to 1. other_tone, other_hue: and differ, from 0 to 2.
    violating: in space that the other sensor saw as empty. hidden: behind what it saw.
    parallel, square: aligned directions. inliers: matches that agree. support: their share of all scores.
    """

    touching: Tensor
    upright: Tensor
    tight: Tensor
    seen: Tensor
    alike: Tensor
    distinctive: Tensor
    texture: Tensor
    same_texture: Tensor
    edges: Tensor
    same_edges: Tensor
    same_tone: Tensor
    same_hue: Tensor
    other_tone: Tensor
    other_hue: Tensor
    violating: Tensor
    hidden: Tensor
    parallel: Tensor
    square: Tensor
    inliers: Tensor
    support: Tensor


def verify(
    T: Tensor, pair: Pair, own: Layer, other: Layer, samples: int, slack: float, guess: bool = False
) -> Evidence:
    """Weigh poses T (H, 4, 4) on `samples` points of a source layer, with tolerances widened by `slack`.

    guess: count free space also where a sensor's position is only guessed.
    """

    def trespass(T: Tensor, a: Scene, b: Scene) -> Tensor:
        return _trespass(T, a, b, samples // 3, pair.voxel, slack) if b.located or guess else T.new_zeros(2, len(T))

    contact, forward, backward, agreement = together(
        lambda: _contact(T, pair, own, other, samples, slack),
        lambda: trespass(T, pair.source, pair.target),
        lambda: trespass(inverse(T), pair.target, pair.source),
        lambda: _agreement(T, pair, slack),
    )
    return Evidence(*contact, *(forward + backward) / 2, *agreement)


def low_odds(T: Tensor, pair: Pair) -> Tensor:
    """(H,) the network's log odds of a match, which four fifths of the points that each pose brings together reach.

    All else that it says is relative to the two frames, and the most alike sofas of two rooms would pass for one.
    """
    if pair.likeness is None:
        return T.new_zeros(len(T))
    own, other = pair.source.coarse, pair.target.coarse
    picked = own.sample(_ODDS_SAMPLES)
    sample = own.take(picked)
    index, squares = other.nearest(move(T, sample.position))
    upright = sample.upright * gather(Surfels(other.surfels).upright, index)
    repeated = picked.diff(prepend=picked[-1:]) == 0
    together = (upright * (squares < pair.voxel**2)).masked_fill_(repeated, 0).bool()
    near = candidates(together)
    found = pair.likeness.odds(picked[near % len(picked), None], index.view(-1, 1)[near].long()).flatten()
    odds = squares.view(-1).index_copy_(0, near, found).view_as(squares).masked_fill_(~together, torch.nan)
    # Two hopeless points more, so that a handful proves nothing.
    return torch.nn.functional.pad(odds, (0, 2), value=_ODDS[0]).nanquantile(0.2, dim=1).clamp_(*_ODDS)


def area(scene: Scene, voxel: float) -> float:
    """A scene's surface, in points `voxel` apart."""
    return scene.coarse.size * (scene.voxel / voxel) ** 2


def _contact(T: Tensor, pair: Pair, own: Layer, other: Layer, samples: int, slack: float) -> Tensor:
    """(14, H) the evidence from where the surfaces meet."""
    picked = own.sample(samples)
    sample = own.take(picked)
    position = move(T, sample.position)
    index, squares = other.nearest(position)
    # Most points land nowhere near the other surface, so only the rest are looked at.
    near = candidates(squares < (2 * other.spacing) ** 2)
    pose, first, second = near // len(picked), picked[near % len(picked)], gather(index.view(-1), near)
    a, b = own.take(first), other.take(second)
    offset = columns(position.flatten(1), near) - b.position
    normal, slope = (columns(turn(T, vectors).flatten(1), near) for vectors in (sample.normal, sample.gradient))

    gap = (dot(offset, b.normal) / (_SURFACE_TOLERANCE * pair.voxel * slack)).square_()
    within = (2 - dot(offset, offset).sqrt_() / other.spacing).clamp_(0, 1)
    touching = (1 - gap).relu_() * within * (4 * dot(normal, b.normal) - 2).clamp_(0, 1)
    upright = touching * a.upright
    seen = upright * a.seen * b.seen
    likeness = torch.zeros_like(seen)
    if pair.likeness is not None:
        likeness = pair.likeness.between(gather(own.parent, first), gather(other.parent, second))
    detail = b.detail + dot(b.gradient, offset)
    texture, edges = a.detail.square() + detail.square(), dot(slope, slope) + dot(b.gradient, b.gradient)
    per_texture, per_edge = seen / (texture + _FAINT_DETAIL**2), seen / (edges + (_FAINT_SLOPE / other.spacing) ** 2)
    terms = [
        touching,
        upright,
        upright * (1 - 4 * gap).relu_(),
        seen,
        upright * (likeness - _UNLIKE).relu_(),
        upright * likeness.relu(),
        per_texture * texture,
        per_texture * 2 * a.detail * detail,
        per_edge * edges,
        per_edge * 2 * dot(slope, b.gradient),
    ]
    colors = torch.cat([a.color + b.color, a.color - b.color])
    table = torch.cat([torch.stack(terms), seen * colors, colors.square_().mul_(seen)])
    sums = sum_by_row(table, pose, len(T))
    areas = sums[:10] * (area(pair.source, pair.voxel) / len(picked))
    return torch.cat([areas, _color_agreement(sums[10:] / sums[3].clamp_min(1e-3))])


def _agreement(T: Tensor, pair: Pair, slack: float) -> tuple[Tensor, ...]:
    """The evidence from planes and from matches."""
    inliers = squared_errors(T, pair.first[:, :3], pair.second[:, :3]).lt_((INLIER_RADIUS * pair.voxel) ** 2)
    planes = pair.alignment(T, _ANGLE_TOLERANCE * slack).weights.sum((2, 3))
    return *planes, inliers.sum(1), inliers @ pair.scores / pair.scores.sum().clamp_min(1e-20)


def _color_agreement(moments: Tensor) -> Tensor:
    """(4, H) from the means (12, H) of both frames' colours' sum and difference, and of their squares."""
    variances = (moments[6:] - moments[:6].square()).view(2, 3, -1)
    total, difference = torch.stack([variances[:, 0], variances[:, 1:].sum(1)], dim=1)
    spread = total + difference + 2 * constant(((_FAINT_TONE**2,), (_FAINT_HUE**2,)), moments)
    return torch.cat([(total - difference) / spread, 2 * difference / spread])


def _trespass(T: Tensor, own: Scene, other: Scene, samples: int, voxel: float, slack: float) -> Tensor:
    """(2, H) the area of one scene that lies in front of what the other's sensor saw, and behind it."""
    picked = own.coarse.sample(samples)
    distance, seen = other.free_space.lookup(move(T, columns(own.coarse.surfels[:3], picked)))
    ahead = (seen - distance).div_(distance.mul_(_RANGE_TOLERANCE).add_(voxel * slack)).nan_to_num_(posinf=0)
    return (torch.stack([ahead, -ahead]) - 1).clamp_(0, 1).sum(-1) * (area(own, voxel) / len(picked))
