"""Weights, a checkpoint and a calibration that release 0.1.0 wrote."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file
from walks import assert_near, view

from v3reg_ros import Registrar
from v3reg_ros.cli import main
from v3reg_ros.geometry.se3 import invert

HERE = Path(__file__).parent


def test_its_weights_open_whole():
    path = HERE / "training" / "weights.safetensors"
    loaded = Registrar.from_preset(HERE / "training.yaml", "cpu", path).network.state_dict()
    torch.testing.assert_close(dict(loaded), load_file(path), rtol=0, atol=0)


def test_its_checkpoint_resumes(tmp_path, capsys):
    run = shutil.copytree(HERE / "training", tmp_path / "run")
    assert main(["train", "--preset", str(HERE / "training.yaml"), "--device=cpu", "-o", str(run)]) == 0
    torch.set_flush_denormal(False)
    before, after = (load_file(folder / "checkpoint.safetensors") for folder in (HERE / "training", run))
    assert before.keys() <= after.keys() and (before["optimizer/0/step"], after["optimizer/0/step"]) == (1, 2)
    assert "Stopped" not in capsys.readouterr().out


def test_its_calibration_keeps_every_number_and_accepts_a_pose():
    def numbers(tree):
        parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else None
        return [tree] * isinstance(tree, float) if parts is None else [n for part in parts for n in numbers(part)]

    tested = Registrar.from_preset("indoor", "cpu", overrides={"pose.calibration": str(HERE / "calibration.json")})
    stored = json.loads((HERE / "calibration.json").read_text())
    assert numbers(tested.estimator.calibration.model_dump(mode="json")) == numbers(stored)
    result = tested.register(view(3).frame(), view(0).frame())
    assert result.accepted and tested.track(view(1).frame(), view(1).frame(), torch.eye(4)).accepted
    assert_near(result.T_target_source, invert(view(0).T_world_sensor) @ view(3).T_world_sensor)
