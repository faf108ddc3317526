"""Each loss against a plain float64 version."""

import numpy as np
import pytest
import torch
from networks import exact

from v3reg_ros.model.matching import optimal_transport
from v3reg_ros.training import losses
from v3reg_ros.training.labels import Targets, point_targets


@pytest.fixture
def targets():
    """Rows 0 to 2 have matches, row 3 only a doubtful one, and the rest none."""
    torch.manual_seed(0)
    source, target = torch.zeros(6, 3), torch.zeros(7, 3)
    source[:, 0], target[:, 0] = torch.tensor([0, 3, 6, 10.3, 20, 30]), torch.tensor([0.2, -0.6, 3, 6.9, 9, 14, 16])
    return point_targets(source[None], target[None])


def test_points_match_within_a_voxel_and_are_doubtful_just_beyond(targets):
    assert targets.weights[0].nonzero().tolist() == [[0, 0], [0, 1], [1, 2], [2, 3]]
    assert targets.weights[0, 1, 2] > targets.weights[0, 0, 0] > targets.weights[0, 0, 1] > targets.weights[0, 2, 3]
    assert (~targets.wrong[0]).nonzero().tolist() == [[0, 0], [0, 1], [1, 2], [2, 3], [3, 4]]


def test_circle_loss_follows_equation_15(targets):
    cosines, gamma = torch.rand(6, 7) * 2 - 1, 24
    rows = []
    for d, weights, wrong in zip(
        np.sqrt(2 - 2 * exact(cosines)), exact(targets.weights[0]), targets.wrong[0], strict=True
    ):
        pull = sum(
            np.exp(gamma * np.sqrt(w) * max(x - 0.1, 0) * (x - 0.1)) for x, w in zip(d, weights, strict=True) if w
        )
        push = sum(np.exp(gamma * max(1.4 - x, 0) * (1.4 - x)) for x in d[wrong.numpy()])
        rows += [np.log1p(pull * push) / gamma] if pull else []
    assert losses.circle_loss(cosines[None], targets, gamma).item() == pytest.approx(np.mean(rows), rel=1e-4)


def test_bce_follows_equation_16(targets):
    assignment = optimal_transport(torch.randn(1, 6, 7), 5)
    w, true = exact(assignment.matched), exact(targets.weights) > 0
    expected = -(np.log(w[true]).sum() + np.log(1 - w[targets.wrong.numpy()]).sum()) / true.sum()
    assert losses.bce_loss(assignment, targets).item() == pytest.approx(expected, rel=1e-4)


def test_the_likelihood_covers_true_matches_and_the_dustbins(targets):
    assignment = optimal_transport(torch.randn(1, 6, 7), 50)
    cost, rows, columns = (-np.log(exact(mass)) for mass in vars(assignment).values())
    matched = np.average(cost, weights=exact(targets.weights) ** 2)
    expected = matched + (rows[0, [4, 5]].mean() + columns[0, [5, 6]].mean()) / 2
    assert losses.assignment_loss(assignment, targets).item() == pytest.approx(expected, rel=1e-4)


def test_contrast_is_the_log_mass_on_true_matches_or_else_on_the_dustbin(targets):
    scores = 3 * torch.randn(1, 6, 7)
    odds = np.exp(exact(scores[0]))
    true, total = (odds * exact(targets.weights[0])).sum(1), odds.sum(1) + 1
    expected = -np.log(true[:3] / total[:3]).mean() + np.log(total[4:]).mean()
    assert losses.contrast_loss(scores, targets).item() == pytest.approx(expected, rel=1e-4)


def test_balance_is_the_divergence_of_mean_use_from_uniform():
    routing = (2 * torch.randn(20, 3, 4)).softmax(-1)
    use = exact(routing).mean(0)
    assert losses.balance_loss(routing).item() == pytest.approx((use * np.log(use / 0.25)).sum(1).mean(), abs=1e-6)
    assert losses.balance_loss(torch.eye(4)[:, None]).item() == pytest.approx(0, abs=1e-6)


def test_a_pair_with_no_match_has_a_finite_gradient():
    scores = torch.rand(1, 4, 5, requires_grad=True)
    none, assignment = (
        Targets(torch.zeros(1, 4, 5), torch.ones(1, 4, 5, dtype=torch.bool)),
        optimal_transport(scores, 3),
    )
    total = losses.assignment_loss(assignment, none) + losses.bce_loss(assignment, none)
    (total + losses.circle_loss(scores, none, 24) + losses.contrast_loss(scores, none)).backward()
    assert scores.grad.isfinite().all()
