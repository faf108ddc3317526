"""Weights, a checkpoint and a calibration that release 0.1.0 wrote, and a calibration of version 2."""

import json
import logging
import shutil
from pathlib import Path

import pytest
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


@pytest.mark.parametrize(("name", "kind"), [("calibration.json", "camera"), ("calibration-2.json", "with_image")])
def test_an_earlier_calibration_keeps_its_noise_says_so_and_accepts_a_pose(name, kind, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("v3reg"), "handlers", [caplog.handler])
    tested = Registrar.from_preset("indoor", "cpu", overrides={"pose.calibration": str(HERE / name)})
    stored, kept = json.loads((HERE / name).read_text())[kind], tested.estimator.calibration.coefficients["with_image"]
    assert stored["noise"].items() < vars(kept.noise).items() and "the shipped verifier ranks" in caplog.text
    result = tested.register(view(3).frame(), view(0).frame())
    assert result.accepted and tested.track(view(1).frame(), view(1).frame(), torch.eye(4)).accepted
    assert_near(result.T_target_source, invert(view(0).T_world_sensor) @ view(3).T_world_sensor)
