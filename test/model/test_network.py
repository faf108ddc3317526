from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import CONFIG, backbone, encode, match, room_pair, scrambled, shipped_config, small_recipe

from v3reg_ros import Frame
from v3reg_ros.config import load_config, locate_weights
from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.model.network import V3Reg
from v3reg_ros.model.pyramid import Pyramid
from v3reg_ros.model.weights import load_weights
from v3reg_ros.runtime.device import leaves


@torch.no_grad()
def inlier_ratio(network, config, pair, radius, camera=True):
    frames = (sample.frame() for sample in (pair.source, pair.target))
    (a, first), (b, second) = (encode(network, f if camera else replace(f, views=()), config) for f in frames)
    matches = match(network, first, second)
    assert (matches.scores[:-1] >= matches.scores[1:]).all()
    assert len(set(zip(matches.source.tolist(), matches.target.tolist(), strict=True))) == len(matches.source)
    T = b.T_working_sensor @ pair.T_target_source @ invert(a.T_working_sensor)
    moved = transform_points(T, first.points[matches.source[:500]].numpy())
    return np.mean(np.linalg.norm(moved - second.points[matches.target[:500]].numpy(), axis=1) < radius)


def test_the_untrained_network_already_matches():
    config = load_config("indoor")
    assert inlier_ratio(V3Reg(config.model, 384), config, room_pair(), 0.1) > 0.2


@pytest.mark.parametrize(("preset", "camera"), [("indoor", True), ("indoor", False), ("outdoor", True)])
def test_the_shipped_weights_match_better_than_none(preset, camera):
    config = shipped_config(preset)
    if preset == "indoor":
        radius, pairs = (
            0.1,
            [synthetic.draw_pair(synthetic.make_scene("room", s), overlap=(0.2, 0.4)) for s in range(4)],
        )
    else:
        radius, pairs = 1.0, [synthetic.draw_lidar_pair(synthetic.make_scene("street", 0), distance=(18, 25))]
    network = V3Reg(config.model, 384)
    before = np.mean([inlier_ratio(network, config, pair, radius, camera) for pair in pairs])
    load_weights(network, locate_weights(preset, None))
    assert np.mean([inlier_ratio(network, config, pair, radius, camera) for pair in pairs]) > 1.3 * before


@pytest.mark.parametrize("preset", ["indoor", "outdoor"])
def test_every_parameter_of_the_shipped_weights_has_learned(preset):
    config, path = shipped_config(preset), locate_weights(preset, None)
    untrained, trained = V3Reg(config.model, 384), V3Reg(config.model, 384)
    load_weights(trained, path)
    start = dict(untrained.named_parameters())
    assert [name for name, value in trained.named_parameters() if (value - start[name]).abs().max() < 1e-3] == []
    assert path.stat().st_size < 15e6


def test_the_untrained_network_is_the_same_every_time_and_leaves_the_random_state_alone():
    config = load_config("indoor").model
    first = V3Reg(config, 384).state_dict()
    state = torch.manual_seed(5).get_state()
    assert all(torch.equal(value, first[name]) for name, value in V3Reg(config, 384).state_dict().items())
    assert torch.equal(state, torch.get_rng_state())


def test_the_papers_size_is_33_million_parameters_with_the_backbone():
    config = load_config(CONFIG / "paper.yaml").model
    vit = backbone(config.vision)
    count = sum(p.numel() for module in (vit, V3Reg(config, vit.width)) for p in module.parameters())
    assert count == pytest.approx(33e6, rel=0.05)


@torch.no_grad()
def test_the_first_pose_sees_no_image():
    config, pair = small_recipe(), room_pair()
    network, frames = scrambled(V3Reg(config.model, 384), 0.02), (pair.source.frame(), pair.target.frame())
    inverted = [replace(f, views=(replace(f.views[0], image=255 - f.views[0].image),)) for f in frames]
    poses = [network.first_pose(*(encode(network, f, config)[1] for f in given)) for given in (frames, inverted)]
    assert torch.equal(*poses)


@torch.no_grad()
def test_the_first_pose_is_right_where_geometry_is_enough():
    config, pair = shipped_config("indoor"), room_pair()
    network = V3Reg(config.model, 384)
    load_weights(network, locate_weights("indoor", None))
    (a, first), (b, second) = (encode(network, it.frame(), config) for it in (pair.source, pair.target))
    truth = b.T_working_sensor @ pair.T_target_source @ invert(a.T_working_sensor)
    gaps = transform_points(network.first_pose(first, second).numpy() - truth, a.surface.points)
    assert np.linalg.norm(gaps, axis=1).mean() < 0.25


@torch.no_grad()
def test_given_semantics_route_the_experts_with_no_camera():
    config = small_recipe({"model.sage": {"kpconv": True, "experts": 4, "given_width": 2}})
    network, points = V3Reg(config.model, 384), room_pair().source.frame().points
    network.router.logits.weight[:2] = 5 * torch.eye(2)
    left = points[:, 0] < np.median(points[:, 0])
    _, features = encode(network, Frame.from_points(points, np.zeros(3), np.stack([left, ~left], axis=1)), config)
    assert set(features.experts.tolist()) == {0, 1}
    assert len(match(network, features, features).scores) > 100


@pytest.mark.parametrize(
    ("wanted", "given", "words"), [(4, None, "has none"), (4, 3, "has 3"), (None, 3, "takes none")]
)
def test_semantics_of_the_wrong_width_are_refused(wanted, given, words):
    config, points = small_recipe({"model.sage.given_width": wanted}), room_pair().source.frame().points
    frame = Frame.from_points(points, semantics=None if given is None else np.ones((len(points), given)))
    with pytest.raises(ValueError, match=words):
        encode(V3Reg(config.model, 384), frame, config)


@pytest.mark.parametrize("preset", ["indoor", "outdoor"])
@pytest.mark.parametrize("shape", [(1, 1, 0), (3, 0, 0), (1, 1, 1)], ids=["plane", "line", "scatter"])
@torch.no_grad()
def test_degenerate_clouds_give_finite_scores(preset, shape):
    config = load_config(preset)
    network = scrambled(V3Reg(config.model, 384), 0.02)
    points = np.random.default_rng(0).uniform(0, 10, (200, 3)) * shape + (0, 0, 2)
    _, features = encode(network, Frame.from_points(points, np.zeros(3)), config)
    scores = match(network, features, features).scores
    assert len(scores) >= 3
    assert scores.isfinite().all()


def test_the_learned_parts_compile_without_a_graph_break():
    config = small_recipe({"model.fusion.first_pose": True})
    vit = backbone(config.model.vision)
    network = V3Reg(config.model, vit.width).requires_grad_(False)
    geometry, features = encode(network, room_pair().source.frame(), config)
    pyramid = Pyramid.build(geometry.surface, config.model.kpconv, config.model.matching.patch_size)
    coarse = network.coarse_fusion(features.coarse, None)
    keys = network.matcher.coarse.keys(coarse)
    for part, arguments in (
        (vit.vit.forward_features, (torch.rand(1, 3, 56, 84),)),
        (network.kpconv, (pyramid, None)),
        (network.fine_fusion, (features.fine, torch.rand(len(features.points)))),
        (network.transformer, (coarse, coarse, (features.positions, features.positions), None)),
        (network.matcher.coarse, (keys, keys)),
    ):
        results = torch.compile(part, fullgraph=True, backend="eager")(*arguments), part(*arguments)
        torch.testing.assert_close(*(dict(leaves(result)) for result in results))
