import numpy as np
import pytest
from scipy.linalg import expm

from v3reg_ros.geometry.se3 import invert, motion_of, move_covariance, transform_points, twist_of
from v3reg_ros.mapping.motion import deskew, from_quaternion, to_quaternion


@pytest.mark.parametrize("size", [0, 1e-9, 1e-3, 0.1, 1.5])
def test_a_twist_is_the_logarithm_of_its_motion(size):
    for twist in np.random.default_rng(0).uniform(-1, 1, (20, 6)) * np.repeat([3, size], 3):
        hat = np.zeros((4, 4))
        hat[:3, :3], hat[:3, 3] = np.cross(np.eye(3), twist[3:]), twist[:3]
        np.testing.assert_allclose(motion_of(twist), expm(hat), atol=1e-9)
        np.testing.assert_allclose(twist_of(expm(hat)), twist, atol=1e-9)
        np.testing.assert_allclose(from_quaternion(to_quaternion(expm(hat))), expm(hat), atol=1e-9)


@pytest.mark.parametrize("numbers", [[0] * 7, [np.nan, 0, 0, 0, 0, 0, 1]])
def test_numbers_that_are_no_pose_are_refused(numbers):
    with pytest.raises(ValueError, match="not a position and a quaternion"):
        from_quaternion(numbers)


def test_a_moved_covariance_is_that_of_the_moved_samples():
    rng = np.random.default_rng(1)
    T, samples = motion_of(rng.normal(size=6)), rng.normal(size=(50, 6)) * [1, 2, 3, 4, 5, 6] * 1e-3
    moved = [twist_of(T @ motion_of(sample) @ invert(T)) for sample in samples]
    np.testing.assert_allclose(move_covariance(T, np.cov(samples.T)), np.cov(np.transpose(moved)), atol=1e-12)


def test_deskewing_returns_points_to_where_they_were_at_the_stamp():
    rng = np.random.default_rng(2)
    still, delays = rng.uniform(-30, 30, (200, 3)), rng.uniform(-0.1, 0, 200)
    velocity = np.array([15, 1, 0, 0.1, -0.1, 1.0])
    measured = np.array(
        [transform_points(invert(motion_of(velocity * t)), p) for p, t in zip(still, delays, strict=True)]
    )
    assert np.abs(measured - still).max() > 2
    np.testing.assert_allclose(deskew(measured, delays, velocity), still, atol=0.01)
