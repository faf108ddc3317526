import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from networks import backbone, room_pair
from safetensors.torch import save_file

from v3reg_ros.model.backbone import Backbone, locate_backbone
from v3reg_ros.model.config import VisionConfig


def test_tokens_match_by_content_and_not_by_place():
    image, vit = room_pair().source.color, backbone(VisionConfig())
    before, after = vit.tokens(image), vit.tokens(np.roll(image, 80, axis=1))
    assert before.shape == (12, 16, 384)
    assert torch.allclose(before.norm(dim=-1), torch.ones(12, 16), atol=1e-2)
    assert (before.roll(4, 1) * after).sum(-1).mean() > (before * after).sum(-1).mean() + 0.3


@pytest.mark.parametrize(
    ("name", "width"), [("vit_small_patch16_dinov3.lvd1689m", 384), ("vit_base_patch16_clip_224.openai", 768)]
)
def test_other_architectures_run_from_a_weights_file(name, width, tmp_path):
    stored = timm.create_model(name, depth=2).state_dict()
    save_file(stored, tmp_path / f"{name}.safetensors")
    vit = Backbone(VisionConfig(backbone=name, layer=1, tokens=48), locate_backbone(name, tmp_path))
    tokens = vit.tokens(room_pair().source.color)
    assert (vit.patch, vit.width, tokens.shape) == (16, width, (6, 8, width))
    assert tokens.isfinite().all()
    assert all(torch.equal(value, stored[key]) for key, value in vit.vit.state_dict().items())


@pytest.mark.parametrize("write", [lambda p: p.write_bytes(b"junk"), lambda p: save_file({"a": torch.ones(1)}, p)])
def test_a_file_without_the_backbone_never_leaves_a_random_one(write, tmp_path):
    write(tmp_path / "vit.safetensors")
    with pytest.raises(OSError, match=r"\A[^\n]*is damaged, or is not[^\n]*\Z"):
        Backbone(VisionConfig(), tmp_path / "vit.safetensors")


def test_wrong_names_paths_and_layers_are_explained(tmp_path):
    name = VisionConfig().backbone
    with pytest.raises(ValueError, match="timm has no model"):
        locate_backbone("dino")
    with pytest.raises(FileNotFoundError, match="v3reg fetch"):
        locate_backbone(name, tmp_path)
    with pytest.raises(ValueError, match="has 12 layers"):
        Backbone(VisionConfig(layer=13), locate_backbone(name))
    with pytest.raises(ValueError, match="not a vision transformer"):
        Backbone(VisionConfig(backbone="resnet18"), locate_backbone(name))


def test_a_backbone_that_cannot_be_downloaded_is_one_line(tmp_path):
    code = f"from v3reg_ros.model.backbone import *; locate_backbone('{VisionConfig().backbone}')"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    last = subprocess.run(
        [sys.executable, "-c", code], env=offline, capture_output=True, text=True
    ).stderr.splitlines()[-1]
    assert last.startswith("OSError: cannot download the backbone")
    assert "v3reg fetch" in last
