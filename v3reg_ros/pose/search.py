"""From matches to a few refined, verified poses."""

import torch
from torch import Tensor

from v3reg_ros.config import PoseConfig
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.pose.hypotheses import best_distinct, propose_poses
from v3reg_ros.pose.refinement import near_overlap, refine
from v3reg_ros.pose.scene import Scene
from v3reg_ros.pose.verification import verify

W = torch.tensor([0, 0.05, -0.15, 1.0, 0, 0.3, 0, -0.7, 0, 0])


def search(source: Scene, target: Scene, a: Tensor, b: Tensor, scores: Tensor, patches: Tensor, config: PoseConfig, prior: Tensor | None) -> tuple[Tensor, Tensor]:
    voxel = max(source.voxel, target.voxel)
    points = source.oriented[:, :3]
    n = config.matches
    T = propose_poses(gather(source.oriented, a[:n]), gather(target.oriented, b[:n]), scores[:n], patches[:n], config.hypotheses, voxel)
    T = T[best_distinct(T, verify(T, source, target, 300, 2.0).sum(1) @ W, points, 2 * voxel, config.shortlist)]
    if prior is not None:
        T = torch.cat([T, prior[None]])
    T = refine(T, near_overlap(T, source.coarse, target.coarse, 1500, 200), target.coarse, voxel, 5, 4.0)
    T = T[best_distinct(T, verify(T, source, target, 800, 1.3).sum(1) @ W, points, 2 * voxel, config.finalists)]
    T = refine(T, near_overlap(T, source.dense, target.dense, 5000, 600), target.dense, voxel, 6, 2.5)
    evidence = verify(T, source, target, 2500, 1.0, True)
    order = best_distinct(T, evidence.sum(1) @ W, points, 3 * voxel, config.finalists)
    return T[order], evidence[order]
