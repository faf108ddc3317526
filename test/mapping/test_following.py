"""Poses that no single registration gives: free directions, symmetric objects, gravity and a flat floor."""

import dataclasses

import numpy as np
import pytest
import walks
from walker import PERIOD, Walker
from walks import assert_near, true_base

from v3reg_ros.datasets import synthetic
from v3reg_ros.datasets.synthetic import rooms
from v3reg_ros.datasets.synthetic.solids import PLAIN, Builder, Material
from v3reg_ros.geometry.se3 import invert, motion_of, twist_of
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.tracker import Observation


def base_of(T_world_camera):
    return T_world_camera @ invert(T_BODY_OPTICAL)


def test_a_corridor_fixes_what_it_can_and_the_wheels_give_the_rest():
    corridor, walker = walks.scene("corridor", 0), Walker()
    start = synthetic.pose(walks.CAMERA, (-1, 0, 1.2), 0)
    for step in range(6):
        T = synthetic.pose(walks.CAMERA, (-1 + 0.25 * step, 0, 1.2), 0)
        wheels = motion_of(step * np.array([0.26, 0.02, 0, 0, 0, 0.01]))
        estimate = walker.see(synthetic.render(corridor, T, walks.CAMERA).frame(), T_wheels_base=wheels)
        error = twist_of(invert(estimate.T_map_base) @ invert(base_of(start)) @ base_of(T))
        assert abs(error[0]) < 0.1 and np.abs(error[1:]).max() < 0.03
    deviations = np.sqrt(np.diag(estimate.covariance))
    assert deviations[0] > max(abs(error[0]) / 3, 2 * deviations[1])


def test_without_wheels_a_free_direction_is_coasted_on_only_for_a_while():
    b, size, paint = Builder(np.random.default_rng(0)), np.array([60, 2.2, 2.6]), Material(PLAIN, (0.8, 0.8, 0.8), 1)
    rooms.shell(b, size, Material(PLAIN, (0.5, 0.5, 0.6), 1), [paint] * 4, paint)
    for x, y, height in ((2.3, 0.7, 1.6), (2.6, -0.7, 1.2), (2.0, -0.8, 0.8)):
        b.box((x, y, 0), (0.4, 0.6, height), b.material("poster", repeat=None))
    corridor = rooms.indoors(b, "corridor", size, [[0, 0, 1], [1, 0, 1]], [[0, 0.5, 2]], even=True)
    walker, coasted = Walker(coast_time=2.5 * PERIOD, patience=100), 0
    for step in range(12):
        T = synthetic.pose(walks.CAMERA, (0.3 * step, 0, 1.2), 0)
        if estimate := walker.see(synthetic.render(corridor, T, walks.CAMERA).frame()):
            assert_near(estimate.T_map_base, motion_of(np.array([0.3 * step, 0, 0, 0, 0, 0])), metres=0.15)
            coasted += bool(walker.update.fix and walker.update.fix.free)
    assert 1 <= coasted <= 3 and estimate is None


@pytest.mark.parametrize(("track", "last"), [(True, 160), (False, 80)], ids=["by the refiner", "by the local map"])
def test_the_motion_so_far_carries_it_round_a_bare_box(track, last):
    b, size, paint = Builder(np.random.default_rng(0)), np.array([20, 20, 3.0]), Material(PLAIN, (0.8, 0.8, 0.8), 1)
    rooms.shell(b, size, paint, [paint] * 4)
    b.box((0, 0, 0), (0.8, 0.8, 0.7), Material(PLAIN, (0.3, 0.4, 0.6), 1))
    island = rooms.indoors(b, "box", size, [[0, 0, 1], [1, 0, 1]], [[0, 0, 2]], even=True)
    walker = Walker(find_floor=False, track=track)
    # With floor out to 7 m, the box is too small a part of the view to show a turn about it.
    angles, camera = np.radians(np.arange(30, last + 1, 10)), dataclasses.replace(walks.CAMERA, max_range=3.0)
    poses = [synthetic.pose(walks.CAMERA, (-1.6 * np.cos(a), -1.6 * np.sin(a), 1.5), a, -0.65) for a in angles]
    for T in poses:
        estimate = walker.see(synthetic.render(island, T, camera).frame())
        assert_near(estimate.T_map_base, invert(base_of(poses[0])) @ base_of(T), metres=0.3, degrees=10)


def level_at(step, tilt=0.0):
    up = (walks.view(step).T_world_sensor @ motion_of(np.array([0, 0, 0, 0, 0, tilt])))[2, :3]
    return Level(up, 0.02)


def test_gravity_levels_the_map_and_rules_out_a_tilted_pose():
    walker = Walker(patience=100)
    for step in (0, 2):
        estimate = walker.see(step, level=level_at(step))
        np.testing.assert_allclose(
            estimate.T_map_base[2, :3], base_of(walks.view(step).T_world_sensor)[2, :3], atol=0.02
        )
    assert walker.see(3, level=level_at(3, tilt=0.6)) is None
    assert walker.see(3, level=level_at(3))


def test_the_gyroscope_predicts_a_sudden_turn_so_that_the_network_is_not_needed():
    walker = Walker()
    for step in (0, 0, 3):
        estimate = walker.see(step, R_gyro_base=true_base(step)[:3, :3], T_wheels_base=true_base(step))
    assert_near(estimate.T_map_base, true_base(3, 0))
    assert "encode" not in walker.update.timings


@pytest.mark.parametrize("own_odometry", [False, True])
def test_in_planar_mode_both_transforms_stay_on_the_floor(own_odometry):
    tracker, first = Walker(planar=True).tracker, walks.view(0).T_world_sensor
    T_world_base = motion_of(np.array([0, 0, 0, 0, 0, 2.2]))
    T_world_base[:2, 3] = first[:2, 3]
    T_base_sensor = invert(T_world_base) @ first
    for step in (0, 2, 4):
        truth = T_base_sensor @ invert(first) @ walks.view(step).T_world_sensor @ invert(T_base_sensor)
        odometry = truth if own_odometry else None
        estimate = tracker.step(Observation(walks.view(step).frame(), 1 + step / 10, T_base_sensor, odometry)).estimate
        tracker.maintain()
        assert_near(estimate.T_map_base, truth)
        for T in (estimate.T_map_odom, estimate.T_odom_base, tracker.map.trajectory()[1][-1]):
            np.testing.assert_allclose(T[2], [0, 0, 1, 0], atol=1e-9)
