"""What two frames say for and against each pose."""

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.se3 import inverse
from v3reg_ros.pose.scene import Contact, Scene, dot

NAMES = "share area seen look look2 agree texture violation hidden tight".split()


def one_way(T: Tensor, source: Scene, target: Scene, samples: int, slack: float, dense: bool) -> Tensor:
    voxel = max(source.voxel, target.voxel)
    own, other = (source.dense, target.dense) if dense else (source.coarse, target.coarse)
    picked = own.sample(samples)
    surfels = own.take(picked)
    contact = Contact.find(T, surfels, other)
    gap = dot(contact.offset, contact.target.normal) / (0.6 * voxel * slack)
    touch = (1 - gap.square()).relu_() * (2.0 - contact.reach).clamp_(0, 1) * ((contact.facing - 0.5) * 4).clamp_(0, 1)
    upright = touch * surfels.upright
    seen = upright * surfels.seen * contact.target.seen
    pose, point = (seen > 0).nonzero().unbind(1)
    a, b = picked[point], contact.index[pose, point]
    if dense:
        a, b = source.parent[a], target.parent[b]
    cos = torch.zeros_like(seen).index_put_((pose, point), (gather(source.tokens, a) * gather(target.tokens, b)).sum(1))
    x, y = surfels.detail, contact.target.detail + dot(contact.target.gradient, contact.offset)
    energy = x * x + y * y
    norm = seen / (energy + 0.05**2)
    violation = hidden = torch.zeros_like(seen)
    if target.free_space is not None:
        distance, free = target.free_space.lookup(contact.position)
        margin = (free - distance) / (voxel * slack + 0.03 * distance)
        violation = (margin - 1).clamp_(0, 1) * (margin < 1e6)
        hidden = (-margin - 1).clamp_(0, 1)
    sums = torch.stack([touch, upright, seen, seen * cos, seen * cos.relu().square(), 2 * x * y * norm, energy * norm, violation, hidden, upright * (1 - 4 * gap.square()).relu_()]).sum(-1)
    return sums.T * (len(source.coarse) * (source.voxel / voxel) ** 2 / len(picked))


def verify(T: Tensor, source: Scene, target: Scene, samples: int, slack: float, dense: bool = False) -> Tensor:
    return torch.stack([one_way(T, source, target, samples, slack, dense), one_way(inverse(T), target, source, samples, slack, dense)], 1)
