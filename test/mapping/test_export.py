import numpy as np
import pytest
import walks
from posed_maps import ROUND, WALLS, posed_map, room_map, with_visitor
from scipy.spatial import KDTree

from v3reg_ros import Frame
from v3reg_ros.frame import UNSEEN, colors_of
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.mapping.export import fused_cloud
from v3reg_ros.mapping.mesh import fused_mesh


def as_points(keyframes, kind):
    if kind == "cloud":
        cloud = fused_cloud(keyframes.segment(0), 0.04)
        return cloud.points, cloud.normals, cloud.colors
    mesh = fused_mesh(keyframes.segment(0), 0.04)
    return np.asarray(mesh.vertices), np.asarray(mesh.vertex_normals), 255 * np.asarray(mesh.vertex_colors)


@pytest.mark.parametrize("kind", ["cloud", "mesh"])
def test_the_room_keeps_its_shape_and_colours_and_loses_its_visitor(kind):
    visited, middle = with_visitor(30)
    points, normals, colors = as_points(room_map([*ROUND, 29, 31], more=[visited]), kind)
    assert np.linalg.norm(points - middle, axis=1).min() > 0.2
    assert (np.abs(points[:, :2]) < WALLS + 0.2).all(axis=1).mean() > 0.99
    assert np.median(normals[np.abs(points[:, 2]) < 0.02, 2]) > 0.95
    frame = (sample := walks.view(12)).frame()
    gaps, closest = KDTree(points).query(transform_points(sample.T_world_sensor, frame.points))
    assert np.percentile(gaps, 85) < 0.05
    assert np.median(np.abs(colors[closest] - colors_of(frame.points, frame.views).astype(float))) < 20


def test_a_speck_that_nothing_contradicts_is_left_out():
    frame, speck = walks.view(0).frame(), np.float32([0, 0, 0.7]) + np.float32(0.02) * np.eye(3, dtype=np.float32)
    dusty = Frame(np.vstack([frame.points, speck]), frame.views, frame.origin)
    assert np.linalg.norm(fused_cloud(posed_map([(dusty, np.eye(4))]).segment(0)).points - speck[0], axis=1).min() > 0.2


def test_a_scans_points_take_their_colour_from_another_keyframes_camera():
    first, second = walks.scan(0), walks.scan(6)
    blind = Frame.from_points(second.frame().points, np.zeros(3))
    cloud = fused_cloud(posed_map([(first.frame(), first.T_world_sensor), (blind, second.T_world_sensor)]).segment(0))
    local = transform_points(np.linalg.inv(first.T_world_sensor), cloud.points)
    grey = (cloud.colors == UNSEEN).all(axis=1)
    ahead = (local[:, 0] > 8) & (local[:, 0] < 16) & (np.abs(local[:, 1]) < 2) & (local[:, 2] < 0)
    assert ahead.sum() > 100 and grey[ahead].mean() < 0.25 and grey[local[:, 0] < -2].all()


def test_a_voxel_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(ValueError, match="too fine.*give"):
        fused_mesh(room_map([0]).segment(0), 0.0002)
