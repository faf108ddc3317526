"""Small marks on flat surfaces, such as handles, print and scuffs, compared at the images' own resolution.

They tell a thing from another of its kind, and one side of a box from the other. Straight edges do not count, since
they agree wherever the shapes do. This costs too much for every candidate, so the best pose alone gets it.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import apply
from v3reg_ros.geometry.channels import cross, dot
from v3reg_ros.geometry.padding import constant
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Surfels
from v3reg_ros.pose.shading import Picture

_PATCHES = 40
# A patch has `_SIDE` samples a side, `_STEP` voxels apart, and is looked for `_SEARCH` steps each way.
_SIDE, _SEARCH, _STEP = 12, 3, 0.125
_CLEARANCE = 1.0  # voxels
_CORNERS = ((1, 1), (1, -1), (-1, -1), (-1, 1))
_FLAT = 0.9  # cosine
# Slopes of log brightness over one step: this faint is noise, and from this strong a mark must show in both images.
_FAINT, _STRONG = 0.002, 0.03
# The share of an edge's energy that sampling spills along it.
_SPILL = 0.05
# Correlations: the best of all shifts reaches the first by chance, and a mark counts in full this far above it.
_CHANCE, _CLEAR = 0.3, 0.2


def compare_marks(T: Tensor, pair: Pair, shared: Surfels) -> tuple[Tensor, Tensor, Tensor]:
    """How many patches hold the same mark in both images, how many differ, and how many hold a strong one.

    T: (4, 4). shared: (channels, n) source surfels in its overlap.
    """
    if not (pair.source.pictures and pair.target.pictures):
        return T.new_zeros(()), T.new_zeros(()), T.new_zeros(())
    centres, axes, usable = _busiest_flat_places(T, pair, shared)
    step = _STEP * pair.voxel * axes
    a = _slopes(pair.source.pictures, centres, step, _SIDE)
    b = _slopes(pair.target.pictures, apply(T, centres), step @ T[:3, :3].T, _SIDE + 2 * _SEARCH)
    a = (a - a.mean((2, 3), keepdim=True)).flatten(2)
    directions = _weak_and_strong(a @ a.mT)
    a, b = directions @ a, (directions @ b.flatten(2)).view_as(b)
    energies = a.square().mean(-1)
    # (patches, the weak and the strong direction, shifts)
    kernels = a.reshape(-1, 1, _SIDE, _SIDE) / _SIDE**2
    products = torch.conv2d(b.flatten(0, 1), kernels, groups=len(kernels)).view(len(b), 2, -1)
    window = torch.ones_like(b[0, 0]).triu_().tril_(_SIDE - 1)[: 2 * _SEARCH + 1] / _SIDE
    mean, square = (window @ torch.stack([b, b.square()]) @ window.T).flatten(3)
    ours, theirs = energies[..., None], square - mean.square()
    floor = _FAINT**2 + _SPILL * ours[:, 1:]
    both_ways = (products / ((ours + floor) * (theirs + floor)).sqrt()).amin(1).amax(1)
    at_all = (products.sum(1) / ((ours + floor).sum(1) * (theirs + floor).sum(1)).sqrt()).amax(1)
    energy = (ours + theirs).sum(1).mean(1)
    strong = usable * energy / (energy + _STRONG**2)
    same, other = (both_ways - _CHANCE) / _CLEAR, (_CHANCE + _CLEAR - at_all) / _CLEAR
    return (usable * same.clamp(0, 1)).sum(), strong @ other.clamp(0, 1), strong.sum()


def _weak_and_strong(moments: Tensor) -> Tensor:
    """The eigenvectors of symmetric matrices (K, 2, 2), as rows, the lesser first."""
    angle = torch.atan2(2 * moments[:, 0, 1], moments[:, 0, 0] - moments[:, 1, 1]) / 2
    return (angle[:, None, None] + constant(((torch.pi / 2, 0), (0, -torch.pi / 2)), angle)).cos()


def _busiest_flat_places(T: Tensor, pair: Pair, shared: Surfels) -> tuple[Tensor, Tensor, Tensor]:
    """Centres (K, 3) and tangent axes (K, 2, 3) in the source's frame, and whether each (K,) is flat and seen whole."""
    target, normal = pair.target, shared.normal
    along = cross(normal, shared.gradient + 1e-6)
    along = along * dot(along, along).clamp_min(1e-20).rsqrt()
    centres, axes = shared.position.T, torch.stack([along, cross(normal, along)]).permute(2, 0, 1)
    corners = centres[:, None] + constant(_CORNERS, T) * (_CLEARANCE * pair.voxel) @ axes
    moved = apply(T, corners)
    around = target.coarse.take(target.coarse.lookup(moved.movedim(-1, 0)))
    found = target.dense.take(target.dense.lookup(apply(T, centres).T))
    usable = dot(around.normal, found.normal[..., None]).amin(1) > _FLAT
    for pictures, points in ((pair.source.pictures, corners), (target.pictures, moved)):
        usable &= torch.stack([picture.shows(points, pair.voxel / 2).all(1) for picture in pictures]).any(0)
    busy = [it.detail.square() + dot(it.gradient, it.gradient) * target.dense.spacing**2 for it in (shared, found)]
    busiest, best = ((busy[0] + busy[1]) * usable * shared.seen * found.seen).topk(min(_PATCHES, len(centres)))
    return centres[best], axes[best], busiest > 0


def _slopes(pictures: Sequence[Picture], centres: Tensor, step: Tensor, side: int) -> Tensor:
    """(K, 2, side, side) of patches about centres (K, 3) with steps (K, 2, 3), each from its best picture."""
    offsets = torch.arange(side + 1, device=centres.device) - side / 2
    points = centres[:, None] + torch.cartesian_prod(offsets, offsets) @ step
    best = torch.stack([picture.projector.project(centres)[2] for picture in pictures]).argmax(0)
    patches = torch.stack([picture.brightness(points) for picture in pictures]).take_along_dim(best[None, :, None], 0)
    patches = patches.view(-1, side + 1, side + 1)
    return torch.stack([patches.diff(dim=1)[:, :, 1:], patches.diff(dim=2)[:, 1:]], dim=1)
