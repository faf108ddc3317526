"""Scans against maps and maps against maps, through the public API."""

import json
from functools import cache

import numpy as np
import pytest
from recordings import random_rigid, real, rigid
from walks import LIDAR, assert_near, elsewhere, registrar, view

from v3reg_ros import Frame
from v3reg_ros.cli import main
from v3reg_ros.datasets import open_sequence, synthetic
from v3reg_ros.datasets.cloud_files import write_cloud
from v3reg_ros.datasets.clouds import Cloud, merge, thin
from v3reg_ros.geometry.se3 import invert, move_covariance, transform_points

UTM = rigid((2, -1, 40), (456_789.1, 5_431_234.5, 115.0))


@cache
def drive(seed):
    """Scans 10 m apart."""
    return list(synthetic.street_sequence(frames=22, seed=seed, rate=1, speed=10, sensor=LIDAR))


def fused(samples):
    return merge([Cloud.from_frame(it.frame()).moved(it.T_world_sensor) for it in samples])


def street(samples, T=UTM):
    return Frame.from_points(transform_points(T, fused(samples).points))


@cache
def street_map():
    return registrar("outdoor").encode(street(drive(1)[:8] + drive(1)[9:19]))


def lidar(sample):
    return Frame.from_points(sample.points, np.zeros(3))


@cache
def flat(twins):
    """The living room among other rooms, with or without a copy of itself."""
    room = fused([view(step) for step in range(0, 60, 6)])
    others = [fused([elsewhere("room", seed)]).moved(rigid(translation=(9 * seed, 12, 0))) for seed in range(4)]
    cloud = merge([room, *others, *[room.moved(rigid((0, 0, 90), (12, 0, 0)))] * twins]).moved(random_rigid(3))
    return registrar().encode(Frame.from_points(cloud.points, colors=cloud.colors))


def test_a_scan_is_placed_in_a_georeferenced_map_in_either_order():
    sample = drive(1)[8]
    result = registrar("outdoor").register(lidar(sample), street_map())
    assert result.accepted and result.overlap > 0.6 and result.timings["search"] > 0
    assert_near(result.T_target_source, UTM @ sample.T_world_sensor, metres=0.1, degrees=0.3)
    matches = result.correspondences
    gaps = np.linalg.norm(transform_points(result.T_target_source, matches.source) - matches.target, axis=1)
    assert matches.inliers.sum() > 50 and gaps[matches.inliers].max() < 3

    back = registrar("outdoor").register(street_map(), lidar(sample))
    assert back.accepted
    assert_near(invert(back.T_target_source), result.T_target_source, metres=1e-3, degrees=1e-3)
    np.testing.assert_allclose(back.correspondences.source, matches.target)
    np.testing.assert_allclose(back.covariance, move_covariance(result.T_target_source, result.covariance), rtol=1e-6)


def test_a_wrong_prior_is_not_trusted_and_a_scan_from_another_street_is_rejected():
    sample, prior = drive(1)[8], UTM @ drive(1)[3].T_world_sensor
    result = registrar("outdoor").register(lidar(sample), street_map(), prior)
    assert_near(result.T_target_source, UTM @ sample.T_world_sensor, metres=0.1)
    stranger = synthetic.street_sequence(frames=1, seed=2, sensor=LIDAR)[0]
    result = registrar("outdoor").register(lidar(stranger), street_map(), prior)
    assert not result.accepted and result.confidence <= 0.5


def test_a_cloud_that_is_nearly_a_map_is_searched_once_it_is_rejected_whole():
    short, sample = registrar("outdoor").encode(street(drive(1)[:12])), drive(1)[12]
    result = registrar("outdoor").register(short, lidar(sample))
    assert short.cloud_map is None and result.accepted
    assert_near(invert(result.T_target_source), UTM @ sample.T_world_sensor, metres=0.1)


def test_two_maps_are_aligned_where_they_overlap():
    source = street(drive(1)[9:] + drive(1)[3:8], T := random_rigid(1))
    assert registrar("outdoor").encode(source).cloud_map
    result = registrar("outdoor").register(source, street_map())
    assert result.accepted and np.isfinite(result.covariance).all()
    assert_near(result.T_target_source @ T, UTM, metres=0.1, degrees=0.1)


def test_a_depth_frame_is_placed_in_a_flat_unless_the_room_has_a_twin():
    result = registrar().register(view(3).frame(), flat(False))
    assert flat(False).cloud_map and result.accepted
    assert_near(result.T_target_source, random_rigid(3) @ view(3).T_world_sensor)
    result = registrar().register(view(3).frame(), flat(True))
    assert result.reason == "ambiguous" and result.confidence <= 0.5


@pytest.mark.parametrize("points", [np.eye(3), np.random.default_rng(0).random((900, 3)) * (20, 20, 0) + 1])
def test_a_scan_with_nothing_to_place_is_rejected(points):
    assert not registrar("outdoor").register(Frame.from_points(points), street_map()).accepted


def test_a_sensors_frame_is_never_a_map_and_one_too_wide_is_refused():
    points = fused(drive(1)).points
    assert registrar("outdoor").encode(Frame.from_points(points, np.zeros(3))).cloud_map is None
    with pytest.raises(ValueError, match="limit of 200 m: crop it, or use the outdoor preset"):
        registrar().encode(Frame.from_points(points * 2))


def test_the_command_takes_a_map_that_starts_at_its_first_sensor(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("v3reg_ros.cli.register.load_registrar", lambda _, preset: registrar(preset))
    T = invert(drive(1)[0].T_world_sensor)
    write_cloud(tmp_path / "map.pcd", Cloud(street(drive(1)[:12], T).points))
    write_cloud(tmp_path / "scan.ply", Cloud(drive(1)[12].points))
    assert (
        main(["register", str(tmp_path / "scan.ply"), str(tmp_path / "map.pcd"), "--sensor-at-origin", "--json"]) == 0
    )
    found = np.array(json.loads(capsys.readouterr().out)["T_target_source"])
    assert_near(found, T @ drive(1)[12].T_world_sensor, metres=0.1)


@pytest.mark.slow
def test_real_scans_are_accepted_in_the_map_of_their_road():
    road = open_sequence(real("kitti-odometry"))
    poses = [invert(road.poses[0]) @ pose for pose in road.poses]
    points = np.vstack([transform_points(poses[index], road[index].points) for index in range(0, len(road), 2)])
    site = registrar("outdoor").encode(Frame.from_points(thin(points, 0.15)))
    for index in (3, 7, 9, 13):
        result = registrar("outdoor").register(lidar(road[index]), site)
        assert result.accepted
        assert_near(result.T_target_source, poses[index], metres=0.3, degrees=0.5)
