"""From groups of views to their losses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from v3reg_ros.geometry.se3 import apply, invert
from v3reg_ros.model.backbone import Backbone
from v3reg_ros.model.layers import gather
from v3reg_ros.model.matching import Keys, best_pairs
from v3reg_ros.model.network import Features, V3Reg
from v3reg_ros.model.transformer import Layout, Positions
from v3reg_ros.runtime.device import mapped
from v3reg_ros.training import losses
from v3reg_ros.training.config import LossConfig
from v3reg_ros.training.labels import Labels, Targets, point_targets
from v3reg_ros.training.sampling import Group
from v3reg_ros.training.stacking import Stack, on_device
from v3reg_ros.training.views import PreparedView

_TRUE_PATCH_PAIRS = 24
# The network's own best pairs, which are mostly wrong, teach the fine level to refuse them.
_PROPOSED_PATCH_PAIRS = 24
_PROPOSALS = 128
_SHARED_ANCHORS, _OTHER_ANCHORS = 128, 48
_HIDDEN = -1e4

Terms = Iterator[tuple[str, Tensor]]


class Objective(nn.Module):
    """The network with its losses, as the one module that distributed training wraps.

    frozen: the backbone does not learn, and holds the adapter's updates already.
    """

    def __init__(self, network: V3Reg, backbone: Backbone, config: LossConfig, frozen: bool = False) -> None:
        super().__init__()
        self.network, self.backbone, self.config, self.frozen = network, backbone, config, frozen

    def stack(self, views: Sequence[PreparedView]) -> Stack:
        with torch.autocast(views[0].T_world_points.device.type, enabled=False):
            return Stack.of(views, (self.backbone.patch / self.network.config.vision.split) ** 2)

    def tokens(self, images: Sequence[Tensor], tune_backbone: bool = False) -> list[Tensor]:
        """Those of each image, in one pass for each size."""
        weights = {name: it if tune_backbone else it.detach() for name, it in self.backbone.named_parameters()}
        weights |= self.network.adapter(weights) if self.network.adapter and not self.frozen else {}
        sizes, found = defaultdict(list), dict[int, Tensor]()
        for index, image in enumerate(images):
            sizes[image.shape].append(index)
        for indices in sizes.values():
            batch = torch.stack([images[index] for index in indices])
            grids = self.backbone(batch) if self.frozen else torch.func.functional_call(self.backbone, weights, batch)
            found.update(zip(indices, grids.unbind(), strict=True))
        return [found[index] for index in range(len(images))]

    def embed(self, stack: Stack, positions: Positions | None = None, tune_backbone: bool = False) -> Features:
        prepared = self.network.prepare(stack.pyramid, stack.lifting, positions)
        return self.network.embed(prepared, self.tokens(stack.images, tune_backbone), stack.semantics)

    def forward(self, groups: Sequence[Group], tune_backbone: bool = False) -> dict[str, Tensor]:
        """Each term's mean over a group's pairs and then over the groups, and their weighted sum as "total"."""
        stack = self.stack([view for group in groups for view in group.views])
        device, starts = stack.voxels.device, np.cumsum([0, *(len(group.views) for group in groups)])
        pairs = np.concatenate([start + np.array(group.pairs) for start, group in zip(starts, groups, strict=False)])
        sides = on_device(pairs, device).unbind(1)
        shares = on_device([1 / len(it.pairs) / len(groups) for it in groups for _ in it.pairs], device).float()
        phases = np.concatenate([np.random.default_rng(group.seed).random(len(group.pairs)) for group in groups])
        features = self.embed(stack, self._positions(stack), tune_backbone)
        frames = _side(features, stack, sides[0]), _side(features, stack, sides[1])
        coarse, fine = self.network.attend(*frames)
        terms: dict[str, list[Tensor]] = defaultdict(list)
        with torch.autocast(device.type, enabled=False):
            T = (invert(stack.T_world_points[sides[1]]) @ stack.T_world_points[sides[0]]).float()
            voxel = stack.voxels[sides[0]].maximum(stack.voxels[sides[1]])[:, None, None]
            points = [apply(T, frames[0].points) / voxel, frames[1].points / voxel]
            labels = Labels.build(points, [_mass(keys) for keys in fine], [frame.patches for frame in frames])
            for name, values in self._terms(frames, coarse, fine, labels, on_device(phases, device)):
                terms[name].append(values @ shares)
        if features.routing is not None:
            terms["balance"].append(losses.balance_loss(features.routing))
        means = {name: torch.stack(values).mean() for name, values in terms.items()}
        total = torch.stack([getattr(self.config, name) * value for name, value in means.items()]).sum()
        return {"total": total} | {name: value.detach() for name, value in means.items()}

    def _positions(self, stack: Stack) -> Positions:
        layout = mapped(Layout.of(stack.pyramid, stack.lifting, 1), lambda it: gather(it, stack.superpoints.indices))
        spacing = self.network.config.kpconv.spacing * stack.voxels[:, None, None]
        positions = self.network.transformer.positions(replace(layout, points=layout.points / spacing))
        return replace(positions, padding=_HIDDEN * (1 - stack.superpoints.mass[:, None, None]))

    def _terms(
        self,
        frames: tuple[Features, Features],
        coarse: tuple[Keys, Keys],
        fine: tuple[Keys, Keys],
        labels: Labels,
        phases: Tensor,
    ) -> Terms:
        """Each term (B,) of each pair. phases: (B,) from 0 to 1, which choose its samples."""
        config, matcher, masses = self.config, self.network.matcher, [_mass(keys) for keys in coarse]
        assignment, patch_targets = matcher.coarse(*coarse), labels.of_patches(masses)
        if config.coarse_nll:
            yield "coarse_nll", losses.assignment_loss(assignment, patch_targets)
        if config.coarse_circle:
            cosines = coarse[0].directions @ coarse[1].directions.mT
            weights, wrong = (
                patch_targets.weights,
                patch_targets.wrong & (masses[0][..., None] * masses[1][:, None] > 0),
            )
            yield "coarse_circle", losses.circle_loss(cosines, Targets(weights, wrong), config.circle_scale)
            yield "coarse_circle", losses.circle_loss(cosines.mT, Targets(weights.mT, wrong.mT), config.circle_scale)
        if config.first_pose and self.network.shape_matcher:
            geometric = self.network.shape_matcher(frames[0].shape, frames[1].shape)
            yield "first_pose", losses.assignment_loss(geometric, patch_targets)
        if config.fine_nll or config.bce:
            first, second = _patch_pairs(assignment.matched.detach(), patch_targets, phases)
            a, b = gather(frames[0].patches, first, True), gather(frames[1].patches, second, True)
            within = matcher.fine(fine[0].take(a), fine[1].take(b))
            targets = point_targets(gather(labels.points[0], a, True), gather(labels.points[1], b, True))
            if config.fine_nll:
                yield "fine_nll", losses.assignment_loss(within, targets)
            if config.bce:
                yield "bce", losses.bce_loss(assignment, patch_targets) + losses.bce_loss(within, targets)
        if config.contrast or config.fine_circle:
            yield from self._point_terms(fine, labels, phases)

    def _point_terms(self, fine: tuple[Keys, Keys], labels: Labels, phases: Tensor) -> Terms:
        """Some of each view's points, shared ones above all, against all points of the other."""
        for own, other in ((0, 1), (1, 0)):
            mass, others = _mass(fine[own]), _mass(fine[other])
            order = _shuffled(torch.arange(mass.shape[1], device=mass.device), phases) + 2 * mass
            chosen = ((order + labels.shared[own], _SHARED_ANCHORS), (order + ~labels.shared[own], _OTHER_ANCHORS))
            anchors = torch.cat([ranks.topk(min(count, mass.shape[1])).indices for ranks, count in chosen], 1)
            keys = fine[own].take(anchors)
            targets = point_targets(gather(labels.points[own], anchors, True), labels.points[other])
            if self.config.contrast:
                candidates = replace(fine[other], odds=fine[other].odds + _HIDDEN * (1 - others))
                yield "contrast", losses.contrast_loss(self.network.matcher.fine.scores(keys, candidates), targets)
            if self.config.fine_circle:
                cosines = keys.directions @ fine[other].directions.mT
                targets = replace(targets, wrong=targets.wrong & (others[:, None] > 0))
                yield "fine_circle", losses.circle_loss(cosines, targets, self.config.circle_scale)


