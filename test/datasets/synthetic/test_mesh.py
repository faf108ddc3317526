import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.synthetic import Camera
from v3reg_ros.datasets.synthetic.mesh import Mesh
from v3reg_ros.datasets.synthetic.solids import BOX, CYLINDER, Builder

# The facets of a round solid are off its surface by at most this share of its radius.
SAG = 0.01


def scattered_solids(rng):
    b = Builder(rng)
    for _ in range(5):
        for shape in range(3):
            spot, size = b.at(*rng.uniform(-2, 2, 3), *rng.uniform(-3, 3, 2)), rng.uniform(0.2, 2.5, 3)
            if shape == CYLINDER:
                spot.cylinder((0, 0, 0), size[0], size[2], b.material("paint"))
            else:
                (spot.box if shape == BOX else spot.sphere)((0, 0, 0), size, b.material("paint"))
    return b.solids()


def gauge(solids, points):
    """(solids, points): under 1 inside a solid, 1 on it."""
    unit = (points - solids.centre[:, None]) @ solids.rotation / solids.half[:, None]
    x, y, z = np.moveaxis(abs(unit), -1, 0)
    by_shape = [np.maximum(np.maximum(x, y), z), np.maximum(np.hypot(x, y), z), np.sqrt(x**2 + y**2 + z**2)]
    return np.choose(solids.shape[:, None], by_shape)


@pytest.fixture(params=[(kind, seed) for kind in ("camera", "lidar") for seed in range(4)], ids=str)
def cast(request):
    kind, seed = request.param
    rng = np.random.default_rng(seed)
    solids, T = scattered_solids(rng), np.eye(4)
    T[:3, :3] = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    T[:3, 3] = next(point for point in rng.uniform(-1, 1, (200, 3)) if solids.clearance(point) > 0.05)
    if kind == "lidar":
        return solids, T[:3, 3], Mesh(solids).cast_lidar(T, np.linspace(-1.2, 1.2, 10), 64)
    return solids, T[:3, 3], Mesh(solids).cast_camera(T, Camera(32, 24, focal=12).intrinsics, (24, 32))


def test_rays_end_on_the_surface_of_the_solid_they_name(cast):
    solids, _, hits = cast
    hit = hits.solid >= 0
    assert hit.sum() > 30
    levels = gauge(solids, hits.points[:, hit].T)
    levels, flat = levels[hits.solid[hit], np.arange(hit.sum())], solids.shape[hits.solid[hit]] == BOX
    np.testing.assert_allclose(levels[flat], 1, atol=1e-4)
    assert (abs(levels - 1) < SAG).all()


def test_no_ray_passes_through_a_solid(cast):
    solids, origin, hits = cast
    lengths = np.where(hits.solid < 0, 7, hits.distance)
    for share in np.linspace(0.02, 0.99, 40):
        levels = gauge(solids, origin + (hits.rays * lengths * share).reshape(3, -1).T).min(axis=1)
        assert (levels > 1 - np.where(solids.shape == BOX, 1e-4, SAG)).all()


def test_normals_are_the_gradient_of_the_surface(cast):
    solids, _, hits = cast
    hit = hits.solid >= 0
    points, own = hits.points[:, hit].T.astype(float), (hits.solid[hit], np.arange(hit.sum()))
    gradient = np.array([(gauge(solids, points + step) - gauge(solids, points))[own] for step in 1e-7 * np.eye(3)])
    error = np.linalg.norm(gradient / np.linalg.norm(gradient, axis=0) - hits.normals[:, hit], axis=0)
    assert (error[solids.shape[own[0]] == BOX] < 2e-3).all()
    assert np.percentile(error, 90) < 0.1


def test_a_mesh_in_a_setting_is_hit_as_if_they_were_one():
    first, second = (scattered_solids(np.random.default_rng(seed)) for seed in (0, 1))
    view = (np.eye(4) - 5 * np.eye(4, k=1) * [0, 0, 0, 1], Camera(32, 24).intrinsics, (24, 32))
    apart, whole = Mesh(second, Mesh(first)).cast_camera(*view), Mesh(first + second).cast_camera(*view)
    assert {0, 1} <= set(whole.solid.ravel() // len(first.shape))
    np.testing.assert_array_equal(apart.solid, whole.solid)
    np.testing.assert_allclose(apart.points, whole.points, atol=1e-5)
