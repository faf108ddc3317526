"""Poses from matches that are mostly wrong, by the lengths and angles that a rigid motion keeps."""

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import procrustes
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.padding import constant

_GROUP = 16
_NORMAL_TOLERANCE = 0.35


def compatibility(source: Tensor, target: Tensor, tolerance: float) -> Tensor:
    """(M, M) 1 where two matches can both be right, else 0.

    source, target: (M, 6) matched points and their normals.
    """
    source_lengths, target_lengths = _lengths(source[:, :3]), _lengths(target[:, :3])
    stretch = (source_lengths - target_lengths).abs_()
    # Matches that are neighbours agree whatever the pose, so they say nothing about it.
    apart = source_lengths.add_(target_lengths).gt_(3 * tolerance)
    normals = torch.cat([source[:, 3:], target[:, 3:]], dim=1)
    bend = torch.mm(normals, torch.cat([source[:, 3:], -target[:, 3:]], dim=1).T, out=target_lengths).abs_()
    return stretch.lt_(tolerance).mul_(apart).mul_(bend.lt_(_NORMAL_TOLERANCE))


def consistent_poses(source: Tensor, target: Tensor, count: int, tolerance: float) -> Tensor:
    """Up to `count` poses (H, 4, 4), each from one match and those that share most compatible matches with it.

    source, target: (M, 6) matched points and their normals, best first.
    """
    graph = compatibility(source, target, tolerance)
    seeds = _spread_seeds(source[:, :3], target[:, :3], count, 2 * tolerance)
    first_order = gather(graph, seeds)
    second_order = (first_order @ graph).mul_(first_order)
    members = second_order.topk(min(2 * _GROUP, len(graph))).indices
    local = graph.view(-1)[members[:, :, None] * len(graph) + members[:, None, :]]
    weights = second_order.gather(1, members)[..., None] + 1e-3
    for _ in range(4):
        weights = weights * (local @ weights + 1e-6)
        weights = weights / weights.amax(1, keepdim=True)
    members = torch.cat([seeds[:, None], members], dim=1)
    weights = torch.nn.functional.pad(weights[..., 0], (1, 0), value=1.0)
    return fit_oriented(gather(source, members), gather(target, members), weights, 2 * tolerance)


def fit_oriented(source: Tensor, target: Tensor, weights: Tensor, lever: float) -> Tensor:
    """Procrustes on points with normals (..., N, 6), which also holds when the points lie along a line."""

    def tips(oriented: Tensor) -> Tensor:
        points, normals = oriented[..., :3], lever * oriented[..., 3:]
        return torch.cat([points + normals, points - normals], dim=-2)

    return procrustes(tips(source), tips(target), torch.cat([weights, weights], dim=-1))


def squared_errors(T: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """(H, M) how far each pose (H, 4, 4) leaves each source point (M, 3) from its target, squared."""
    # Multiplied out, the square is one product of terms in the pose with terms in the match.
    R, t = T[:, :3, :3], T[:, :3, 3]
    poses = torch.cat([-2 * T[:, :3].flatten(1), 2 * (t[:, None] @ R)[:, 0], t.square().sum(1, keepdim=True)], dim=1)
    p, q = torch.nn.functional.pad(source.T, (0, 0, 0, 1), value=1.0).contiguous(), target.T.contiguous()
    lengths = p[:3].square().add_(q.square()).sum(0)
    return torch.addmm(lengths, poses, torch.cat([(q[:, None] * p).flatten(0, 1), p]))


def _lengths(points: Tensor) -> Tensor:
    points = points - points[:1]
    squares, ones = points.square().sum(1, keepdim=True), torch.ones_like(points[:, :1])
    return (torch.cat([points, squares, ones], 1) @ torch.cat([-2 * points, ones, squares], 1).T).abs_().sqrt_()


def _spread_seeds(source: Tensor, target: Tensor, count: int, cell: float) -> Tensor:
    """The best matches, taking those last that repeat a better one's two places."""
    cells = (torch.cat([source, target], dim=1) / cell).floor().long()
    keys = (cells * constant(tuple(1021**axis for axis in range(6)), cells)).sum(1)
    keys, order = keys.sort(stable=True)
    repeats = torch.nn.functional.pad(keys[1:] == keys[:-1], (1, 0))
    return order[(order + repeats * len(order)).argsort()[:count]]
