import cv2
import numpy as np
import pytest
from recordings import random_rigid
from walks import assert_near, registrar, scan, view

from v3reg_ros import Frame
from v3reg_ros.clouds.virtual_views import with_virtual_views
from v3reg_ros.config import load_config
from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.frame import UNSEEN, colors_of
from v3reg_ros.geometry.se3 import invert

INDOOR = load_config("indoor").surface


def cloud(step, seed=0):
    return Cloud.from_frame(view(step).frame()).moved(random_rigid(seed))


@pytest.mark.parametrize("known", [True, False])
def test_a_cloud_in_any_frame_is_drawn_upright_from_its_camera(known):
    given = cloud(0)
    frame = Frame.from_points(given.points, given.viewpoint if known else None, colors=given.colors)
    drawn = with_virtual_views(frame, INDOOR)
    (image,) = drawn.views
    assert_near(image.T_camera_sensor, invert(random_rigid(0)), metres=0.2, degrees=8)
    assert np.linalg.norm(drawn.origin - given.viewpoint) < 0.2
    assert np.median(np.abs(colors_of(given.points, drawn.views).astype(int) - given.colors)) < 4


def test_coloured_clouds_without_origins_are_accepted_and_keep_their_colours():
    source, target = cloud(5, 1), cloud(0, 2)
    key = registrar().encode(Frame.from_points(target.points, colors=target.colors / 255))
    result = registrar().register(Frame.from_points(source.points, colors=source.colors), key)
    assert result.accepted and key.colors.std() > 15
    found = invert(random_rigid(2)) @ result.T_target_source @ random_rigid(1)
    assert_near(found, invert(view(0).T_world_sensor) @ view(5).T_world_sensor)


@pytest.mark.parametrize("paint", ["constant", "black", "height", "grey height", "range"])
def test_painted_colours_are_ignored(paint):
    given = cloud(0)
    values = np.linalg.norm(given.points - given.viewpoint, axis=1) if paint == "range" else given.points[:, 2]
    levels = cv2.normalize(values, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U).reshape(-1, 1)
    colors = cv2.applyColorMap(levels, cv2.COLORMAP_BONE if paint == "grey height" else cv2.COLORMAP_JET)[:, 0]
    if paint in ("constant", "black"):
        colors[:] = (255, 180, 0) if paint == "constant" else 0
    frame = Frame.from_points(given.points, given.viewpoint, colors=colors)
    assert with_virtual_views(frame, INDOOR) is frame


def test_a_scan_gets_views_only_where_it_is_coloured():
    given, config = Cloud.from_frame(scan(0).frame()), load_config("outdoor").surface
    assert len(with_virtual_views(Frame.from_points(given.points, np.zeros(3), colors=given.colors), config).views) == 1
    colors = np.resize(given.colors[(given.colors != UNSEEN).any(axis=1)], given.points.shape)
    assert len(with_virtual_views(Frame.from_points(given.points, np.zeros(3), colors=colors), config).views) == 4


@pytest.mark.parametrize("scale", [(1, 1, 0), (1, 0, 0), (0, 0, 0), (1, 1, 1)])
@pytest.mark.parametrize("origin", [None, (0, 0, 0), (0, 0, 2)])
def test_a_coloured_plane_line_point_or_fog_is_no_error(scale, origin):
    random = np.random.default_rng(0)
    points, colors = random.random((2000, 3)) * scale + (0, 0, 2), random.random((2000, 3))
    assert not registrar().register(Frame.from_points(points, origin, colors=colors), view(0).frame()).accepted
