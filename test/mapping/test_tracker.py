import copy
import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest
import walks
from walker import COVERED, PERIOD, Walker
from walks import assert_near, true_base

from v3reg_ros import Frame, Registrar, View
from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.se3 import invert, motion_of, transform_points, twist_of
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import Snapshot, load_map, refresh_descriptors
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.state import State
from v3reg_ros.mapping.tracker import Observation, Tracker


@pytest.fixture(scope="module")
def walked():
    walker = Walker()
    return walker, {step: walker.see(step) for step in range(0, 17)}


@pytest.fixture(scope="module")
def saved(walked, tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "room.v3map"
    Snapshot.of(walked[0].map).write(path)
    return path


def test_it_follows_a_walk_from_a_map_that_starts_at_the_base(walked):
    walker, estimates = walked
    np.testing.assert_allclose(estimates[0].T_map_base[:3, 3], 0, atol=1e-9)
    for step, estimate in estimates.items():
        assert_near(estimate.T_map_base, true_base(step))
    assert 3 <= len(walker.map) <= 9 and walker.tracker.state is State.TRACKING


def test_the_velocity_is_the_bases_own(walked):
    estimates = walked[1]
    assert estimates[0].velocity is None
    np.testing.assert_allclose(estimates[3].velocity, twist_of(true_base(3, first=2)) / PERIOD, atol=0.08)
    assert (np.linalg.eigvalsh(estimates[3].velocity_covariance) > 0).all()


def test_a_covered_lens_gives_no_pose_and_tracking_resumes():
    walker = Walker(patience=0)
    assert walker.see(COVERED) is None and walker.tracker.state is State.WAITING
    walker.see(0), walker.see(1)
    assert [walker.see(COVERED) for _ in range(4)] == [None] * 4
    assert walker.tracker.state is State.LOST and walker.map.segments() == {0}
    assert_near(walker.see(3).T_map_base, true_base(3))
    assert walker.tracker.counts["losses"] == walker.tracker.counts["recoveries"] == 1


def test_after_being_carried_the_map_takes_the_jump_and_odom_does_not(saved):
    walker = Walker(saved)
    before = walker.find(1)
    assert_near(before.T_map_base, true_base(1))
    walker.see(COVERED)
    assert walker.see(15) is None
    after = walker.find(15)
    assert_near(after.T_map_base, true_base(15))
    np.testing.assert_allclose(after.T_odom_base, before.T_odom_base, atol=1e-9)


def test_an_unknown_place_starts_a_segment_that_joins_the_map_when_they_meet(saved):
    walker = Walker(saved, patience=0)
    assert [walker.see(32), walker.see(32)] == [None, None]
    estimates = {step: walker.see(step) for step in range(32, 13, -2)}
    assert estimates[32].T_map_base is None and walker.map.segments() == {0}
    assert_near(estimates[14].T_map_base, true_base(14))
    assert_near(
        invert(estimates[32].T_odom_base) @ estimates[16].T_odom_base, true_base(16, first=32), metres=0.1, degrees=3
    )
    assert_near(walker.map.trajectory()[1][17], true_base(32), metres=0.15, degrees=4)


def test_a_leap_to_the_like_corner_opposite_is_not_taken_for_the_first():
    walker = Walker()
    walker.see(0), walker.see(2)
    assert walker.see(30) is None and walker.tracker.state is State.LOST


@pytest.mark.slow
def test_being_carried_before_an_alias_of_the_last_view_gives_the_true_place():
    lap, walker = synthetic.room_sequence(80, seed=2, sensor=synthetic.Camera(), loop=True), Walker()
    estimates = {step: walker.see(lap[step].frame()) for step in range(16, 54)}
    for before, after in ((53, 20), (48, 20), (50, 18), (20, 48)):
        walker.find(lap[before].frame())
        assert_near(walker.find(lap[after].frame()).T_map_base, estimates[after].T_map_base)


def test_the_last_view_before_a_loss_becomes_a_keyframe():
    walker = Walker()
    walker.see(0), walker.see(2)
    assert len(walker.map) == 1 and walker.see(COVERED) is None
    assert_near(walker.map.keyframes[1].pose @ invert(T_BODY_OPTICAL), true_base(2))


def test_localising_only_never_changes_the_map_or_places_another_room(saved):
    walker = Walker(saved, localize_only=True, patience=0, candidates=3)
    before = Snapshot.of(walker.map).manifest
    assert [walker.see(walks.elsewhere("room", seed).frame()) for seed in range(3)] == [None] * 3
    for step in range(14, 4, -2):
        assert_near(walker.find(step).T_map_base, true_base(step))
    assert Snapshot.of(walker.map).manifest == before


def test_a_hint_is_checked_and_never_trusted(saved):
    walker = Walker(saved, localize_only=True, candidates=1)
    walker.tracker.suggest(true_base(2))
    assert walker.see(walks.elsewhere("room").frame()) is None
    # With these descriptors, a search on its own would try the wrong end of the walk.
    for keyframe in walker.map.keyframes.values():
        keyframe.descriptor = np.zeros_like(keyframe.descriptor)
    walker.tracker.suggest(true_base(20) @ motion_of(np.array([0.3, -0.2, 0, 0, 0, 0.2])))
    assert_near(walker.see(20).T_map_base, true_base(20))
    failed, confirmed = walker.tracker.news
    assert "does not fit" in failed and "a frame confirms it" in confirmed


def test_the_robots_own_odometry_is_kept_and_its_drift_goes_to_map_to_odom():
    walker, start = Walker(), motion_of(np.array([5, -3, 0, 0, 0, 1.0]))
    for step in range(0, 8, 2):
        odometry = start @ true_base(step, 0) @ motion_of(step * np.array([0.02, 0, 0, 0, 0, 0.01]))
        estimate = walker.see(step, odometry)
        np.testing.assert_allclose(estimate.T_odom_base, odometry, atol=1e-9)
        assert_near(estimate.T_map_base, true_base(step, 0))


def test_walking_the_same_way_again_adds_no_keyframes(saved):
    walker = Walker(saved)
    before = len(walker.map)
    walker.find(16)
    for step in range(16, 0, -1):
        assert_near(walker.see(step).T_map_base, true_base(step))
    assert len(walker.map) == before


@pytest.mark.slow
def test_a_full_turn_closes_its_loop_while_odom_stays_smooth():
    walker = Walker()
    estimates = [walker.see(step) for step in range(0, 63, 3)]
    assert any(edge.source - edge.target > len(walker.map) / 2 for edge in walker.map.edges(walker.map.keyframes))
    assert_near(estimates[-1].T_map_base, true_base(60), metres=0.03, degrees=1)
    for index, (before, after) in enumerate(itertools.pairwise(estimates)):
        assert_near(invert(before.T_odom_base) @ after.T_odom_base, true_base(3 * index + 3, first=3 * index))


def test_keyframes_over_the_memory_budget_go_to_disk_and_are_found_there():
    walker = Walker(memory=1)
    for step in range(0, 20, 3):
        assert_near(walker.see(step).T_map_base, true_base(step), metres=0.08, degrees=2)
        assert walker.map.nbytes <= walker.map.config.keyframe_bytes
    assert walker.tracker.counts["evicted"] and len(walker.map.trajectory()[0]) == 7
    assert list(walker.map.keyframes) == list(range(len(walker.map))) and not walker.map.keyframes[0].nbytes
    walker.tracker.request_search()
    assert_near(walker.find(-3).T_map_base, true_base(-3))


def test_frames_seen_during_the_patience_are_posed_and_mapped(saved):
    walker = Walker(saved, patience=3.5 * PERIOD, candidates=2)
    steps = (42, 40, 37, 35, 32)
    assert [walker.see(step) is None for step in steps] == [True] * 4 + [False]
    posed = list(walker.map.waypoints)[17:]
    np.testing.assert_allclose([each.stamp for each in posed], 1 + PERIOD * np.arange(5))
    poses = [each.keyframe.pose @ each.T_keyframe_base for each in posed]
    for step, pose in zip(steps, poses, strict=True):
        assert_near(invert(poses[-1]) @ pose, true_base(step, first=32), metres=0.08, degrees=2)
    assert min(each.stamp for each in walker.map.segment(posed[0].keyframe.segment)) <= posed[1].stamp


def with_person(sample, x, distance=0.5, width=0.55):
    """A rounded, patterned figure that fills the view from top to bottom."""
    rows, columns = np.mgrid[: sample.depth.shape[0], : sample.depth.shape[1]]
    (focal, _, cx), (_, _, cy), _ = sample.intrinsics
    z = np.full(rows.shape, distance)
    for _ in range(4):
        across, down = (columns - cx) / focal * z - x, (rows - cy) / focal * z
        z = distance + 0.15 * np.clip(2 * across / width, -1, 1) ** 2 + 0.025 * np.sin(20 * across) * np.cos(15 * down)
    body, cloth = np.abs(across) < width / 2, np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    color = np.where(
        body[..., None], cloth[(30 * down + 20).astype(int) % 40, (30 * across + 20).astype(int) % 40], sample.color
    )
    depth = sample.depth / 1000 if sample.depth.dtype == np.uint16 else sample.depth
    return Frame.from_rgbd(color, np.where(body, z, depth), sample.intrinsics), body.mean()


@pytest.mark.parametrize("turn", [0, 0.1], ids=["fixed", "panning"])
def test_a_person_who_fills_most_of_the_first_view_does_not_drag_the_camera(turn):
    walker = Walker(find_floor=False)
    for index in range(8):
        frame, covered = with_person(walks.view(40 + turn * index), 0.02 * index)
        assert index or covered > 0.6
        assert_near(walker.see(frame).T_map_base, true_base(40 + turn * index, first=40))


def test_georeferenced_frames_are_mapped_and_found_again_exactly(tmp_path):
    T_utm_room = motion_of(np.array([500_000.123, 5_400_000.456, 300.0, 0, 0, 0]))

    def surveyed(step):
        T, frame = T_utm_room @ walks.view(step).T_world_sensor, walks.view(step).frame()
        points = np.vstack([np.zeros((3, 3)), transform_points(T, frame.points.astype(np.float64))])
        return Frame(points, (View(frame.views[0].image, frame.views[0].intrinsics, invert(T)),), T[:3, 3])

    tracker = Tracker(walks.registrar(), KeyframeMap(MappingConfig()))
    tracker.step(Observation(surveyed(0), 0.0))
    Snapshot.of(tracker.map).write(tmp_path / "map")
    keyframes = load_map(tmp_path / "map", MappingConfig(confirmations=0))
    stored = transform_points(keyframes.keyframes[0].pose, keyframes.keyframes[0].frame.unpack().points.astype(float))
    np.testing.assert_allclose(stored, surveyed(0).points, rtol=0, atol=1e-3)
    found = Tracker(walks.registrar(), keyframes).step(Observation(later := surveyed(2), 1.0)).estimate.T_map_base
    np.testing.assert_allclose(transform_points(found, later.points), later.points, rtol=0, atol=0.05)


def test_a_map_of_release_0_1_still_places_a_frame():
    walker = Walker(Path(__file__).parents[1] / "released" / "room.v3map", localize_only=True)
    refresh_descriptors(walker.map, walks.registrar())
    assert_near(walker.find(2).T_map_base, true_base(2, 0), metres=0.1, degrees=2)


def test_a_keyframe_on_request_stays_even_beside_another():
    walker = Walker()
    walker.see(0)
    walker.tracker.request_keyframe()
    walker.see(0), walker.see(0)
    assert len(walker.map) == 2


def test_a_search_registers_as_few_times_in_a_large_map_as_in_a_small_one(saved, monkeypatch):
    calls, register = [], Registrar.register
    monkeypatch.setattr(Registrar, "register", lambda *arguments: calls.append(None) or register(*arguments))
    walker = Walker(saved, localize_only=True, candidates=2, confirmations=0)
    for keyframe in list(walker.map.keyframes.values()) * 200:
        walker.map.add(dataclasses.replace(copy.copy(keyframe), id=-1))
    assert_near(walker.see(8).T_map_base, true_base(8))
    assert len(walker.map) > 500 and 0 < len(calls) <= 4


def test_a_map_still_serves_after_the_network_changes(saved):
    assert not refresh_descriptors(Walker(saved).map, walks.registrar())
    walker = Walker(saved, localize_only=True)
    for keyframe in walker.map.keyframes.values():
        keyframe.descriptor = np.ones(7, np.float32)
    assert refresh_descriptors(walker.map, walks.registrar())
    assert_near(walker.find(9).T_map_base, true_base(9))


@pytest.mark.parametrize("kind", ["blank_wall", "corridor"])
def test_sliding_along_a_wall_is_never_a_confident_wrong_pose(kind):
    place, walker = walks.scene(kind, 0), Walker(find_floor=False)
    start = walks.elsewhere(kind).T_world_sensor
    along = np.eye(4)
    along[:3, 3] = 0.4 * (np.diff(place.roam, axis=0)[0] == np.diff(place.roam, axis=0).max())
    first = walker.see(synthetic.render(place, start, walks.CAMERA).frame())
    second = walker.see(synthetic.render(place, along @ start, walks.CAMERA).frame())
    if first and second:
        truth = T_BODY_OPTICAL @ invert(start) @ along @ start @ invert(T_BODY_OPTICAL)
        error = twist_of(invert(second.T_map_base) @ truth)
        assert np.linalg.norm(error[:3]) < 0.1 or error @ np.linalg.solve(second.covariance, error) < 38
    else:
        # What has no pose leaves nothing behind, and a map can only start at the identity.
        posed = [estimate for estimate in (first, second) if estimate]
        assert len(walker.map) == len(walker.map.waypoints) == len(posed)
        for estimate in posed:
            np.testing.assert_allclose(estimate.T_map_base, np.eye(4), atol=1e-9)
