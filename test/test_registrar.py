import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from networks import scrambled
from scipy.spatial.transform import Rotation
from walks import assert_near, registrar, scan, scene, view

from v3reg_ros import Frame, Reason, Registrar, View
from v3reg_ros.cli import main
from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.model.weights import digest_of


def truth(source, target):
    return invert(target.T_world_sensor) @ source.T_world_sensor


def motion(rotation, translation):
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_rotvec(rotation).as_matrix(), translation
    return T


def test_two_views_are_registered_with_a_full_result():
    result = registrar().register(view(5).frame(), registrar().encode(view(0).frame()))
    assert result.accepted and result.reason == "accepted" and result.confidence > 0.9
    assert_near(result.T_target_source, truth(view(5), view(0)))
    assert 0.1 < result.overlap < 0.7 and np.linalg.eigvalsh(result.covariance).min() > 0
    matches = result.correspondences
    gaps = np.linalg.norm(transform_points(truth(view(5), view(0)), matches.source) - matches.target, axis=1)
    assert matches.inliers.sum() > 50 and gaps[matches.inliers].max() < 0.3 and (np.diff(matches.scores) <= 0).all()
    assert {"backbone", "match", "refine", "total"} <= result.timings.keys()


@pytest.mark.parametrize(
    ("preset", "source", "target"), [("indoor", (view, 4), (view, 0)), ("outdoor", (scan, 7), (scan, 0))]
)
@pytest.mark.parametrize("camera", [True, False])
def test_the_pose_depends_on_neither_point_order_nor_the_frame_that_a_scan_is_given_in(preset, source, target, camera):
    source, target = (render(step).frame() for render, step in (source, target))
    if not camera:
        source, target = replace(source, views=()), replace(target, views=())
    key = registrar(preset).encode(target)
    expected = registrar(preset).register(source, key).T_target_source
    tolerance = {"metres": registrar(preset).config.surface.voxel / 6, "degrees": 0.3}

    shuffled = replace(source, points=np.random.default_rng(0).permutation(source.points))
    assert_near(registrar(preset).register(shuffled, key).T_target_source, expected, **tolerance)

    T = motion([1.0, -2.0, 0.7], [450_000.0, 5_400_000.0, 300.0])
    views = tuple(View(it.image, it.intrinsics, it.T_camera_sensor @ invert(T)) for it in source.views)
    moved = Frame(transform_points(T, source.points.astype(np.float64)), views, T[:3, 3])
    assert_near(registrar(preset).register(moved, key).T_target_source @ T, expected, **tolerance)


def test_the_same_input_gives_the_same_pose():
    first, second = (registrar().register(view(6).frame(), view(0).frame()) for _ in range(2))
    np.testing.assert_allclose(first.T_target_source, second.T_target_source, atol=1e-5)


@pytest.mark.parametrize(
    "points", [np.zeros((0, 3)), np.zeros((500, 3)), np.full((500, 3), np.nan), np.ones((500, 3)), np.eye(3)]
)
def test_a_frame_without_a_surface_is_rejected_and_not_an_error(points):
    empty, full = Frame.from_points(points, np.zeros(3)), view(0).frame()
    for result in (
        registrar().register(empty, full),
        registrar().register(full, empty),
        registrar().track(empty, full, np.eye(4)),
    ):
        assert result.reason is Reason.TOO_FEW_POINTS and result.confidence == 0 and not len(result.correspondences)


@pytest.mark.parametrize("shape", ["line", "noise", "handful", "speck"])
def test_a_cloud_that_is_no_scene_is_rejected(shape):
    random = np.random.default_rng(0)
    points = {
        "line": np.linspace([-2, 0, 2], [2, 0, 2], 3000),
        "noise": random.uniform(-2, 2, (20_000, 3)),
        "handful": random.uniform(1, 2, (40, 3)),
        "speck": random.uniform(1, 1.02, (4000, 3)),
    }[shape]
    cloud = Frame.from_points(points, np.zeros(3))
    for result in (registrar().register(cloud, view(0).frame()), registrar().register(view(0).frame(), cloud)):
        assert (
            not result.accepted and np.isfinite(result.T_target_source).all() and np.isfinite(result.covariance).all()
        )


def test_a_wrong_prior_is_not_trusted():
    wrong = motion([0, 0.5, 0], [1, 0, 0])
    result = registrar().register(view(4).frame(), view(0).frame(), prior=wrong)
    assert result.accepted
    assert_near(result.T_target_source, truth(view(4), view(0)))
    assert not registrar().register(view(30).frame(), view(0).frame(), prior=np.eye(4)).accepted


def test_a_far_prior_does_no_harm_and_an_absurd_one_is_refused():
    frames, prior = (view(1).frame(), view(0).frame()), motion([0, 0, 0], [1e7, -1e7, 0])
    assert not registrar().track(*frames, prior).accepted
    assert_near(registrar().register(*frames, prior).T_target_source, truth(view(1), view(0)))
    with pytest.raises(ValueError, match="the prior puts the sensors over"):
        registrar().track(*frames, motion([0, 0, 0], [1e50, 0, 0]))


