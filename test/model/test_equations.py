"""Each layer against a plain float64 version of its equation."""

import numpy as np
import pytest
import torch
from networks import exact, linear, scrambled
from numpy.testing import assert_allclose
from recordings import random_rigid, rigid
from scipy.ndimage import map_coordinates
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp, softmax

from v3reg_ros.geometry.influence import AXES, KERNEL, KERNEL_REACH, influences
from v3reg_ros.geometry.neighbours import nearest
from v3reg_ros.geometry.projection import Projector
from v3reg_ros.geometry.range_map import range_map
from v3reg_ros.geometry.se3 import apply
from v3reg_ros.model import transformer
from v3reg_ros.model.config import FusionConfig, ModelConfig, TransformerConfig
from v3reg_ros.model.experts import Experts, Router
from v3reg_ros.model.kpconv import KPConv
from v3reg_ros.model.layers import GAIN
from v3reg_ros.model.lgr import local_to_global
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.matching import (
    Transport,
    gaussian_correlation,
    mutual_top_k,
    optimal_transport,
    relative_similarity,
)
from v3reg_ros.model.pyramid import Neighbourhood
from v3reg_ros.model.tacgaf import TACGAF, clipped_residual

unit = torch.nn.functional.normalize


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def layer_norm(layer, x):
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + layer.eps)
    return standard * exact(layer.weight) + exact(layer.bias)


def feed_forward(branch, x):
    return linear(branch[3], np.maximum(linear(branch[1], layer_norm(branch[0], x)), 0))


def wall_camera(shift):
    """A 64x48 camera, `shift` metres to the left, that sees a wall at z = 2."""
    K = np.array([[50.0, 0, 31.5], [0, 50, 23.5], [0, 0, 1]])
    wall = torch.cat([torch.rand(40_000, 2) * 4 - 2, torch.full((40_000, 1), 2.0)], dim=1)
    return Projector.build(K, (48, 64), rigid(translation=(shift, 0, 0)), range_map(wall.numpy(), np.eye(4)), 0.05)


def bilinear(grid, points, shift):
    u, v = 50 * (points[:, 0] + shift) / points[:, 2] + 31.5, 50 * points[:, 1] / points[:, 2] + 23.5
    at = [(v + 0.5) / 8 - 0.5, (u + 0.5) / 8 - 0.5]
    return np.stack([map_coordinates(channel, at, order=1, mode="nearest") for channel in grid.transpose(2, 0, 1)], 1)


def test_lifting_is_the_mean_bilinear_sample_over_the_views():
    points = torch.cat([torch.rand(50, 2) * 1.8 - 0.9, torch.full((50, 1), 2.0)], dim=1)
    grids, shifts = torch.randn(2, 6, 8, 5), (0.0, 0.3)
    lifting = Lifting.build(points.numpy(), [(6, 8)] * 2, [wall_camera(shift) for shift in shifts])
    expected = np.mean([bilinear(exact(g), exact(points), shift) for g, shift in zip(grids, shifts, strict=True)], 0)
    assert_allclose(lifting.sample(torch.cat([torch.randn(1, 5), grids.flatten(0, 2)])), expected, atol=1e-4)
    table = torch.cat([torch.zeros(1, 5), grids.flatten(0, 2)])
    vectors = lifting.unit(table).sample(table)
    assert_allclose(vectors, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-4)


def test_points_outside_behind_or_hidden_take_the_invalid_token():
    points = torch.tensor([[0, 0, 2.0], [1.9, 0, 2], [0, 0, -2], [0, 0, 3]])
    lifting, table = Lifting.build(points.numpy(), [(6, 8)], [wall_camera(0.0)]), torch.randn(49, 5)
    assert lifting.view.tolist() == [0, -1, -1, -1]
    assert_allclose(lifting.sample(table)[1:], table[0].expand(3, 5), atol=1e-6)
    assert_allclose(lifting.unit(table).sample(table)[1:], table[0].expand(3, 5), atol=1e-6)


