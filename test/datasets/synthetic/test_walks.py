import numpy as np
import pytest

from v3reg_ros.datasets.synthetic import Camera, Lidar, make_scene, room_sequence, street_sequence
from v3reg_ros.geometry.se3 import invert, rotation_angle


def steps(poses):
    """The distance and the angle between each pose and the next."""
    moves = [invert(a) @ b for a, b in zip(poses, poses[1:], strict=False)]
    return np.array([np.linalg.norm(T[:3, 3]) for T in moves]), np.array([rotation_angle(T) for T in moves])


@pytest.mark.parametrize("seed", range(6))
def test_a_walk_is_smooth_and_keeps_clear_of_the_furniture(seed):
    poses, solids = room_sequence(100, seed, rate=5).poses, make_scene("room", seed).solids
    distances, angles = steps(poses)
    assert distances.max() < 0.15 and angles.max() < np.radians(8)
    assert min(solids.clearance(T[:3, 3]) for T in poses) > 0.2


@pytest.mark.parametrize("sequence", [room_sequence, street_sequence])
def test_a_loop_ends_one_step_from_its_start(sequence):
    poses = sequence(80, loop=True).poses
    distances, angles = steps([*poses, poses[0]])
    assert distances[-1] <= 1.2 * distances[:-1].max() and angles[-1] <= 1.2 * angles[:-1].max()
    assert angles.sum() > 0.95 * 2 * np.pi and angles.max() < np.radians(10)


def test_a_walk_has_the_asked_length_rate_and_size():
    walk = room_sequence(7, rate=30, sensor=Camera(96, 64))
    sample = walk[-1]
    assert (len(walk), walk.preset, sample.name, sample.depth.shape) == (7, "indoor", walk.names[6], (64, 96))
    assert sample.stamp == pytest.approx(0.2)
    np.testing.assert_allclose(sample.T_world_sensor, walk.poses[6], atol=1e-12)


def test_a_long_drive_keeps_its_speed_and_its_street():
    drive = street_sequence(200, speed=12, sensor=Lidar(16, 256, camera=Camera(64, 32)))
    np.testing.assert_allclose(steps(drive.poses)[0], 1.2, rtol=0.01)
    assert drive.preset == "outdoor"
    assert (drive[-1].points[:, 2] > 0).sum() > 200


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: room_sequence(0), "at least one frame"),
        (lambda: room_sequence(rate=0), "positive rate"),
        (lambda: room_sequence(kind="street"), "room or hall"),
        (lambda: street_sequence(speed=-1), "speed"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
