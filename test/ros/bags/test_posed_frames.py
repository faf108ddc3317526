import json
from contextlib import closing

import walks
from networks import SMALL
from numpy.testing import assert_allclose

from v3reg_ros.cli import main
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.ros.bags.posed_frames import posed_frames
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.bags.survey import survey
from v3reg_ros.ros.bags.truth import find_truth, read_truth
from v3reg_ros.ros.settings import node_config


def test_a_bag_gives_its_frames_with_their_sensors_true_poses(room_bag):
    with closing(Bag(room_bag)) as bag:
        config = node_config(survey(bag, {}))
        frames, poses = posed_frames(bag, config, read_truth(bag, config, find_truth(bag, config)))
    true = [sample.T_world_sensor for sample in walks.recording(range(0, 12, 2))]
    assert [len(frame.views) for frame in frames] == [1] * len(true)
    assert_allclose(invert(poses[0]) @ poses, invert(true[0]) @ true, atol=1e-4)


def test_train_takes_a_bag_and_needs_its_truth(room_bag, tmp_path, capsys):
    only_the_bag = {"training.data.generated": {}, "training.data.clips_per_recording": 1, "training.steps": 1}
    settings = [f"--set={name}={json.dumps(value)}" for name, value in (SMALL | only_the_bag).items()]
    command = ["train", str(room_bag), "-o", str(tmp_path), "--weights=untrained", "--device=cpu", *settings]
    assert main([*command, "--truth=none"]) == 1
    assert "has no true poses" in capsys.readouterr().err
    assert main(command) == 0
    assert (tmp_path / "weights.safetensors").is_file()


def test_a_trajectory_that_we_wrote_reads_as_the_bases_and_train_refuses_it_as_the_cameras(room_bag, tmp_path, capsys):
    with closing(Bag(room_bag)) as bag:
        config = node_config(survey(bag, {}))
        truth = read_truth(bag, config, find_truth(bag, config))
        truth.write(tmp_path / "ours.txt", of_base=True)
        assert_allclose(read_truth(bag, config, str(tmp_path / "ours.txt")).poses, truth.poses, atol=1e-6)
    truth.write(tmp_path / "unlabelled.txt")
    assert main(["train", str(room_bag), "-o", str(tmp_path / "run"), f"--truth={tmp_path / 'unlabelled.txt'}"]) == 1
    error = capsys.readouterr().err
    assert "whose -y, -z, x are the sensor's x, y, z" in error and "--truth-frame" in error
    assert not (tmp_path / "run").exists()
