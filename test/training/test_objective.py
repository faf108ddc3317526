"""A batch, with all its stacking and padding, gives what each of its pairs gives alone."""

import numpy as np
import pytest
import torch
from networks import backbone, scrambled, small_recipe

from v3reg_ros.model.network import V3Reg
from v3reg_ros.training.clips import ClipPlan
from v3reg_ros.training.objective import Objective
from v3reg_ros.training.sampling import draw_group
from v3reg_ros.training.sources import generated

EVERYTHING = {
    "model.fusion.first_pose": True,
    "model.sage": {"kpconv": True, "experts": 3},
    "training.loss": {"coarse_circle": 1, "fine_circle": 1, "bce": 1, "balance": 0},
}


@pytest.fixture(params=[{}, EVERYTHING], ids=["preset", "everything"])
def case(request):
    recipe = small_recipe(request.param | {"surface.min_points": 150, "training.sampling.drop_camera": 0})
    network = scrambled(V3Reg(recipe.model, 384), 0.03)
    vit = backbone(recipe.model.vision)
    clips = [ClipPlan(generated(kind), 0).prepare(recipe, 14).unpack("cpu") for kind in ("room", "tabletop")]
    yield (
        Objective(network, vit, recipe.training.loss),
        [draw_group(clip, recipe.training.sampling, np.random.default_rng(0)) for clip in clips],
    )
    vit.forget_position_bias()


@torch.no_grad()
def test_the_losses_of_a_batch_are_the_mean_of_its_groups(case):
    objective, groups = case
    groups[1] = type(groups[1])((groups[1].views[0].without_camera(), *groups[1].views[1:]), groups[1].pairs, 1)
    together, apart = objective(groups), [objective([group]) for group in groups]
    for name in together.keys() - {"balance"}:
        assert together[name].item() == pytest.approx((apart[0][name] + apart[1][name]).item() / 2, rel=2e-3), name


@torch.no_grad()
def test_training_sees_the_keys_that_registration_does(case, monkeypatch):
    objective, groups = case
    network, seen, attend = objective.network, [], objective.network.attend
    i, j = groups[1].pairs[-1]
    alone = attend(*(objective.embed(objective.stack([groups[1].views[index]])) for index in (i, j)))
    monkeypatch.setattr(network, "attend", lambda *frames: seen.append(attend(*frames)) or seen[0])
    objective(groups)
    for batch, own in zip(sum(seen[0], ()), sum(alone, ()), strict=True):
        assert batch.mass[-1].sum() == len(own.odds)
        torch.testing.assert_close(batch.directions[-1, : len(own.odds)], own.directions, rtol=0, atol=1e-4)
