import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from v3reg_ros.geometry.consensus import consistent_poses

from v3reg_ros.geometry.camera import project, unproject
from v3reg_ros.geometry.ground import find_ground
from v3reg_ros.geometry.neighbours import NearestField, nearest, nearest_exhaustive
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.voxels import downsample, fit_voxel

pytestmark = pytest.mark.parametrize("seed", range(3))
K = np.array([[100.0, 0, 59.5], [0, 110, 44.5], [0, 0, 1]])


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def hills(random, count=20_000, size=2.0):
    x, y = random.uniform(-size, size, (2, count))
    return tensor(np.stack([x, y, 3 + 0.2 * np.sin(2 * x) * np.cos(3 * y)], 1))


def test_unprojected_pixels_project_back(seed):
    depth = np.random.default_rng(seed).uniform(0.5, 5, (90, 120))
    pixels, inside = project(unproject(depth, K, stride=3), K, depth.shape)
    assert inside.all()
    np.testing.assert_allclose(pixels, np.mgrid[1:90:3, 1:120:3][::-1].reshape(2, -1).T, atol=1e-3)


def test_voxels_are_means_in_an_order_of_their_own(seed):
    random = np.random.default_rng(seed)
    points = hills(random, 3000)
    means, voxel = downsample(points, 0.3)
    assert len(means) == len(np.unique(np.floor(points.numpy() / 0.3), axis=0))
    np.testing.assert_allclose(means[7], points[voxel == 7].mean(0), atol=1e-5)
    np.testing.assert_allclose(downsample(points[random.permutation(3000)], 0.3)[0], means, atol=1e-5)


@pytest.mark.parametrize("size", [0.3, 2.0, 20.0])
def test_the_voxel_keeps_any_scene_within_the_budget(seed, size):
    points = hills(np.random.default_rng(seed), size=size)
    assert 900 <= len(downsample(points, fit_voxel(points, 0.06, 1000, 2000))[0]) <= 2200


def test_the_tree_and_the_exhaustive_search_agree(seed):
    random = np.random.default_rng(seed)
    points, queries = hills(random, 500), hills(random, 100)
    np.testing.assert_allclose(nearest(queries, points, 8)[0], nearest_exhaustive(queries, points, 8)[0], atol=1e-4)


def test_the_field_finds_a_point_within_a_cell_of_the_nearest(seed):
    random = np.random.default_rng(seed)
    points, queries = downsample(hills(random), 0.1)[0], hills(random, 2000) + tensor([0, 0, 0.05])
    found = points[NearestField.build(points, 0.1).lookup(queries.T).long()]
    detour = (found - queries).norm(dim=1) - nearest(queries, points, 1)[0][:, 0]
    assert (detour < 0.1).float().mean() > 0.95


def test_normals_agree_with_an_eigendecomposition(seed):
    random = np.random.default_rng(seed)
    turns = Rotation.from_rotvec(random.normal(size=(200, 3))).as_matrix()
    patches = random.normal(size=(200, 12, 3)) * [1, 0.7, 0.05] @ turns + 20
    expected = np.array([np.linalg.eigh(np.cov(patch.T))[1][:, 0] for patch in patches])
    assert np.abs((plane_normals(tensor(patches)).numpy() * expected).sum(1)).min() > 0.9999


def test_the_range_map_tells_in_front_from_behind_and_unseen(seed):
    points = hills(np.random.default_rng(seed))
    ranges = RangeMap.build(points)
    distance, seen = ranges.lookup(points.T)
    assert (seen <= distance + 1e-5).all() and (seen > distance - 0.15).all()
    assert (ranges.eroded().lookup(points.T)[1] <= seen).all()
    assert ranges.lookup(-points.T)[1].isinf().all()


def test_the_ground_is_found_whichever_way_up_the_scan_is(seed):
    random = np.random.default_rng(seed)
    road = np.c_[random.uniform(-30, 30, (8000, 2)), np.full(8000, -1.7)]
    wall = np.c_[random.uniform(-30, 30, 1500), random.choice([-9, 9], 1500), random.uniform(-1, 2, 1500)]
    turn = Rotation.from_rotvec(2 * random.normal(size=3)).as_matrix()
    ground, up = find_ground(tensor(np.r_[road, wall] @ turn.T), 0.6)
    assert ground[:8000].float().mean() > 0.98 and ground[8000:].float().mean() < 0.05
    assert up @ tensor(turn[:, 2]) > 0.999


def test_consensus_survives_one_right_match_in_a_hundred(seed):
    random = np.random.default_rng(seed)
    source, target = random.uniform(-2, 2, (2, 1500, 6))
    for side in (source, target):
        side[:, 3:] /= np.linalg.norm(side[:, 3:], axis=1, keepdims=True)
    R, t = Rotation.from_rotvec(random.normal(size=3)).as_matrix(), random.normal(size=3)
    target[50::100] = np.c_[source[50::100, :3] @ R.T + t + random.normal(0, 0.01, (15, 3)), source[50::100, 3:] @ R.T]
    poses = consistent_poses(tensor(source), tensor(target), 200, 0.08)
    assert (poses[:, :3] - tensor(np.c_[R, t])).abs().amax((1, 2)).min() < 0.05
