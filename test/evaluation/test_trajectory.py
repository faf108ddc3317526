import numpy as np
import pytest
from evo.core import metrics, sync
from evo.tools.file_interface import read_tum_trajectory_file

from v3reg_ros.evaluation.trajectory import Errors, Trajectory
from v3reg_ros.geometry.se3 import motion_of


def wander(seed, count=60, noise=0.02):
    """A true path at 100 Hz far from the origin, and a drifting estimate of every tenth pose in another frame."""
    rng = np.random.default_rng(seed)
    truth, estimate = [motion_of(rng.normal(size=6) * [5e5, 5e5, 10, 1, 1, 1])], [motion_of(rng.normal(size=6))]
    for _ in range(count * 10):
        step = motion_of([0.05, 0, 0, 0, 0, 0.01] + 0.02 * rng.normal(size=6))
        truth.append(truth[-1] @ step)
        estimate.append(estimate[-1] @ step @ motion_of(noise / 10 * rng.normal(size=6)))
    stamps = 1.3e9 + np.arange(len(truth)) / 100
    return Trajectory(stamps[::10], np.array(estimate)[::10]), Trajectory(stamps, np.array(truth))


@pytest.mark.parametrize("seed", range(4))
def test_errors_agree_with_evo_on_the_files_that_are_written(seed, tmp_path):
    estimate, truth = wander(seed)
    estimate.write(tmp_path / "estimate.txt"), truth.write(tmp_path / "truth.txt")
    pair = sync.associate_trajectories(
        *(read_tum_trajectory_file(tmp_path / f"{n}.txt") for n in ("truth", "estimate"))
    )
    pair[1].align(pair[0])
    theirs = []
    for metric in (metrics.APE(), metrics.RPE(), metrics.RPE(metrics.PoseRelation.rotation_angle_deg)):
        metric.process_data(pair)
        theirs.append(metric.get_statistic(metrics.StatisticsType.rmse))
    ours = Errors.of(estimate, truth)
    assert ours.ate > 0.01
    np.testing.assert_allclose([ours.ate, ours.rpe, ours.rpe_degrees], theirs, atol=1e-5)


def test_the_truth_in_another_frame_has_no_error():
    errors = Errors.of(*wander(0, noise=0))
    assert max(errors.ate, errors.rpe, errors.rpe_degrees) < 1e-6


def test_a_straight_road_is_aligned_though_its_roll_is_unknown():
    poses = np.array([motion_of(np.array([step, 0, 0, 0, 0, 0.0])) for step in range(10)])
    moved = motion_of(np.arange(6.0)) @ poses
    assert Errors.of(Trajectory(np.arange(10.0), moved), Trajectory(np.arange(10.0), poses)).ate < 1e-9


def test_poses_with_no_truth_near_them_are_left_out():
    estimate, truth = wander(1)
    assert len(Errors.of(estimate, Trajectory(truth.stamps[:101], truth.poses[:101])).truth) == 11
    assert Errors.of(estimate, Trajectory(truth.stamps + 1000, truth.poses)) is None
    assert Errors.of(estimate, Trajectory.of({})) is None
