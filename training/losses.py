"""The losses of V3Reg (eq. 15 and 16) and SAGE (its appendix B), and a contrastive one.

All but the last give one value for each pair (B,) of a batch.
"""

import torch
from torch import Tensor, nn

from v3reg_ros.model.matching import Assignment
from v3reg_ros.training.labels import Targets

POSITIVE_MARGIN, NEGATIVE_MARGIN = 0.1, 1.4
_TINY = 1e-20
_EXCLUDED = -1e4


def circle_loss(cosines: Tensor, targets: Targets, scale: float) -> Tensor:
    """Eq. 15 over the rows of cosines (B, M, N) that have both kinds of sample, divided by `scale`.

    As in the overlap-aware loss, each positive counts by the root of its weight.
    """
    distances = (2 - 2 * cosines).clamp_min(1e-8).sqrt()
    positive = targets.weights > 0
    beyond, within = distances - POSITIVE_MARGIN, NEGATIVE_MARGIN - distances
    pulls = (scale * targets.weights.sqrt() * beyond.detach().relu() * beyond).masked_fill(~positive, _EXCLUDED)
    pushes = (scale * within.detach().relu() * within).masked_fill(~targets.wrong, _EXCLUDED)
    rows = nn.functional.softplus(pulls.logsumexp(-1) + pushes.logsumexp(-1)) / scale
    return _mean(rows, positive.any(-1) & targets.wrong.any(-1))


def bce_loss(assignment: Assignment, targets: Targets) -> Tensor:
    """Eq. 16 for each true match. Doubtful pairs are left out."""
    confidence, positive = assignment.matched.clamp(_TINY, 1 - 1e-6), targets.weights > 0
    costs = -(positive * confidence.log() + targets.wrong * (-confidence).log1p())
    return costs.flatten(1).sum(1) / positive.flatten(1).sum(1).clamp_min(1)


def assignment_loss(assignment: Assignment, targets: Targets) -> Tensor:
    """The negative log-likelihood of the true matches, plus that of the dustbin for points with none."""
    matched, rows, columns = (-mass.clamp(_TINY, 1).log() for mass in vars(assignment).values())
    # What only fills up a batch has no mass to send there.
    unmatched = _mean(rows, targets.wrong.all(-1) & (assignment.rows > 0))
    unmatched += _mean(columns, targets.wrong.all(-2) & (assignment.columns > 0))
    return _mean(matched, targets.weights.square()) + unmatched / 2


def contrast_loss(scores: Tensor, targets: Targets) -> Tensor:
    """The negative log of a softmax's mass on each row's true matches. scores: (B, M, N).

    The softmax includes a dustbin that scores 0, which is the true match of the rows that surely have none.
    """
    largest = scores.detach().amax(-1).clamp_min(0)
    # Without the floor, the far tail underflows to subnormal numbers, which a CPU is very slow on.
    odds = (scores - largest[..., None]).clamp_min(-40).exp()
    total = (odds.sum(-1) + (-largest).exp()).log()
    matched = _mean(total - (odds * targets.weights).sum(-1).clamp_min(_TINY).log(), targets.weights.any(-1))
    return matched + _mean(total + largest, targets.wrong.all(-1))


def balance_loss(routing: Tensor) -> Tensor:
    """The KL divergence of the experts' mean use from uniform. routing: (S, blocks, experts)."""
    use = routing.float().mean(0)
    return torch.xlogy(use, use * use.shape[-1]).sum(-1).mean()


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights.to(values).flatten(1)
    return (values.flatten(1) * weights).sum(1) / weights.sum(1).clamp_min(1e-6)
