import numpy as np
import pytest
from recordings import information, random_rigid, rigid

from v3reg_ros.evaluation.metrics import KITTI_RULE, OFFICIAL_RULE, RMSE_RULE, V3REG_RULE, pose_error
from v3reg_ros.evaluation.rates import Rate

POINTS = np.random.default_rng(0).uniform((-1, -1, 1), (1, 1, 3), (200, 3))
INFORMATION = information(POINTS)
RULES = (RMSE_RULE, OFFICIAL_RULE, V3REG_RULE, KITTI_RULE)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("rule", "degrees", "metres"),
    [
        (RMSE_RULE, 0, 0.2),
        (OFFICIAL_RULE, 0, 0.2),
        (V3REG_RULE, 0, 0.6),
        (V3REG_RULE, 5, 0),
        (KITTI_RULE, 0, 2),
        (KITTI_RULE, 5, 0),
    ],
)
def test_a_pose_just_inside_each_limit_is_right_and_one_just_past_it_is_not(rule, degrees, metres, seed):
    truth, direction = random_rigid(seed), random_rigid(seed + 100)[:3, 0]
    errors = [
        pose_error(truth @ rigid(share * degrees * direction, share * metres * direction), truth, POINTS, INFORMATION)
        for share in (0, 0.999, 1.001)
    ]
    assert list(map(rule.right, errors)) == [True, True, False]


@pytest.mark.parametrize("seed", range(10))
def test_the_official_error_is_to_first_order_the_rmse_of_the_points_behind_its_matrix(seed):
    random, truth = np.random.default_rng(seed), random_rigid(seed)
    error = pose_error(truth @ rigid(random.normal(0, 0.2, 3), random.normal(0, 0.01, 3)), truth, POINTS, INFORMATION)
    assert error.official_rmse == pytest.approx(error.rmse, rel=0.005)


def test_a_pose_that_is_not_a_number_is_wrong_under_every_rule():
    error = pose_error(np.full((4, 4), np.nan), np.eye(4), POINTS, INFORMATION)
    assert not any(rule.right(error) or rule.doubtful(error) for rule in RULES)


def test_only_an_rmse_from_20_to_30_cm_is_doubtful():
    errors = [pose_error(rigid(translation=(x, 0, 0)), np.eye(4), POINTS) for x in (0.19, 0.21, 0.29, 0.31, 0.7)]
    assert list(map(RMSE_RULE.doubtful, errors)) == [False, True, True, False, False]
    assert not any(map(V3REG_RULE.doubtful, errors))


@pytest.mark.parametrize(
    ("count", "total", "interval"),
    [(0, 5, (0, 0.434482)), (5, 5, (0.565518, 1)), (13, 18, (0.491273, 0.875002)), (1, 1000, (0.000177, 0.005643))],
)
def test_intervals_are_wilsons(count, total, interval):
    assert Rate(count, total).interval == pytest.approx(interval, abs=1e-6)


def test_repeating_a_pair_does_not_narrow_the_interval():
    assert Rate(40, 80, independent=16).interval == Rate(8, 16).interval
    for count in range(16):
        low, high = Rate(count, 15, independent=3).interval
        assert low <= count / 15 <= high
