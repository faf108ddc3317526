import numpy as np
import pytest
import torch
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from v3reg_ros.geometry import se3
from v3reg_ros.geometry.se3 import adjoint, as_rigid, invert, rotation_angle, transform_points

pytestmark = pytest.mark.parametrize("seed", range(5))


def random_pose(random, reach=3.0):
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_rotvec(random.normal(size=3)).as_matrix(), random.uniform(-reach, reach, 3)
    return T


def test_the_inverse_undoes_a_pose_as_an_array_or_a_tensor(seed):
    random = np.random.default_rng(seed)
    T, points = random_pose(random), random.normal(size=(20, 3))
    np.testing.assert_allclose(transform_points(invert(T), transform_points(T, points)), points, atol=1e-12)
    np.testing.assert_allclose(invert(torch.tensor(T)), np.linalg.inv(T), atol=1e-12)
    assert rotation_angle(T) == pytest.approx(Rotation.from_matrix(T[:3, :3]).magnitude())


def test_the_adjoint_moves_a_twist_between_frames(seed):
    def exp(twist):
        algebra = np.zeros((4, 4))
        algebra[:3, :3], algebra[:3, 3] = se3.skew(twist[3:]), twist[:3]
        return expm(algebra)

    random = np.random.default_rng(seed)
    T, twist = random_pose(random), random.normal(size=6)
    np.testing.assert_allclose(exp(adjoint(T) @ twist), T @ exp(twist) @ invert(T), atol=1e-10)


def test_weighted_procrustes_agrees_with_kabsch_in_float64(seed):
    random = np.random.default_rng(seed)
    source, weights = random.normal(size=(40, 3)) + 60, random.uniform(size=40)
    target = transform_points(random_pose(random), source) + random.normal(0, 0.05, (40, 3))
    a, b = np.average(source, 0, weights), np.average(target, 0, weights)
    R = Rotation.align_vectors(target - b, source - a, weights)[0].as_matrix()
    tensors = (torch.tensor(it, dtype=torch.float32) for it in (source, target, weights))
    for T in (se3.procrustes(source, target, weights), se3.procrustes(*tensors, torch.linalg).numpy()):
        np.testing.assert_allclose(transform_points(T, source), (source - a) @ R.T + b, atol=2e-4)


def test_procrustes_never_mirrors(seed):
    source = torch.randn(8, 10, 3, generator=torch.Generator().manual_seed(seed))
    T = se3.procrustes(source, source * torch.tensor([1, 1, -1]), torch.ones(8, 10), torch.linalg)
    np.testing.assert_allclose(torch.linalg.det(T), 1, atol=1e-5)


def test_the_extent_gives_the_rms_distance_between_the_points_that_two_poses_move(seed):
    random = np.random.default_rng(seed)
    gap, points = random_pose(random) - random_pose(random), random.normal(2, 1, (50, 3))
    expected = np.sqrt(np.square(transform_points(gap, points)).sum(1).mean())
    assert np.linalg.norm(gap @ se3.extent_of(points)) == pytest.approx(expected)


def test_a_printed_pose_is_made_exact_and_a_distorted_one_refused(seed):
    T = random_pose(np.random.default_rng(seed))
    exact = as_rigid(T[:3].round(3), "it")
    np.testing.assert_allclose(exact @ invert(exact), np.eye(4), atol=1e-12)
    for bad, cause in (
        (T.T, "transposed"),
        (T * [2, 2, 2, 1], "scales"),
        (T * [-1, 1, 1, 1], "mirrors"),
        (T * np.nan, "NaN"),
    ):
        with pytest.raises(ValueError, match=cause):
            as_rigid(bad, "it")
