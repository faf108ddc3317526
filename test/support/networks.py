"""Small inputs for the network's and the trainer's tests."""

import copy
from functools import cache
from pathlib import Path

import pytest
import torch

from v3reg_ros.config import load_config, locate_weights
from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.working_frame import Geometry
from v3reg_ros.model.backbone import Backbone, locate_backbone
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.pyramid import Pyramid
from v3reg_ros.model.weights import shape_of
from v3reg_ros.training.config import Recipe

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CONFIG = Path(__file__).parents[2] / "config"
SMALL = {
    "surface.min_points": 300,
    "surface.max_points": 400,
    "model.vision.layer": 1,
    "model.vision.tokens": 48,
    "model.vision.adapter_rank": 4,
    "model.vision.split": 2,
    "model.transformer.to_points": True,
    "training.data.generated": {"room": 2},
    "training.data.views": 8,
    "training.data.validation_clips": 2,
    "training.validation_pairs": 2,
    "training.rate": 2e-3,
    "training.warm_up": 2,
    "training.workers": 0,
}


def small_recipe(overrides=None, preset="indoor"):
    return load_config(preset, SMALL | (overrides or {}), Recipe)


def shipped_config(preset):
    return load_config(preset, defaults=shape_of(locate_weights(preset, None)))


def new_backbone(vision):
    return Backbone(vision, locate_backbone(vision.backbone))


backbone = cache(new_backbone)


@cache
def room_pair():
    return synthetic.draw_pair(synthetic.make_scene("room", 3), overlap=(0.4, 0.7))


def encode(network, frame, config):
    """The frame's geometry, and its features."""
    geometry = Geometry.build(frame, config.surface)
    vision = config.model.vision
    learned = network.adapter is not None and network.adapter.up[0].any()
    vit = copy.deepcopy(backbone(vision)).adapt(network.adapter) if learned else backbone(vision)
    tokens = [vit.tokens(view.image) for view in frame.views]
    pyramid = Pyramid.build(geometry.surface, config.model.kpconv, config.model.matching.patch_size)
    lifting = Lifting.build(
        pyramid.points.numpy(), [grid.shape[:2] for grid in tokens], geometry.projectors, vision.split
    )
    semantics = None if geometry.semantics is None else torch.tensor(geometry.semantics)[pyramid.kept]
    return geometry, network.embed(network.prepare(pyramid, lifting), tokens, semantics)


def match(network, source, target):
    return network.match(source, target).matches


def scrambled(module, spread=0.3):
    """The module with noise on every parameter, so that no branch is hidden by its zero start."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += spread * torch.randn(parameter.shape, generator=generator)
    return module


def exact(tensor):
    return tensor.detach().double().numpy()


def linear(layer, x):
    return x @ exact(layer.weight).T + (0 if layer.bias is None else exact(layer.bias))