def neighbourhood(queries, cloud, count, radius, axes):
    found = nearest(queries.numpy(), cloud.numpy(), count)
    sparse = influences(queries.numpy(), cloud.numpy(), *found, radius, AXES.index(axes), np.float32([0, 1, 0]))
    return Neighbourhood(*map(torch.from_numpy, (found.indices, *sparse)))


def test_kpconv_sums_each_kernel_points_matrix_over_the_neighbours():
    cloud = torch.cat([torch.rand(60, 3), unit(torch.randn(60, 3))], dim=1)
    features, layer, radius = torch.randn(60, 4), KPConv(4, 3), 0.3
    near = neighbourhood(cloud[:10], cloud, 60, radius, "sensor")
    matrices, points = exact(layer.weights.weight).reshape(3, 15, 4), exact(cloud[:, :3])
    expected = np.zeros((10, 3))
    for query in range(10):
        inside = np.flatnonzero(np.linalg.norm(points - points[query], axis=1) <= radius)
        for other in inside:
            for k, position in enumerate(KERNEL):
                gap = np.linalg.norm((points[other] - points[query]) / radius - position)
                weight = max(0, 1 - gap / KERNEL_REACH) / len(inside)
                expected[query] += weight * matrices[:, k] @ exact(features[other])
    assert_allclose(exact(layer(features, near)), expected, atol=1e-4)


