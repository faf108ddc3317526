from dataclasses import replace

import numpy as np
import pytest

from v3reg_ros.datasets.synthetic import Camera, draw_camera, make_scene, pose, render

IDEAL = Camera.ideal(160, 120)
VIEW = pose(IDEAL, (0, 0, 1.5), 0.6, -0.3)


@pytest.fixture(scope="module")
def room():
    return make_scene("room", 1)


@pytest.fixture(scope="module")
def wall():
    return make_scene("blank_wall", 0)


def error_on_wall(wall, camera, distance, x=0.0):
    return render(wall, pose(camera, (x, 2 - distance, 1.5), np.pi / 2), camera).depth - distance


@pytest.mark.parametrize("fault", ["misalignment", "motion_blur", "metering", "contrast", "sharpening", "compression"])
def test_each_colour_fault_changes_the_colour_alone(room, fault):
    ideal, faulty = (
        render(room, VIEW, replace(IDEAL, **{fault: amount})) for amount in (0, 2 + 20 * (fault == "motion_blur"))
    )
    assert 0.3 < abs(ideal.color.astype(int) - faulty.color).mean() < 70
    np.testing.assert_array_equal(ideal.depth, faulty.depth)


@pytest.mark.parametrize("fault", [{"edge_blur": 2}, {"dropout": 2}, {"margin": 0.05}, {"depth_scale": 1.01}], ids=str)
def test_each_depth_fault_changes_the_depth_alone(room, fault):
    ideal, faulty = render(room, VIEW, IDEAL), render(room, VIEW, replace(IDEAL, **fault))
    assert (ideal.depth != faulty.depth).mean() > 0.002
    assert np.median(abs(ideal.depth - faulty.depth)) < 0.05
    np.testing.assert_array_equal(ideal.color, faulty.color)


@pytest.mark.parametrize("technology", ["structured", "stereo", "time_of_flight"])
def test_depth_noise_grows_with_range_and_is_not_shared_between_views(wall, technology):
    camera = replace(IDEAL, technology=technology, depth_noise=1)
    near, far, beside = (error_on_wall(wall, camera, *where) for where in ((1,), (4,), (4, 0.2)))
    assert 0.0005 < near.std() < 0.004 and far.std() > 4 * near.std()
    assert abs(np.corrcoef(far.ravel(), beside.ravel())[0, 1]) < 0.2


def test_distortion_is_smooth_and_grows_with_range(wall):
    near, far = (error_on_wall(wall, replace(IDEAL, distortion=1), distance) for distance in (1, 4))
    assert far.std() > 5 * near.std() and np.diff(far).std() < 0.1 * far.std()


def test_depth_comes_in_steps(room):
    steps = render(room, VIEW, replace(IDEAL, depth_step=0.04)).depth / 0.04
    np.testing.assert_allclose(steps, steps.round(), atol=1e-3)


def test_drawn_cameras_span_fields_technologies_and_noise():
    cameras = [draw_camera(np.random.default_rng(seed), scale=1.5) for seed in range(100)]
    fields = np.degrees([2 * np.arctan(it.width / 2 / it.focal) for it in cameras])
    assert 52 <= fields.min() < 56 and 90 < fields.max() <= 95
    assert {it.shape for it in cameras} == {(360, 480), (297, 528), (336, 504)}
    assert len({it.technology for it in cameras}) == 3
    assert 5 < sum(it.depth_noise < 0.25 for it in cameras) < 30


@pytest.mark.parametrize("field", [{"technology": "sonar"}, {"depth_scale": 0}, {"glare": -1}], ids=str)
def test_a_bad_field_is_named(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        Camera(**field)