def test_a_right_prior_finds_what_a_starved_search_misses():
    starved = {"pose.consensus_poses": 1, "pose.voted_poses": 1, "pose.rematch": 0, "model.matching.max_matches": 3}
    blind = Registrar.from_preset("indoor", "cpu", overrides=starved)
    scrambled(blind.network, spread=3.0)
    misses = 0
    for seed in range(4):
        pair = synthetic.draw_pair(scene("room", 40 + seed), seed, (0.15, 0.3))
        source, target = (blind.encode(replace(it.frame(), views=())) for it in (pair.source, pair.target))
        misses += np.abs(blind.register(source, target).T_target_source - pair.T_target_source).max() > 0.2
        prior = pair.T_target_source @ motion([0, 0.02, 0], [0.04, 0, 0])
        assert_near(blind.register(source, target, prior).T_target_source, pair.T_target_source, metres=0.1)
    assert misses


def test_tracking_refines_a_near_prior_and_rejects_a_far_one():
    expected, key = truth(view(1), view(0)), registrar().encode(view(0).frame())
    result = registrar().track(view(1).frame(), key, expected @ motion([0.01, 0.02, 0], [0.04, -0.02, 0.03]))
    assert result.accepted and "backbone" not in result.timings
    assert_near(result.T_target_source, expected, metres=0.02, degrees=0.5)
    assert not registrar().track(view(10).frame(), key, np.eye(4)).accepted


def test_misuse_is_named():
    frame = view(0).frame()
    with pytest.raises(ValueError, match="another registrar"):
        registrar().register(frame, registrar("outdoor").encode(frame))
    with pytest.raises(ValueError, match="give a Frame"):
        registrar().register(frame.points, frame)
    with pytest.raises(ValueError, match="the prior"):
        registrar().register(frame, frame, prior=np.eye(3))


@pytest.mark.slow
def test_a_fetched_backbone_works_offline_and_the_library_imports_neither_ros_nor_open3d(tmp_path, monkeypatch):
    assert main(["fetch", str(tmp_path / "robot")]) == 0
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    script = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
from v3reg_ros import Registrar
Registrar.from_preset("indoor", backbone_path={str(tmp_path / "robot")!r}).warm_up()
assert not {{"rclpy", "open3d", "rosbags"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_threads_share_a_registrar():
    frames = [view(step).frame() for step in (0, 1, 3, 5)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda frame: registrar().register(frame, frames[0]), frames[1:]))
    for frame, result in zip(frames[1:], found, strict=True):
        assert_near(result.T_target_source, registrar().register(frame, frames[0]).T_target_source, 0.001, 0.03)


def test_arrays_may_be_read_only_strided_or_double():
    frame, key = view(2).frame(), registrar().encode(view(0).frame())
    expected = registrar().register(frame, key).T_target_source
    for points in (frame.points.copy(), np.asfortranarray(frame.points, dtype=np.float64)):
        (own,) = frame.views
        arrays = points, own.image[..., ::-1].copy()[..., ::-1], np.asfortranarray(own.intrinsics), np.zeros(6)[::2]
        for array in arrays:
            array.flags.writeable = False
        odd, prior = Frame(points, (View(*arrays[1:3]),), arrays[3]), np.asfortranarray(expected)
        for result in (registrar().register(odd, key, prior), registrar().track(odd, key, prior)):
            assert_near(result.T_target_source, expected, 0.02, 0.5)


@pytest.mark.parametrize("origin", [True, False])
@pytest.mark.parametrize("strays", [0, 30_000])
def test_georeferenced_clouds_give_the_local_pose_also_with_stray_points(origin, strays):
    shift = np.array([456789.1, 5431234.5, 115.0])
    a, b = (view(step).frame().points + shift for step in (2, 0))
    junk = np.vstack([np.zeros((strays, 3)), shift + [[9e3, 0, 0]] * np.ones((strays // 1000, 1))])
    result = registrar().register(
        *(Frame.from_points(np.vstack([it, junk]), shift if origin else None) for it in (a, b))
    )
    expected = transform_points(truth(view(2), view(0)), a - shift) + shift
    assert result.accepted and np.abs(transform_points(result.T_target_source, a) - expected).max() < 0.05


def test_a_preset_of_the_users_own_gets_the_shipped_weights_or_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("pose: {rematch: 2}")
    assert digest_of(Registrar.from_preset(tmp_path / "mine.yaml").network) == digest_of(registrar().network)
    with pytest.raises(ValueError, match="choose the weights 'untrained'"):
        Registrar.from_preset(tmp_path / "mine.yaml", overrides={"model.width": 192})


@pytest.mark.parametrize("preset", ["indoor", "outdoor"])
def test_the_shipped_calibration_was_fitted_for_the_shipped_weights(preset):
    assert registrar(preset).estimator.calibration.weights == digest_of(registrar(preset).network)


def test_other_weights_under_the_shipped_calibration_are_told_to_refit(caplog, monkeypatch):
    # Once ROS's launch is imported, loggers do not pass their records on.
    monkeypatch.setattr(logging.getLogger("v3reg"), "handlers", [caplog.handler])
    Registrar.from_preset("indoor", weights="untrained")
    assert "v3reg calibrate" in caplog.text


def test_clouds_with_no_origin_register_in_any_frame():
    T = motion([2.0, 0.3, -1.0], [30.0, -8.0, 4.0])
    source, target = (
        Frame.from_points(transform_points(T, view(2).frame().points)),
        Frame.from_points(view(0).frame().points),
    )
    result = registrar().register(source, target)
    assert result.accepted
    assert_near(result.T_target_source @ T, truth(view(2), view(0)))