@pytest.mark.parametrize(("axes", "turn"), [("normal", (40, -60, 115)), ("upright", (0, 115, 0))])
def test_convolutions_do_not_turn_with_the_cloud(axes, turn):
    cloud = torch.stack([torch.rand(60, 3), unit(torch.randn(60, 3))], dim=1)
    clouds = cloud.flatten(1), (cloud @ torch.tensor(rigid(turn)[:3, :3]).float().T).flatten(1)
    features, layer = torch.randn(60, 4), KPConv(4, 3)
    assert_allclose(*(exact(layer(features, neighbourhood(c, c, 8, 0.5, axes))) for c in clouds), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_lgr_finds_the_pose_that_most_patches_share(seed):
    T, source, patches = torch.tensor(random_rigid(seed)).float(), torch.randn(400, 3), torch.arange(400) // 10
    target = torch.where(patches[:, None] % 5 == 0, apply(T, source) + 0.01 * torch.randn(400, 3), torch.randn(400, 3))
    assert (local_to_global(source, target, torch.rand(400), patches, 0.1) - T).abs().max() < 0.02


def test_a_place_that_is_like_all_others_says_nothing():
    table = relative_similarity(torch.tensor([[9.0, 9, 9], [0, 9, 0], [0, 0, 9]]))
    assert table[1, 1] > table[0, 1] + 0.3 and table[1, 2] < -1 and not table[3].any()


def test_split_tokens_are_lifted_as_the_finer_grid_that_they_tile():
    points, parts = (
        torch.rand(50, 3) * torch.tensor([2, 1, 0]) + torch.tensor([-1, -0.5, 2]),
        torch.randn(3, 4, 2, 2, 5),
    )
    split, finer = (
        Lifting.build(points.numpy(), [grid], [wall_camera(0.0)], side) for grid, side in (((3, 4), 2), ((6, 8), 1))
    )
    tables = (torch.cat([torch.zeros(1, 5), it.reshape(-1, 5)]) for it in (parts, parts.transpose(1, 2)))
    assert (split.view == 0).any()
    torch.testing.assert_close(split.sample(next(tables)), finer.sample(next(tables)))


def test_the_residual_is_the_clipped_distance_to_the_nearest_point():
    points, other = torch.rand(40, 3), torch.rand(200, 3)
    T = torch.tensor(rigid((6, 12, 0), (0.1, 0, 0))).float()
    distances = cdist(exact(points) @ exact(T[:3, :3]).T + exact(T[:3, 3]), exact(other)).min(1)
    assert_allclose(clipped_residual(T, points, other, 0.1), np.minimum(distances, 0.1) / 0.1, atol=1e-5)


@pytest.mark.parametrize("off", [None, "gate", "residual_conditioning", "residual_branch"])
def test_tacgaf_follows_equations_8_to_11(off):
    fusion = scrambled(TACGAF(ModelConfig(fusion=FusionConfig(**({off: False} if off else {}))), 20), 0.1)
    geometry, tokens, mixing, residual = torch.randn(9, 64), unit(torch.randn(5, 20)), torch.rand(9, 6), torch.rand(9)
    v = linear(fusion.W_v, exact(mixing) @ np.vstack([exact(fusion.invalid_token), GAIN * exact(tokens)]))
    g = linear(fusion.W_g, exact(geometry))
    both = np.hstack([g, v])
    projected = v + linear(fusion.proj_output, np.maximum(linear(fusion.proj_input, both), 0))
    if off == "gate":
        expected = (g + projected) / 2
    else:
        hidden = linear(fusion.gate_input, both)
        if off != "residual_conditioning":
            hidden += np.outer(exact(residual), exact(fusion.gate_residual))
        m = expit(linear(fusion.gate_output, np.maximum(hidden, 0)))
        expected = m * (g + projected) if off == "residual_branch" else m * projected + (1 - m) * linear(fusion.W_r, g)
    assert_allclose(
        exact(fusion(fusion.prepare(fusion.from_geometry(geometry), tokens, mixing.matmul), residual)),
        expected,
        atol=2e-3,
    )


def random_layout(count):
    view, routing = torch.randint(-1, 2, (count,)), torch.rand(count, 2, 3).softmax(-1)
    points, normals = 3 * torch.rand(count, 3), unit(torch.randn(count, 3))
    return transformer.Layout(points, normals, view, 9 * torch.rand(count, 2)), routing


def rope_product(q, k, offset):
    """Each channel pair is a complex number, turned by the key's offset from the query."""
    half = len(q) // 2
    angles = np.outer(offset, transformer.ROPE_BASE ** -(np.arange(half // 2) / (half // 2))).ravel()
    return np.real(np.conj(q[:half] + 1j * q[half:]) @ ((k[:half] + 1j * k[half:]) * np.exp(1j * angles)))


def geometric_term(term, layout, block, head, i, j):
    points, normals = exact(layout.points), exact(layout.normals)
    distance = np.linalg.norm(points[j] - points[i])
    line = (points[j] - points[i]) / max(distance, 1e-9)
    r = np.array([np.log1p(distance), normals[i] @ normals[j], normals[i] @ line, -normals[j] @ line])
    return exact(term.W_r[block, head]) @ np.maximum(linear(term.phi, r), 0)


def attention(model, block, x, other, layout, routing):
    """Self-attention if `other` is None."""
    layer = (model.within if other is None else model.across)[block]
    q = np.split(linear(layer.qkv, layer_norm(layer.norm, x)), 3, axis=1)[0]
    _, k, v = np.split(linear(layer.qkv, layer_norm(layer.norm, x if other is None else other)), 3, axis=1)
    heads = []
    for head, (qh, kh, vh) in enumerate(zip(*(np.split(part, 2, axis=1) for part in (q, k, v)), strict=True)):
        scores = qh @ kh.T / np.sqrt(8)
        for i, j in np.ndindex(scores.shape if other is None else 0):
            if model.config.rope and layout.view[i] == layout.view[j] >= 0:
                scores[i, j] = rope_product(qh[i], kh[j], exact(layout.position[j] - layout.position[i])) / np.sqrt(8)
            if model.config.geometric:
                scores[i, j] += geometric_term(model.geometric, layout, block, head, i, j)
        heads.append(softmax(scores, axis=1) @ vh)
    x = x + linear(layer.output, np.hstack(heads))
    routing = np.ones((len(x), 1)) if other is None else exact(routing[:, block])
    branches = layer.feed_forward.branches
    return x + np.array([p.max() * feed_forward(branches[p.argmax()], row) for row, p in zip(x, routing, strict=True)])


@pytest.mark.parametrize("off", [None, "rope", "geometric"])
def test_the_transformer_follows_equations_12_and_13(off):
    config = TransformerConfig(width=16, heads=2, blocks=2, to_points=True, **({off: False} if off else {}))
    model = scrambled(transformer.Transformer(config, 10, experts=3))
    inputs, layouts = (torch.randn(7, 10), torch.randn(5, 10)), (random_layout(7), random_layout(5))
    a, b = (linear(model.enter[1], layer_norm(model.enter[0], exact(x))) for x in inputs)
    for block in range(2):
        a, b = attention(model, block, a, None, *layouts[0]), attention(model, block, b, None, *layouts[1])
        a, b = attention(model, block, a, b, *layouts[0]), attention(model, block, b, a, *layouts[1])
    results, added = model(*inputs, [model.positions(it[0]) for it in layouts], torch.cat([it[1] for it in layouts]))
    for given, x, found, context in zip(inputs, (a, b), results, added, strict=True):
        assert_allclose(exact(context), linear(model.to_points[1], layer_norm(model.to_points[0], x)), atol=2e-3)
        assert_allclose(exact(found), exact(given) + linear(model.leave[1], layer_norm(model.leave[0], x)), atol=2e-3)


def test_each_superpoint_takes_the_expert_that_its_semantics_choose():
    router, experts = scrambled(Router(6, 1, 4)), scrambled(Experts(8, 4))
    semantics, features = unit(torch.randn(30, 6)) / 4, torch.randn(30, 8)
    routing = softmax(linear(router.logits, GAIN * exact(semantics)), axis=1)
    assert len(set(routing.argmax(1))) > 1
    rows = zip(exact(features), routing, strict=True)
    expected = [p.max() * feed_forward(experts.branches[p.argmax()], row) for row, p in rows]
    assert_allclose(exact(experts(features, router(semantics)[:, 0])), expected, atol=1e-4)


def test_transport_equals_sinkhorn_in_the_log_domain():
    transport = scrambled(Transport(torch.randn(6), 0.1, 0.3, rounds=4), 0.1)
    a, b = torch.randn(5, 6), torch.randn(7, 6)
    cosines = 1 - cdist(exact(a + transport.centre), exact(b + transport.centre), "cosine")
    odds = exact(a) @ exact(transport.matchability), exact(b) @ exact(transport.matchability)
    scores = (cosines - exact(transport.dustbin)) * np.exp(exact(transport.log_sharpness)) + np.add.outer(*odds)
    scores, u, v = np.pad(scores, (0, 1)), np.zeros(6), np.zeros(8)
    for _ in range(4):
        u = np.log([1] * 5 + [7]) - logsumexp(scores + v, axis=1)
        v = np.log([1] * 7 + [5]) - logsumexp(scores + u[:, None], axis=0)
    found = transport(transport.keys(a), transport.keys(b))
    expected = np.exp(scores + u[:, None] + v)
    for mass, part in zip(
        vars(found).values(), (expected[:-1, :-1], expected[:-1, -1], expected[-1, :-1]), strict=True
    ):
        assert_allclose(exact(mass), part, rtol=1e-3, atol=1e-7)


def test_transport_gives_each_point_a_mass_of_one_even_for_extreme_scores():
    scores = torch.randn(3, 5, 7)
    scores[0, 0], scores[1, 2, 3] = -1e4, 1e4
    assignment = optimal_transport(scores, 200)
    assert_allclose(assignment.matched.sum(2) + assignment.rows, 1, atol=0.01)
    assert_allclose(assignment.matched.sum(1) + assignment.columns, 1, atol=0.01)


def test_gaussian_correlation_is_normalised_both_ways():
    a, b = unit(torch.randn(5, 6)), unit(torch.randn(7, 6))
    s = np.exp(-cdist(exact(a), exact(b), "sqeuclidean"))
    assert_allclose(gaussian_correlation(a, b), s / s.sum(0) * s / s.sum(1, keepdims=True), rtol=1e-4)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_mutual_top_k_keeps_what_ranks_high_in_both_row_and_column(k):
    assignment = torch.rand(4, 6, 9)
    in_row, in_column = ((-exact(assignment)).argsort(axis).argsort(axis) < k for axis in (2, 1))
    assert (mutual_top_k(assignment, k).numpy() == (in_row & in_column)).all()