def _side(features: Features, stack: Stack, views: Tensor) -> Features:
    """A batch of some of a stack's views (B,)."""
    points, superpoints = stack.points.pick(views), stack.superpoints.pick(views)
    of_points = mapped(
        (features.points, features.above, features.shares, features.fine), lambda it: gather(it, points.indices)
    )
    patches, centres, shape, routing, coarse = mapped(
        (features.patches, features.superpoints, features.shape, features.routing, features.coarse),
        lambda it: gather(it, superpoints.indices),
    )
    return replace(
        features,
        points=of_points[0],
        patches=patches - points.indices[:, :1, None],
        superpoints=centres,
        above=of_points[1] - superpoints.indices[:, :1, None],
        shares=of_points[2],
        voxel=stack.voxels[views, None, None],
        shape=shape and replace(shape, mass=superpoints.mass),
        positions=mapped(features.positions, lambda it: gather(it, views)),
        routing=routing,
        coarse=coarse,
        fine=of_points[3],
        masses=(superpoints.mass, points.mass),
    )


def _mass(keys: Keys) -> Tensor:
    assert keys.mass is not None
    return keys.mass


def _shuffled(numbers: Tensor, phases: Tensor) -> Tensor:
    """(B, n) from 0 to 1: an order of some numbers (n,) that depends on each pair alone, and not on its batch."""
    return ((numbers + 1) * (phases[:, None] + 0.618034) * (numbers % 97 + 1)).frac().float()


def _patch_pairs(scores: Tensor, targets: Targets, phases: Tensor) -> tuple[Tensor, Tensor]:
    """(B, K) twice: true pairs of patches, or where those run out any others; and some of the network's best."""
    rows, columns = (torch.arange(count, device=scores.device) for count in scores.shape[1:])
    order = _shuffled((rows[:, None] * 4099 + columns).flatten(), phases).view_as(scores)
    true = best_pairs(order + (targets.weights > 0) + (scores > 0), _TRUE_PATCH_PAIRS)
    proposed, every = best_pairs(scores, _PROPOSALS), _PROPOSALS // _PROPOSED_PATCH_PAIRS
    first, second = (torch.cat([true[side], proposed[side][:, ::every]], 1) for side in (0, 1))
    return first, second
