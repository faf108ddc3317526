"""The whole pose stage on generated scenes, whose truth is exact."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import chi2
from walks import CAMERA, assert_near, elsewhere, registrar, room, scene, view

from v3reg_ros import Frame, Reason
from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.mapping.settings import MappingConfig


def rmse(result, pair):
    points = pair.source.frame().points
    gaps = transform_points(result.T_target_source, points) - transform_points(pair.T_target_source, points)
    return np.sqrt(np.square(gaps).sum(1).mean())


def register(pair, preset="indoor"):
    return registrar(preset).register(pair.source.frame(), pair.target.frame())


@pytest.mark.slow
def test_low_overlap_is_mostly_solved_never_wrongly_and_with_a_covariance_that_holds_the_error():
    pairs = [synthetic.draw_pair(scene("room", 40 + seed % 4), seed, (0.1, 0.3), person=seed % 2) for seed in range(16)]
    kept = [(result, pair) for pair in pairs if (result := register(pair)).accepted]
    assert len(kept) >= 11 and max(rmse(*it) for it in kept) < 0.2
    inside = 0
    for result, pair in kept:
        error = invert(result.T_target_source) @ pair.T_target_source
        twist = np.r_[error[:3, 3], Rotation.from_matrix(error[:3, :3]).as_rotvec()]
        inside += twist @ np.linalg.solve(result.covariance, twist) < chi2.ppf(0.95, 6)
    assert inside >= 0.8 * len(kept)


@pytest.mark.parametrize(("kind", "metres"), [("tabletop", 0.02), ("hall", 0.2)])
def test_one_preset_serves_every_scale(kind, metres):
    pair = synthetic.draw_pair(scene(kind, 1), 0, (0.3, 0.6))
    result = register(pair)
    assert result.accepted and rmse(result, pair) < metres


@pytest.mark.parametrize("seed", range(3))
def test_a_blank_wall_is_never_accepted(seed):
    result = register(synthetic.draw_pair(scene("blank_wall", seed), seed, (0.3, 0.9)))
    assert result.reason is Reason.DEGENERATE and result.confidence <= 0.5


def test_texture_stops_the_slide_along_a_wall():
    pair = synthetic.draw_pair(scene("textured_wall", 0), 0, (0.3, 0.9))
    result = register(pair)
    assert result.accepted and rmse(result, pair) < 0.05


def test_a_bare_corridor_is_rejected_and_its_covariance_is_longest_along_it():
    along, around = np.mgrid[1:6:0.02, -1:1:0.02].reshape(2, -1)
    side = np.ones_like(around)
    faces = [
        np.c_[around, side, along],
        np.c_[around, -side, along],
        np.c_[side, around, along],
        np.c_[-side, around, along],
    ]
    a, b = (
        Frame.from_points(
            np.concatenate(faces) + np.random.default_rng(seed).normal(0, 0.004, (4 * len(side), 3)), np.zeros(3)
        )
        for seed in (0, 1)
    )
    result = registrar().register(a, b)
    spreads, axes = np.linalg.eigh(result.covariance[:3, :3])
    assert result.reason is Reason.DEGENERATE and abs(axes[2, -1]) > 0.99 and spreads[-1] > 10 * spreads[-2]


def corridor_scan(beams, size, seed, x=0.0, end=1e4):
    """From `x` metres along a corridor that stops at `end`."""
    random, (width, below, above) = np.random.default_rng(seed), size
    up, round_ = np.radians(
        np.meshgrid(np.linspace(-15, 15, beams), np.arange(0, 360, 0.25) + random.uniform(0.01, 0.2))
    )
    rays = np.stack([np.cos(up) * np.cos(round_), np.cos(up) * np.sin(round_), np.sin(up)], -1).reshape(-1, 3)
    ranges = np.maximum([-1e4, -0.55 * width, -below] / rays, [end - x, 0.45 * width, above] / rays).min(1)
    return Frame.from_points((rays * random.normal(ranges, 0.02)[:, None])[ranges < 100], np.zeros(3))


CORRIDORS = [("indoor", (2.2, 0.5, 2)), ("indoor", (4, 1, 2)), ("outdoor", (8, 1.7, 4))]


@pytest.mark.parametrize("beams", [16, 32, 64])
@pytest.mark.parametrize(("preset", "size"), CORRIDORS)
def test_a_lidars_rings_do_not_pass_for_standing_still_in_a_corridor(beams, preset, size):
    prior, tested = np.eye(4), registrar(preset)
    prior[0, 3] = 0.3
    source, target = corridor_scan(beams, size, 0), tested.encode(corridor_scan(beams, size, 1))
    for result in (tested.track(source, target, prior), tested.register(source, target)):
        assert not result.accepted


@pytest.mark.parametrize("beams", [16, 32, 64])
@pytest.mark.parametrize(("preset", "size"), CORRIDORS)
def test_a_corridors_end_fixes_a_scan_along_it(beams, preset, size, request):
    prior = np.eye(4)
    prior[0, 3] = 0.3
    ended = registrar(preset).track(corridor_scan(beams, size, 0, 0.3, 5), corridor_scan(beams, size, 1, 0, 5), prior)
    assert ended.T_target_source[0, 3] == pytest.approx(0.3, abs=0.06)
    if (preset, beams) == ("indoor", 16):
        request.applymarker(
            pytest.mark.xfail(strict=True, reason="the indoor verifier doubts so sparse and bare a scan")
        )
    assert ended.accepted


@pytest.mark.parametrize("seed", range(4))
def test_two_different_rooms_are_never_accepted(seed):
    assert not registrar().register(elsewhere("room", seed).frame(), view(7 * seed).frame()).accepted


@pytest.mark.parametrize("trouble", ["upside down", "lights off", "overexposed", "no camera"])
def test_the_pose_survives_trouble_with_the_camera(trouble):
    source, target = view(3), view(0)
    if trouble == "upside down":
        source = synthetic.render(room(), source.T_world_sensor @ np.diag([-1.0, -1, 1, 1]), CAMERA)
    elif trouble == "lights off":
        source = replace(source, color=np.random.default_rng(0).poisson(4, source.color.shape).astype(np.uint8))
    elif trouble == "overexposed":
        source = replace(source, color=np.clip(1.6 * source.color, 0, 255).astype(np.uint8))
    frame = replace(source.frame(), views=()) if trouble == "no camera" else source.frame()
    result = registrar().register(frame, target.frame())
    assert result.accepted
    assert_near(result.T_target_source, invert(target.T_world_sensor) @ source.T_world_sensor)


@pytest.mark.parametrize("beams", [16, 32])
def test_sparse_scans_register_at_any_heading(beams):
    pair = synthetic.draw_lidar_pair(scene("street", 2), beams, (8, 14), synthetic.Lidar(beams=beams))
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("z", beams * 7, degrees=True).as_matrix()
    source = Frame.from_points(transform_points(turn, pair.source.points), np.zeros(3))
    result = registrar("outdoor").register(source, pair.target.frame())
    assert result.accepted
    assert_near(result.T_target_source @ turn, pair.T_target_source, metres=0.3, degrees=1)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 7, 9])
@pytest.mark.parametrize("bare", [False, True])
def test_a_block_seen_from_opposite_sides_is_not_taken_for_one_side(seed, bare):
    def look(side):
        position = side * np.array([1.2, 0.9, 0]) + [0, 0, 1.4]
        T = synthetic.pose(CAMERA, position, np.arctan2(-position[1], -position[0]), -0.65)
        return synthetic.render(scene("island", seed), T, CAMERA)

    source, target = look(1), look(-1)
    pair = synthetic.Pair(source, target, invert(target.T_world_sensor) @ source.T_world_sensor, 0.2)
    frames = [it.frame() for it in (source, target)]
    result = registrar().register(*(Frame.from_points(frame.points) if bare else frame for frame in frames))
    # From its shape alone, the turned pose may be rejected for another reason first.
    assert rmse(result, pair) < 0.2 or result.reason is Reason.AMBIGUOUS or bare and result.confidence <= 0.5


@pytest.mark.parametrize("step", [30, 32, 34])
def test_opposite_corners_of_one_room_are_not_taken_for_each_other(step):
    source = registrar().encode(view(step).frame())
    results = {other: registrar().register(source, view(other).frame()) for other in (0, 2, 4)}
    # These two show like sofas beside bookcases with the very same books. A search of a map must not believe it.
    if step == 34:
        assert results.pop(4).confidence < MappingConfig().search_confidence
    assert not any(result.accepted for result in results.values())


@pytest.mark.slow
def test_without_images_a_shared_corner_does_not_join_two_rooms():
    rooms = [synthetic.draw_views(scene("room", 500 + seed), 1).samples[0].frame() for seed in range(12)]
    blind = [registrar().encode(replace(frame, views=())) for frame in rooms]
    assert not any(registrar().register(a, b).accepted for a, b in itertools.combinations(blind, 2))
