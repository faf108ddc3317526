"""Local-to-global registration (eq. 14; Qin et al. 2022). source, target: (M, 3) matched points. scores: (M,)."""

import torch
from torch import Tensor

from v3reg_ros.geometry.se3 import apply, procrustes


def local_poses(source: Tensor, target: Tensor, scores: Tensor, patches: Tensor, count: int) -> Tensor:
    """A pose (H, 4, 4) from each of the `count` patch pairs (M,) whose matches score most."""
    labels, group = patches.unique(return_inverse=True)
    best = scores.new_zeros(len(labels)).index_add_(0, group, scores).topk(min(count, len(labels))).indices
    return procrustes(source, target, (group == best[:, None]) * scores, torch.linalg)


def refit(T: Tensor, source: Tensor, target: Tensor, scores: Tensor, radius: float, rounds: int) -> Tensor:
    """Fit each pose (H, 4, 4) again to all matches that it brings within the radius."""
    for _ in range(rounds):
        inside = _inliers(T, source, target, radius)
        T = torch.where(inside.sum(1)[:, None, None] >= 3, procrustes(source, target, inside * scores, torch.linalg), T)
    return T


def local_to_global(source: Tensor, target: Tensor, scores: Tensor, patches: Tensor, radius: float) -> Tensor:
    """The papers' estimator: the patch pose with most inliers, refitted five times. Returns (4, 4)."""
    poses = local_poses(source, target, scores, patches, 512)
    best = _inliers(poses, source, target, radius).sum(1).argmax(0, keepdim=True)
    return refit(poses[best], source, target, scores, radius, 5)[0]


def _inliers(T: Tensor, source: Tensor, target: Tensor, radius: float) -> Tensor:
    return (apply(T, source) - target).norm(dim=-1) < radius
