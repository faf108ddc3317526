import numpy as np
import pytest
import walks
from posed_maps import ROUND, WALLS, posed_map, room_map, with_visitor
from recordings import rigid

from v3reg_ros.mapping.grid import MOST_CELLS, GridBuilder
from v3reg_ros.mapping.grid_settings import GridConfig
from v3reg_ros.mapping.ray_casting import FREE, OCCUPIED, UNKNOWN
from v3reg_ros.mapping.sessions import paths_of

TABLE, OPEN_FLOOR = np.array([[-0.8, 0.55]]), np.array([[0.7, 0.6]])


def grid_of(keyframes, **settings):
    builder = GridBuilder(GridConfig(**settings))
    assert builder.update(keyframes.segment(0))
    return builder.grid()


def places(grid, kind):
    return (np.argwhere(grid.cells == kind)[:, ::-1] + 0.5) * grid.resolution + grid.origin[:2]


def distance_to(grid, kind, place):
    return np.linalg.norm(places(grid, kind) - place[..., :2], axis=1).min()


@pytest.mark.parametrize("shift", [(0, 0, -1.45), (456789.0, 5431234.0, 115.0)])
def test_walls_and_furniture_are_occupied_the_floor_is_free_and_outside_is_unknown(shift):
    grid = grid_of(room_map(T_map_room=rigid(translation=shift)))
    assert abs(grid.origin[2] - shift[2]) < 0.05 and grid.resolution == 0.05
    assert grid.at(TABLE + shift[:2]) == OCCUPIED and grid.at(OPEN_FLOOR + shift[:2]) == FREE
    assert (np.abs(places(grid, FREE) - shift[:2]) < WALLS + 0.15).all(axis=1).mean() > 0.99
    np.testing.assert_allclose(np.percentile(places(grid, OCCUPIED) - shift[:2], [1, 99], 0), [-WALLS, WALLS], atol=0.2)
    assert (grid.cells[[0, -1]] == UNKNOWN).all()


def test_a_robot_fits_over_what_is_below_the_least_height():
    assert distance_to(grid_of(room_map(), min_height=0.9), OCCUPIED, TABLE) > 0.3


def test_a_visitor_is_an_obstacle_until_other_keyframes_see_through():
    visited, middle = with_visitor(30)
    assert distance_to(grid_of(room_map([0, 6], more=[visited])), OCCUPIED, middle) < 0.1
    assert distance_to(grid_of(room_map([*ROUND, 29, 31], more=[visited])), OCCUPIED, middle) > 0.15


def test_it_follows_corrections_a_few_keyframes_at_a_time():
    keyframes, builder = room_map(), GridBuilder(GridConfig())
    own, truth = keyframes.segment(0), grid_of(keyframes)
    poses = [each.pose for each in own]
    for keyframe in own[5:]:
        keyframe.pose = rigid((0, 0, 12), (0.4, 0, 0)) @ keyframe.pose
    builder.update([*own, *room_map([3], rigid(translation=(9, 0, 0))).segment(0)])
    for keyframe, pose in zip(own, poses, strict=True):
        keyframe.pose = pose
    assert [builder.update(own, most=2) for _ in range(3)] == [False, False, True]
    for kind in (FREE, OCCUPIED):
        np.testing.assert_allclose(places(builder.grid(), kind), places(truth, kind), atol=1e-6)


def test_the_path_is_free_but_a_jump_is_no_path():
    keyframes, builder = room_map([0]), GridBuilder(GridConfig())
    builder.update(keyframes.segment(0))
    path = np.column_stack([[*np.arange(0, 1, 0.1), 6, 6.1], np.full(12, -1.0), np.zeros(12)])
    grid = builder.grid([path, *paths_of(list(keyframes.waypoints))])
    assert (grid.at(path) == FREE).all() and grid.at(np.array([[4, -1.0]])) == UNKNOWN


@pytest.mark.parametrize(("height", "kind"), [(0.05, FREE), (1.4, OCCUPIED)], ids=["driven", "carried"])
def test_only_a_base_on_the_floor_clears_an_obstacle_on_its_path(height, kind):
    (builder := GridBuilder(GridConfig())).update(room_map().segment(0))
    assert builder.grid([np.column_stack([TABLE + [(-0.1, 0), (0.1, 0)], [height] * 2])]).at(TABLE) == kind


def test_a_street_gets_larger_cells_and_a_far_flung_map_stays_bounded():
    scans = [walks.scan(step) for step in (0, 4)]
    keyframes = posed_map([(scan.frame(), scan.T_world_sensor) for scan in scans], voxel=0.3)
    grid = grid_of(keyframes)
    assert grid.resolution == 0.2 and (grid.cells == OCCUPIED).any()
    assert grid.at(walks.scan(7).T_world_sensor[None, :3, 3]) == FREE
    keyframes.keyframes[1].pose = rigid(translation=(3000, 3000, 0)) @ keyframes.keyframes[1].pose
    assert GridBuilder(GridConfig()).resolution_for(keyframes.segment(0)) > 3000 / MOST_CELLS**0.5
