from dataclasses import replace

import cv2
import numpy as np
import pytest

from v3reg_ros.datasets.synthetic import KINDS, Camera, Lidar, draw_views, make_scene, pose, render
from v3reg_ros.datasets.synthetic.albedo import Mipmaps
from v3reg_ros.datasets.synthetic.imagery import draw_texture
from v3reg_ros.datasets.synthetic.mesh import Mesh
from v3reg_ros.datasets.synthetic.solids import Builder, Material
from v3reg_ros.geometry.camera import project, unproject
from v3reg_ros.geometry.se3 import invert, transform_points

IDEAL = Camera.ideal(160, 120)


@pytest.fixture(scope="module")
def room():
    return make_scene("room", 1)


@pytest.fixture(scope="module")
def wall():
    return make_scene("blank_wall", 0)


@pytest.fixture(scope="module")
def street():
    return make_scene("street", 2)


def facing_wall(distance):
    return pose(IDEAL, (0, 2 - distance, 1.5), np.pi / 2)


def reprojected(points, T_camera_points, sample):
    """Which points the sample's depth image sees, and their pixels."""
    local = transform_points(T_camera_points, points)
    pixels, seen = project(local, sample.intrinsics, sample.depth.shape)
    columns, rows = np.floor(pixels[seen] + 0.5).astype(int).T
    agrees = abs(sample.depth[rows, columns] / local[seen, 2] - 1) < 0.03
    return np.flatnonzero(seen)[agrees], (rows[agrees], columns[agrees]), agrees.mean()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_a_frame_that_is_the_same_each_time(kind):
    sensor = Lidar(16, 256, camera=Camera(64, 48)) if kind == "street" else Camera(64, 48)
    first, again = (draw_views(make_scene(kind, 3), 1, 5, sensor, person=True).samples[0] for _ in range(2))
    assert len(first.frame().points) > 1000
    assert 30 < first.color.mean() < 240
    np.testing.assert_array_equal(first.color, again.color)
    np.testing.assert_array_equal(first.frame().points, again.frame().points)


def test_seeds_give_different_rooms():
    assert len({make_scene("room", seed).solids.centre.tobytes() for seed in range(8)}) == 8


def test_an_ideal_camera_measures_a_wall_exactly(wall):
    sample = render(wall, pose(IDEAL, (0.3, 0.2, 1.4), 1.2, -0.2, 0.3), IDEAL)
    assert sample.depth.all()
    world = transform_points(sample.T_world_sensor, unproject(sample.depth, sample.intrinsics))
    np.testing.assert_allclose(world[:, 1], 2, atol=1e-5)


def test_a_surface_has_the_same_colour_from_another_place(room):
    a = render(room, pose(IDEAL, (0.0, 0.0, 1.6), 0.6, -0.3), IDEAL)
    b = render(room, pose(IDEAL, (0.5, -0.5, 1.4), 0.9, -0.2, 0.2), IDEAL)
    which, pixels, _ = reprojected(unproject(a.depth, a.intrinsics), invert(b.T_world_sensor) @ a.T_world_sensor, b)
    assert len(which) > 3000
    assert np.median(abs(a.color[a.depth > 0][which].astype(int) - b.color[pixels])) <= 2


def test_distant_texture_blurs_rather_than_aliases():
    b, books = Builder(np.random.default_rng(0)), Mipmaps([draw_texture("books", 0, None)])
    b.box((0, 2.5, -5), (20, 1, 20), Material(0, (1, 1, 1), 1))
    hits = Mesh(b.solids()).cast_camera(facing_wall(1), IDEAL.intrinsics, IDEAL.shape)
    spreads = [books.albedo(b.solids(), hits, 1 / size)[..., 0].std() for size in (1e-3, 0.1, 2)]
    assert spreads[0] > 1.5 * spreads[1] > 10 * spreads[2]


