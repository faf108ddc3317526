"""What stands in for each primitive within a graph gives the primitive's own answer."""

import pytest
import torch

from v3reg_ros.geometry import linalg, padding
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.voxels import downsample
from v3reg_ros.graphs import Graphs, running
from v3reg_ros.model.matching import optimal_transport
from v3reg_ros.trees import flatten, rebuild


@pytest.fixture(params=range(3), autouse=True)
def seeded(request):
    torch.manual_seed(request.param)


def padded(function, *arguments):
    with running(Graphs(torch.device("cpu"), None)):
        return function(*arguments)


def test_elimination_solves_as_lapack_does():
    scales = torch.logspace(-1, 2, 6)
    A, b = torch.randn(9, 6, 20) * scales[:, None], torch.randn(9, 6) * scales
    system = torch.cat([A @ A.mT, b[..., None]], dim=-1)
    found, expected = padded(linalg.solve, system), linalg.solve(system.double())
    torch.testing.assert_close(found * scales, expected.float() * scales, rtol=0, atol=1e-5)


@pytest.mark.parametrize("spread", [(1, 1, 1), (1, 0.5, 0), (50, 0.5, -0.1), (1e-9, 1e-9, 1e-9)])
def test_quaternions_find_the_rotation_that_an_svd_finds(spread):
    U, V = (linalg.nearest_rotation(torch.randn(50, 3, 3)) for _ in range(2))
    M = U * torch.tensor(spread) @ V
    torch.testing.assert_close(padded(linalg.nearest_rotation, M), U @ V, rtol=0, atol=2e-4)


def test_no_matches_still_give_a_rotation():
    R = padded(linalg.nearest_rotation, torch.zeros(3, 3))
    torch.testing.assert_close(R @ R.T, torch.eye(3))


def test_squaring_finds_the_extreme_axes():
    axes = linalg.nearest_rotation(torch.randn(3, 3))
    least, largest = padded(linalg.extreme_axes, axes * torch.tensor([0.1, 5, 5.1]) @ axes.T)
    assert abs(least @ axes[:, 0]) > 0.9999 and abs(largest @ axes[:, 2]) > 0.9999


def test_two_parallel_directions_still_give_a_frame():
    direction = torch.nn.functional.normalize(torch.randn(3), dim=0)
    frame = linalg.frame_of(direction, -direction)
    torch.testing.assert_close(frame.T @ frame, torch.eye(3))
    assert torch.linalg.det(frame) > 0


def test_a_capacity_always_leaves_a_row_of_padding_and_seldom_changes():
    lengths = [padded(padding.capacity, size, 100) for size in range(600)]
    assert all(length > size for size, length in enumerate(lengths)) and set(lengths) == {128, 256, 512, 1024}


def test_padding_changes_no_voxel_and_no_range():
    points = torch.randn(700, 3) + torch.tensor([0, 0, 4])
    longer = padded(padding.pad, points, 1000)
    (means, voxel), (expected, its) = padded(downsample, longer, 0.5), downsample(points, 0.5)
    torch.testing.assert_close(means[: len(expected)], expected)
    assert torch.equal(voxel[:700], its) and (means[len(expected) :] == padding.FAR).all()
    queries = 3 * torch.randn(3, 5000)
    maps = padded(RangeMap.build, longer), RangeMap.build(points)
    assert torch.equal(*(it.eroded().lookup(queries)[1] for it in maps))


@pytest.mark.parametrize("rounds", [1, 3])
def test_padding_takes_no_mass_in_optimal_transport(rounds):
    scores = 3 * torch.randn(7, 9)
    longer = torch.nn.functional.pad(scores, (0, 20, 0, 30), value=-torch.inf)
    found = optimal_transport(longer, rounds, torch.arange(37) < 7, torch.arange(29) < 9)
    torch.testing.assert_close(found[:7, :9], optimal_transport(scores, rounds)[:7, :9])


def test_a_tree_comes_back_whole_and_its_shape_ignores_values():
    def tree(length):
        return {"map": RangeMap(*torch.rand(4, length)), "rest": (float(torch.rand(())), [None, 3, "text"])}

    first = tree(2)
    leaves, shape = flatten(first)
    again = rebuild(shape, leaves)
    assert again["rest"] == first["rest"] and again["map"].cell is first["map"].cell
    assert shape == flatten(tree(2))[1] != flatten(tree(3))[1]
