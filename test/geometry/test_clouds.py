import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from v3reg_ros.geometry.camera import project, unproject
from v3reg_ros.geometry.descriptor import angle_histograms
from v3reg_ros.geometry.ground import find_ground
from v3reg_ros.geometry.neighbours import nearest, nearest_field, slot_at
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.range_map import range_map, ranges_at
from v3reg_ros.geometry.vectors import atan2
from v3reg_ros.geometry.voxels import downsample, fit_voxel
from v3reg_ros.pose.hypotheses import consistent_poses

pytestmark = pytest.mark.parametrize("seed", range(3))
K = np.array([[100.0, 0, 59.5], [0, 110, 44.5], [0, 0, 1]])


def single(values):
    return np.ascontiguousarray(values, np.float32)


def hills(random, count=20_000, size=2.0):
    x, y = random.uniform(-size, size, (2, count))
    return single(np.stack([x, y, 3 + 0.2 * np.sin(2 * x) * np.cos(3 * y)], 1))


def test_unprojected_pixels_project_back(seed):
    depth = np.random.default_rng(seed).uniform(0.5, 5, (90, 120))
    pixels, inside = project(unproject(depth, K, stride=3), K, depth.shape)
    assert inside.all()
    np.testing.assert_allclose(pixels, np.mgrid[1:90:3, 1:120:3][::-1].reshape(2, -1).T, atol=1e-3)


def test_voxels_are_means_in_an_order_of_their_own(seed):
    random = np.random.default_rng(seed)
    points = hills(random, 3000)
    means, voxel = downsample(points, 0.3)
    assert len(means) == len(np.unique(np.floor(points / 0.3), axis=0))
    np.testing.assert_allclose(means[7], points[voxel == 7].mean(0), atol=1e-5)
    np.testing.assert_allclose(downsample(points[random.permutation(3000)], 0.3)[0], means, atol=1e-5)


@pytest.mark.parametrize("size", [0.3, 2.0, 20.0])
def test_the_voxel_keeps_any_scene_within_the_budget(seed, size):
    points = hills(np.random.default_rng(seed), size=size)
    assert 900 <= len(downsample(points, fit_voxel(points, 0.06, 1000, 2000))[0]) <= 2200


@pytest.mark.parametrize(("count", "k"), [(1, 3), (31, 40), (500, 1), (3000, 16)])
def test_the_nearest_points_are_a_kd_trees_in_any_order(seed, count, k):
    random = np.random.default_rng(seed)
    points, queries = hills(random, count), hills(random, 100, size=3)
    for cloud in (points, downsample(points, 0.01)[0]):
        distances, indices = nearest(queries, cloud, k)
        expected = KDTree(cloud).query(queries, range(1, min(k, len(cloud)) + 1))[0]
        np.testing.assert_allclose(distances, expected, atol=1e-4)
        np.testing.assert_allclose(np.linalg.norm(cloud[indices] - queries[:, None], axis=2), expected, atol=1e-4)


def test_the_field_finds_a_point_within_a_cell_of_the_nearest(seed):
    random = np.random.default_rng(seed)
    points, queries = downsample(hills(random), 0.1)[0], hills(random, 2000) + single([0, 0, 0.05])
    field = nearest_field(points, 0.1)
    found = points[[field[slot_at(field, 0.1, query)] for query in queries]]
    detour = np.linalg.norm(found - queries, axis=1) - nearest(queries, points, 1).distances[:, 0]
    assert (detour < 0.1).mean() > 0.95


def test_normals_agree_with_an_eigendecomposition_and_face_the_origin(seed):
    random = np.random.default_rng(seed)
    turns = Rotation.from_rotvec(random.normal(size=(200, 3))).as_matrix()
    patches = random.normal(size=(200, 12, 3)) * [1, 0.7, 0.05] @ turns + 20
    expected = np.array([np.linalg.eigh(np.cov(patch.T))[1][:, 0] for patch in patches])
    normals = plane_normals(single(patches.reshape(-1, 3)), np.arange(2400).reshape(200, 12).repeat(12, 0), 12)[::12]
    assert np.abs((normals * expected).sum(1)).min() > 0.9999 and (normals * patches[:, 0]).sum(1).max() <= 0


def test_angle_histograms_sum_to_one_and_do_not_turn_with_the_cloud(seed):
    random = np.random.default_rng(seed)
    points = hills(random, 1000)
    near = nearest(points, points, 16)
    cloud = np.stack([points, plane_normals(points, near.indices, 10)], axis=1)
    turned = cloud @ Rotation.from_rotvec(random.normal(size=3)).as_matrix()
    before, after = (angle_histograms(single(it.reshape(-1, 6)), *near, 0.15) for it in (cloud, turned))
    np.testing.assert_allclose(before.reshape(-1, 3, 11).sum(2), 1, atol=1e-5)
    np.testing.assert_allclose(before, after, atol=1e-3)


def test_the_quick_arctangent_is_the_librarys(seed):
    for y, x in [*np.random.default_rng(seed).normal(size=(200, 2)), (0, 0), (0, -1), (1, 0), (-1, 0)]:
        assert atan2(y, x) == pytest.approx(np.arctan2(y, x), abs=2e-5)


def test_the_range_map_tells_in_front_from_behind_and_unseen(seed):
    points = hills(np.random.default_rng(seed))
    grid = range_map(points, np.eye(4))
    (distance, seen), (_, eroded), (_, behind) = (
        np.transpose([ranges_at(it, point) for point in side * points[:500]])
        for it, side in ((grid, 1), (grid.eroded(), 1), (grid, -1))
    )
    assert (seen <= distance + 1e-5).all() and (seen > distance - 0.15).all()
    assert (eroded <= seen).all() and np.isinf(behind).all()


def test_the_ground_is_found_whichever_way_up_the_scan_is(seed):
    random = np.random.default_rng(seed)
    road = np.c_[random.uniform(-30, 30, (8000, 2)), np.full(8000, -1.7)]
    wall = np.c_[random.uniform(-30, 30, 1500), random.choice([-9, 9], 1500), random.uniform(-1, 2, 1500)]
    turn = Rotation.from_rotvec(2 * random.normal(size=3)).as_matrix()
    ground, up = find_ground(single(np.r_[road, wall] @ turn.T), 0.6)
    assert ground[:8000].mean() > 0.98 and ground[8000:].mean() < 0.05
    assert up @ single(turn[:, 2]) > 0.999


def test_consensus_survives_one_right_match_in_a_hundred(seed):
    random = np.random.default_rng(seed)
    source, target = random.uniform(-2, 2, (2, 1500, 6))
    for side in (source, target):
        side[:, 3:] /= np.linalg.norm(side[:, 3:], axis=1, keepdims=True)
    R, t = Rotation.from_rotvec(random.normal(size=3)).as_matrix(), random.normal(size=3)
    target[50::100] = np.c_[source[50::100, :3] @ R.T + t + random.normal(0, 0.01, (15, 3)), source[50::100, 3:] @ R.T]
    poses = consistent_poses(single(source), single(target), 200, 0.08)
    assert np.abs(poses[:, :3] - np.c_[R, t]).max((1, 2)).min() < 0.05
