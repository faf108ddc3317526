import json

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from recordings import write_3dmatch
from toy_maps import grow, ring, true_edge
from walks import assert_near, view

from v3reg_ros import Registrar
from v3reg_ros.cli import main
from v3reg_ros.datasets.trajectories import read_tum_trajectory
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.training.labelling import Labelled, labels, loop_consistent


def closed_ring(count):
    keyframes, truths = ring(count)
    keyframes.link(true_edge(truths, count - 1, 0))
    return keyframes


def test_only_poses_on_a_loop_are_labels():
    assert len(loop_consistent(ring(12)[0])) == 0
    assert loop_consistent(grow(grow(closed_ring(12)))).stamps.tolist() == list(range(12))


def test_labels_are_made_once_and_say_what_they_are(tmp_path):
    first = labels(tmp_path / "labels.txt", tmp_path, lambda: closed_ring(12))
    assert (labels(tmp_path / "labels.txt", tmp_path, pytest.fail).poses == first.poses).all()
    assert (tmp_path / "labels.txt").read_text().startswith("# model-labelled\n")
    with pytest.raises(ValueError, match="loops confirm only 5 of its own"):
        labels(tmp_path / "other.txt", tmp_path, lambda: closed_ring(5))
    assert not (tmp_path / "other.txt").exists()


def test_training_never_draws_a_held_aside_frame():
    poses = np.tile(np.eye(4), (40, 1, 1))
    poses[:, 0, 3] = np.arange(40) / 100
    recording, rng = Labelled("walk", poses, lambda index: index, False), np.random.default_rng(0)
    seen, held = ({posed.frame for posed in recording.source(side).draw(99, rng)} for side in (False, True))
    assert (len(seen), len(held), len(held - seen)) == (32, 16, 8)


@pytest.mark.slow
def test_one_command_learns_from_a_recording_without_poses(tmp_path, capsys):
    samples = [view(step) for step in range(0, 63, 3)]
    for path in write_3dmatch(tmp_path / "walk", samples).rglob("*.pose.txt"):
        path.unlink()
    small = {"steps": 2, "validation_pairs": 2, "data.generated": {}, "data.clips_per_recording": 1, "data.views": 6}
    settings = [
        f"--set=training.{name}={json.dumps(it)}" for name, it in (small | {"data.validation_clips": 1}).items()
    ]
    try:
        assert main(["train", str(tmp_path / "walk"), "-o", str(tmp_path / "run"), "--device=cpu", *settings]) == 0
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        torch.set_flush_denormal(False)
    printed = capsys.readouterr().out
    assert "21 of 21 frames are model-labelled" in printed and "before and after" in printed
    _, poses = read_tum_trajectory(next((tmp_path / "run" / "labels").iterdir()))
    assert_near(invert(poses[0]) @ poses[10], invert(samples[0].T_world_sensor) @ samples[10].T_world_sensor, 0.1, 2)
    adapted = Registrar.from_preset(tmp_path / "run" / "weights.yaml", "cpu")
    assert adapted.register(samples[1].frame(), samples[0].frame()).accepted
