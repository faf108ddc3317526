import numpy as np
import pytest
from scipy.spatial import cKDTree

from v3reg_ros.datasets.synthetic import ASSET_KINDS, Camera, Lidar, draw_camera, draw_views, make_scene, pose, render
from v3reg_ros.datasets.synthetic.architecture import Room, connect, divide
from v3reg_ros.datasets.synthetic.lighting import Lamp, Lights
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.solids import MIRROR, PLAIN, Builder, Material
from v3reg_ros.geometry.camera import unproject
from v3reg_ros.geometry.se3 import transform_points

IDEAL = Camera.ideal(160, 120)


@pytest.mark.parametrize("kind", ASSET_KINDS)
def test_every_kind_gives_a_frame_that_is_the_same_each_time(assets, kind):
    camera = draw_camera(np.random.default_rng(len(kind)), scale=0.5)
    scenes = make_scene(kind, 3, assets), make_scene(kind, 3, assets.path)
    first, again = (draw_views(scene, 1, 5, camera, person=True).samples[0] for scene in scenes)
    assert (first.depth > 0).mean() > 0.4 and 30 < first.color.mean() < 240
    np.testing.assert_array_equal(first.color, again.color)
    np.testing.assert_array_equal(first.depth, again.depth)


@pytest.mark.parametrize("kind", ASSET_KINDS)
def test_views_cluster_and_their_poses_bring_their_depth_together(assets, kind):
    views = draw_views(make_scene(kind, 1, assets), 24, 0, IDEAL)
    assert len(views.pairs(overlap=(0.02, 0.3))) > 50
    pair = views.pair(*views.pairs(overlap=(0.25, 1))[0])
    source, target = (unproject(it.depth, it.intrinsics) for it in (pair.source, pair.target))
    gaps = cKDTree(target).query(transform_points(pair.T_target_source, source[::7]), distance_upper_bound=0.05)[0]
    assert np.isfinite(gaps).mean() > 0.15


def test_a_furnished_scene_refuses_a_lidar(assets):
    with pytest.raises(ValueError, match="give a Camera"):
        draw_views(make_scene("photo", 0, assets), 2, sensor=Lidar())


@pytest.mark.parametrize("seed", range(20))
def test_every_room_of_a_plan_has_a_way_in(seed):
    rng = np.random.default_rng(seed)
    rooms = [Room(cell, 2.5) for cell in divide(rng, np.array([(0, 0), rng.uniform((5.5, 3.4), (9.5, 6.5))]), 4)]
    connect(rng, rooms)
    assert all(any(it.kind != "window" for side in room.openings for it in side) for room in rooms)


def floor_under_a_lamp(gloss):
    """A lamp at x = -1, and a slab whose shadow falls about x = 1."""
    b = Builder(np.random.default_rng(0))
    b.box((0, 0, -0.1), (8, 8, 0.1), Material(PLAIN, (0.7, 0.7, 0.7), 1, gloss=gloss))
    b.box((0, 0, 1), (0.4, 0.4, 0.02), Material(PLAIN, (1, 0, 0), 1))
    bounds, lights = (
        np.array([[-4, -4, -0.1], [4, 4, 3]]),
        Lights(np.full((3, 3), 0.1), (Lamp((-1, 0, 2), (1, 1, 1), 3),)),
    )
    return Scene("floor", b.solids(), tuple(b.textures), bounds, bounds, bounds, np.zeros((0, 3)), lights=lights)


def looking_down(scene, x):
    return render(scene, pose(IDEAL, (x, 0, 0.5), 0, -np.pi / 2), IDEAL)


def test_a_lamp_casts_a_shadow():
    scene = floor_under_a_lamp(0)
    shaded, lit = (int(looking_down(scene, x).color[60, 80, 1]) for x in (1, -3))
    assert shaded < 0.85 * lit


def test_a_highlight_shows_only_from_the_lamps_mirror_direction():
    matt, glossy = floor_under_a_lamp(0), floor_under_a_lamp(0.5)
    facing, aside = (
        int(looking_down(glossy, x).color[60, 80, 1]) - int(looking_down(matt, x).color[60, 80, 1]) for x in (-1, -3)
    )
    assert facing > 30 and aside < 5


def test_a_mirror_gives_the_depth_of_its_reflection():
    assert looking_down(floor_under_a_lamp(MIRROR), 0).depth[60, 80] == pytest.approx(1.5, abs=0.01)
