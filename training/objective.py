"""From a group of views to its losses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from v3reg_ros.model.backbone import Backbone
from v3reg_ros.model.layers import gather
from v3reg_ros.model.matching import Keys, best_pairs
from v3reg_ros.model.network import Features, V3Reg
from v3reg_ros.training import losses
from v3reg_ros.training.clips import relative_pose
from v3reg_ros.training.config import LossConfig
from v3reg_ros.training.labels import Labels, Targets, point_targets
from v3reg_ros.training.sampling import Group
from v3reg_ros.training.views import PreparedView

_TRUE_PATCH_PAIRS = 24
# The network's own best pairs, which are mostly wrong, teach the fine level to refuse them.
_PROPOSED_PATCH_PAIRS = 24
_PROPOSALS = 128
_ANCHORS = 64

Terms = Iterator[tuple[str, Tensor]]


class Objective(nn.Module):
    """The network with its losses, as the one module that distributed training wraps."""

    def __init__(self, network: V3Reg, backbone: Backbone, config: LossConfig) -> None:
        super().__init__()
        self.network, self.backbone, self.config = network, backbone, config

    def embed(self, view: PreparedView, tune_backbone: bool = False) -> tuple[PreparedView, Features]:
        """The view on the network's device, and its features."""
        with torch.set_grad_enabled(tune_backbone):
            view = view.to(self.network.kpconv.typical.device).with_tokens(self.backbone)
        return view, self.network.embed(self.network.prepare(view.pyramid, view.lifting), view.tokens, view.semantics)

    def forward(self, group: Group, tune_backbone: bool = False) -> dict[str, Tensor]:
        """Each term's mean over the group's pairs, and their weighted sum as "total"."""
        rng = np.random.default_rng(group.seed)
        views, features = zip(*(self.embed(view, tune_backbone) for view in group.views), strict=True)
        terms: dict[str, list[Tensor]] = defaultdict(list)
        for i, j in group.pairs:
            fused, fine = self.network.fuse(features[i], features[j])
            coarse = self.network.attend(features[i], features[j], fused)
            with torch.autocast(features[i].points.device.type, enabled=False):
                labels = Labels.build(views[i].pyramid, views[j].pyramid, relative_pose(views[i], views[j]))
                for name, value in self._terms((features[i], features[j]), coarse, fine, labels, rng):
                    terms[name].append(value)
        routings = [frame.routing for frame in features if frame.routing is not None]
        if routings:
            terms["balance"].append(losses.balance_loss(torch.cat(routings)))
        means = {name: torch.stack(values).mean() for name, values in terms.items()}
        total = torch.stack([getattr(self.config, name) * value for name, value in means.items()]).sum()
        return {"total": total} | {name: value.detach() for name, value in means.items()}

    def _terms(
        self,
        frames: tuple[Features, Features],
        coarse: tuple[Keys, Keys],
        fine: tuple[Keys, Keys],
        labels: Labels,
        rng: Generator,
    ) -> Terms:
        config, matcher, patch_targets = self.config, self.network.matcher, labels.of_patches()
        assignment = matcher.coarse(*coarse)
        if config.coarse_nll:
            yield "coarse_nll", losses.assignment_loss(assignment, patch_targets)
        if config.coarse_circle:
            cosines = coarse[0].directions @ coarse[1].directions.T
            yield "coarse_circle", losses.circle_loss(cosines, patch_targets, config.circle_scale)
            flipped = Targets(patch_targets.weights.T, patch_targets.wrong.T)
            yield "coarse_circle", losses.circle_loss(cosines.T, flipped, config.circle_scale)
        if config.first_pose and self.network.shape_matcher:
            geometric = self.network.shape_matcher(frames[0].shape, frames[1].shape)
            yield "first_pose", losses.assignment_loss(geometric, patch_targets)
        if config.fine_nll or config.bce:
            first, second = _patch_pairs(assignment.matched.detach(), patch_targets, rng)
            a, b = gather(frames[0].patches, first), gather(frames[1].patches, second)
            within = matcher.fine(fine[0].take(a), fine[1].take(b))
            targets = point_targets(gather(labels.points[0], a), gather(labels.points[1], b))
            if config.fine_nll:
                yield "fine_nll", losses.assignment_loss(within, targets)
            if config.bce:
                yield "bce", losses.bce_loss(assignment, patch_targets) + losses.bce_loss(within, targets)
        if config.contrast or config.fine_circle:
            yield from self._point_terms(fine, labels, rng)

    def _point_terms(self, fine: tuple[Keys, Keys], labels: Labels, rng: Generator) -> Terms:
        """Some of each view's shared points against all points of the other."""
        for own, other in ((0, 1), (1, 0)):
            anchors = _some(labels.shared[own], _ANCHORS, rng)
            keys, targets = fine[own].take(anchors), point_targets(labels.points[own][anchors], labels.points[other])
            if self.config.contrast:
                yield "contrast", losses.contrast_loss(self.network.matcher.fine.scores(keys, fine[other]), targets)
            if self.config.fine_circle:
                cosines = keys.directions @ fine[other].directions.T
                yield "fine_circle", losses.circle_loss(cosines, targets, self.config.circle_scale)


def _patch_pairs(scores: Tensor, targets: Targets, rng: Generator) -> tuple[Tensor, Tensor]:
    true = _some(targets.weights.nonzero(), _TRUE_PATCH_PAIRS, rng)
    proposed = _some(torch.stack(best_pairs(scores, _PROPOSALS)[:2], dim=1), _PROPOSED_PATCH_PAIRS, rng)
    first, second = torch.cat([true, proposed]).unbind(1)
    return first, second


def _some(rows: Tensor, count: int, rng: Generator) -> Tensor:
    return rows[torch.from_numpy(rng.permutation(len(rows))[:count]).to(rows.device)]
