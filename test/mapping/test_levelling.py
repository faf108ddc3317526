import numpy as np
import pytest
import walks
from posed_maps import room_map
from recordings import rigid
from walker import Walker

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.floor import Patches, find_up
from v3reg_ros.mapping.levelling import first_level, level_segment, tilt_of
from v3reg_ros.mapping.map_file import Snapshot
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.observation import Observation


def degrees_between(first, second):
    return np.degrees(np.arccos(min(first @ second, 1)))


def test_a_tilted_map_is_levelled_with_its_floor_at_zero():
    keyframes = room_map(T_map_room=rigid((15, -20, 40), (3e5, 5e6, 80)))
    assert np.degrees(tilt_of(keyframes.segment(0))) > 20
    level_segment(keyframes, 0)
    truth, found = walks.view(0).T_world_sensor, keyframes.keyframes[0].pose
    assert degrees_between(found[2, :3], truth[2, :3]) < 0.5 and abs(found[2, 3] - truth[2, 3]) < 0.03
    assert np.linalg.norm(found[:2, 3] - (3e5, 5e6)) < 3


def test_one_wall_does_not_say_which_way_is_up():
    y, z = np.random.default_rng(0).uniform(-1, 1, (2, 4000))
    wall = np.column_stack([2 + 0.002 * np.sin(900 * y), y, z])
    assert find_up(Patches.of(wall, np.zeros(3)).normals, np.array([0, 0, 1.0])) is None


@pytest.mark.parametrize("base", ["optical", "mounted level", "with odometry"])
def test_a_base_that_says_where_z_is_stays_as_it_is(base):
    sample = walks.view(0)
    T_base_sensor = {"optical": np.eye(4), "mounted level": sample.T_world_sensor}.get(base, T_BODY_OPTICAL)
    seen = Observation(sample.frame(), 0.0, T_base_sensor, np.eye(4) if base == "with odometry" else None)
    assert first_level(seen.frame.points, seen) is None


def test_a_hand_held_camera_starts_a_level_map_and_a_loaded_map_keeps_its_frame(tmp_path):
    truth = walks.view(0).T_world_sensor @ invert(T_BODY_OPTICAL)
    first = Walker().see(0)
    assert degrees_between(first.T_map_base[2, :3], truth[2, :3]) < 1.5
    np.testing.assert_allclose(first.T_map_odom, np.eye(4), atol=1e-9)

    tilted = Walker(find_floor=False)
    np.testing.assert_allclose(tilted.see(0).T_map_base, np.eye(4), atol=1e-9)
    Snapshot.of(tilted.map).write(tmp_path / "tilted.v3map")
    later = Walker(tmp_path / "tilted.v3map")
    later.find(0), later.see(3), later.see(6)
    assert len(later.map) > 1 and [each.session for each in later.map.waypoints][:2] == [0, 1]
    np.testing.assert_allclose(later.map.keyframes[0].pose, T_BODY_OPTICAL, atol=1e-9)