def test_depth_noise_is_unbiased_correlated_and_grows_with_range(wall):
    near, far = (render(wall, facing_wall(distance), Camera(holes=0)).depth - distance for distance in (1, 4))
    assert 0.0005 < near.std() < 0.003
    assert far.std() > 10 * near.std()
    assert abs(far.mean()) < 0.01
    assert np.corrcoef(far[:, 1:].ravel(), far[:, :-1].ravel())[0, 1] > 0.4
    assert len(np.unique(far)) < 12


def test_depth_has_holes_at_edges_and_beyond_its_range(room, wall):
    T = pose(IDEAL, (0, 0, 1.3), 0.6, -0.3)
    exact, holed = (render(room, T, replace(IDEAL, holes=amount)).depth for amount in (0, 1))
    edge = cv2.morphologyEx(exact, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0.4
    assert (holed[edge] == 0).mean() > 0.3
    assert (holed[~edge] == 0).mean() < 0.1
    assert not render(wall, facing_wall(4), replace(IDEAL, max_range=3.0)).depth.any()


@pytest.mark.parametrize("fault", ["blur", "vignetting", "exposure", "pixel_noise"])
def test_each_colour_fault_changes_the_colour_alone(room, fault):
    T = pose(IDEAL, (0, 0, 1.5), 0.6, -0.3)
    ideal, faulty = render(room, T, IDEAL), render(room, T, replace(IDEAL, **{fault: 1.0}))
    assert 0.3 < abs(ideal.color.astype(int) - faulty.color).mean() < 40
    np.testing.assert_array_equal(ideal.depth, faulty.depth)


def test_views_do_not_share_their_noise(wall):
    a, b = (render(wall, pose(IDEAL, (x, 0, 1.5), np.pi / 2), Camera(holes=0)).depth for x in (0, 0.2))
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.2


def test_a_person_stands_somewhere_else_in_each_view(wall):
    a, b = (render(wall, facing_wall(3.5), IDEAL, seed, person=True).depth < 3.45 for seed in (0, 1))
    assert a.mean() > 0.02 and b.mean() > 0.02
    assert (a & b).sum() < 0.7 * (a | b).sum()


@pytest.mark.parametrize("beams", [16, 32, 64])
def test_a_scan_has_a_ring_for_each_beam_and_the_road_below_it(street, beams):
    lidar = Lidar(beams, 256, range_noise=0, camera=Camera(32, 16))
    points = render(street, pose(lidar, (20, 0, 1.7), 0.3), lidar).points
    elevations = np.sort(np.arcsin(points[:, 2] / np.linalg.norm(points, axis=1)))
    assert (np.diff(elevations) > 1e-3).sum() == beams - 1
    assert np.percentile(points[:, 2], 10) == pytest.approx(-1.7, abs=0.021)


def test_a_scan_lands_on_what_its_camera_sees(street):
    camera = Camera(480, 160, 280, max_range=200, depth_noise=0, holes=0)
    lidar = Lidar(32, 512, range_noise=0, camera=camera)
    scan = render(street, pose(lidar, (20, 1, 1.7), -0.4, 0.02, -0.03), lidar)
    view = render(street, scan.T_world_sensor @ invert(scan.T_camera_sensor), camera)
    which, _, share = reprojected(scan.points, scan.T_camera_sensor, view)
    assert len(which) > 1000 and share > 0.9
    assert np.corrcoef(scan.color.ravel(), view.color.ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: make_scene("cave", 0), "choose from room"),
        (lambda: make_scene("room", -1), "seed"),
        (lambda: Camera(8, 240), "16 to 8192"),
        (lambda: Camera(focal=-1), "focal length"),
        (lambda: Camera(max_range=0.1), "min_range < max_range"),
        (lambda: Camera(blur=float("nan")), "blur"),
        (lambda: Lidar(beams=40), "16, 32 or 64"),
        (lambda: Lidar(steps=0), "steps"),
        (lambda: render(make_scene("blank_wall", 0), np.eye(3)), "pose"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
