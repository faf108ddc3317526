"""Poses proposed from matches."""

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.config import PoseConfig
from v3reg_ros.geometry.batched import procrustes, separation
from v3reg_ros.geometry.consensus import consistent_poses, squared_errors
from v3reg_ros.geometry.sorting import unique
from v3reg_ros.graphs import together
from v3reg_ros.pose.pair import Pair

PATCH_POSES = 12


def patch_poses(source: Tensor, target: Tensor, scores: Tensor, patches: Tensor, count: int) -> Tensor:
    """LGR's local step: a pose (H, 4, 4) from each of the `count` patch pairs whose matches score most.

    source, target: (M, 3) matched points. scores: (M,). patches: (M,) the patch pair of each match.
    """
    labels, group = unique(patches)
    best = scores.new_zeros(len(labels)).index_add_(0, group, scores).topk(min(count, len(labels))).indices
    return procrustes(source, target, (group == best[:, None]) * scores)


def refit(T: Tensor, source: Tensor, target: Tensor, scores: Tensor, radius: float, rounds: int) -> Tensor:
    """LGR's global step: fit each pose (H, 4, 4) again to all matches that it brings within the radius."""
    for _ in range(rounds):
        inliers = squared_errors(T, source, target).lt_(radius**2)
        T = torch.where(inliers.sum(1)[:, None, None] >= 3, procrustes(source, target, inliers * scores), T)
    return T


def local_to_global(source: Tensor, target: Tensor, scores: Tensor, patches: Tensor, radius: float) -> Tensor:
    """The papers' estimator: the patch pose with most inliers, refitted five times. Returns (4, 4)."""
    poses = patch_poses(source, target, scores, patches, 512)
    best = squared_errors(poses, source, target).lt_(radius**2).sum(1).argmax()
    return refit(poses[best][None], source, target, scores, radius, 5)[0]


def consensus_poses(pair: Pair, config: PoseConfig) -> Tensor:
    """Poses (H, 4, 4) from the best matches alone, which need no planes: by consistency, and by patch."""
    source, target, scores, patches = (
        it[: config.matches] for it in (pair.first, pair.second, pair.scores, pair.patches)
    )

    def by_patch() -> Tensor:
        local = patch_poses(source[:, :3], target[:, :3], scores, patches, PATCH_POSES)
        return refit(local, source[:, :3], target[:, :3], scores, 2 * pair.voxel, 1)

    return torch.cat(
        together(lambda: consistent_poses(source, target, config.consensus_poses, 1.3 * pair.voxel), by_patch)
    )


def best_distinct(T: Tensor, extent: Tensor, apart: float, count: int) -> Tensor:
    """Indices of up to `count` of the ranked poses, each `apart` from all better ones by `separation`."""
    free = np.ones(len(T), bool)
    distinct = (separation(T, extent) >= apart).numpy()
    chosen: list[int] = []
    for index in range(len(T)):
        if free[index] and len(chosen) < count:
            chosen.append(index)
            free &= distinct[index]
    return torch.tensor(chosen, dtype=torch.long, device=T.device)
