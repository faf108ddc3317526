"""Gauss-Newton on distance to the surface and on brightness together, for many poses at once."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.se3 import compose, rotation
from v3reg_ros.pose.scene import Contact, Layer, Surfels, dot, move

P = dict(photo=1.0, ps=0.08, damp=0.3, facing=0.6, reach=2.0, geo=0.25, mw=0.0, start=3.0, rn=0.0)


@dataclass(frozen=True)
class Equations:
    """Normal equations in a twist about each pose's `centre` (H, 3), in the target's axes."""

    hessian: Tensor
    gradient: Tensor
    centre: Tensor


def near_overlap(T: Tensor, source: Layer, target: Layer, candidates: int, count: int) -> Surfels:
    """For each pose, `count` source surfels spread over where it meets the target: (12, H, count)."""
    pool = source.sample(candidates)
    position = move(T, source.surfels[:3, pool])
    offset = position - target.surfels[:3].index_select(1, target.field.lookup(position).flatten()).view_as(position)
    near = dot(offset, offset).lt_((3 * target.spacing) ** 2).add_(1e-3).cumsum(1)
    count = min(count, len(pool))
    wanted = (torch.arange(count, device=T.device) + 0.5) / count * near[:, -1:]
    return source.take(pool[torch.searchsorted(near, wanted).clamp_max(len(pool) - 1)])


def linearise(T: Tensor, source: Surfels, target: Layer, voxel: float, slack: float, anchors=None) -> Equations:
    contact = Contact.find(T, source, target)
    other = contact.target
    usable = contact.reach.lt(P["reach"]) * (contact.facing > P["facing"]).float()
    normal = contact.normal + other.normal
    normal = normal * dot(normal, normal).clamp_min(1e-6).rsqrt()
    sigma = P["geo"] * voxel
    gap = dot(normal, contact.offset) / sigma
    gap_weight = usable / (1 + (gap / slack).square()).square()

    shade = (other.detail + dot(other.gradient, contact.offset) - source.detail) / P["ps"]
    slope = (other.gradient + _turn(T, source.gradient)) / 2
    shade = (other.detail + dot(slope, contact.offset) - source.detail) / P["ps"]
    shade_weight = P["photo"] * gap_weight.sqrt() * other.seen * source.seen / (1 + (shade / slack).square()).square()

    centre = (contact.position * usable).sum(-1) / usable.sum(-1).clamp_min(1)
    lever = contact.position - centre[..., None]
    direction = torch.cat([normal / sigma, slope / P["ps"]], dim=-1)
    lever = torch.cat([lever, lever], dim=-1)
    rows = torch.cat([direction, _cross(lever, direction), torch.cat([gap, shade], dim=-1)[None]])
    rows = rows.mul_(torch.cat([gap_weight, shade_weight], dim=-1).sqrt_()).transpose(0, 1)
    system = rows @ rows.mT
    if anchors is not None and P["mw"]:
        a, b = anchors
        pos = move(T, a)
        e = pos - b[:, None]
        w = P["mw"] / (1 + dot(e, e) / (1.5 * voxel) ** 2).square() ** 1.5
        lv = pos - centre[..., None]
        for k in range(3):
            d = torch.zeros_like(pos); d[k] = 1 / voxel
            r = torch.cat([d, _cross(lv, d), e[k][None] / voxel]).mul_(w.sqrt()).transpose(0, 1)
            system = system + r @ r.mT
    return Equations(system[:, :6, :6], system[:, :6, 6], centre.T)


from v3reg_ros.pose.scene import turn as _turn


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack([(a[i] * b[j]).addcmul_(a[j], b[i], value=-1) for i, j in ((1, 2), (2, 0), (0, 1))])


def refine(T: Tensor, source: Surfels, target: Layer, voxel: float, steps: int, start: float, anchors=None) -> Tensor:
    damping = P["damp"] * T.new_tensor([voxel**-2] * 3 + [25.0] * 3).diag()
    for step in range(steps):
        slack = start + (1.5 - start) * step / max(1, steps - 1)
        equations = linearise(T, source, target, voxel, slack, anchors)
        twist = -torch.linalg.solve_ex(equations.hessian + damping, equations.gradient).result
        R = rotation(twist[:, 3:])
        T = compose(R, twist[:, :3] + equations.centre - (R @ equations.centre[..., None])[..., 0]) @ T
    return T
