from dataclasses import replace

import numpy as np
import pytest
from recordings import random_rigid, real, rigid, room, street, write_3dmatch
from scipy.spatial.transform import Rotation

from v3reg_ros.cli import main
from v3reg_ros.datasets import open_sequence
from v3reg_ros.datasets.pose_check import check_poses
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert

T_OPTICAL_BODY = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


def check(samples, change):
    poses = change(np.array([sample.T_world_sensor for sample in samples]))
    check_poses("walk", poses, lambda index: samples[index].frame(), "mend them")


def w_first(poses):
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    poses[:, :3, :3] = Rotation.from_quat(quaternions[:, [3, 0, 1, 2]]).as_matrix()
    return poses


def in_millimetres(poses):
    poses[:, :3, 3] *= 1000
    return poses


@pytest.mark.parametrize("samples", [room, street])
def test_true_poses_pass_in_any_world(samples, caplog):
    check(samples(), lambda poses: rigid(translation=(456789.1, 5431234.5, 115)) @ random_rigid(0) @ poses)
    assert not caplog.text


@pytest.mark.parametrize(
    ("samples", "change", "cause"),
    [
        (room, invert, "world-to-sensor: invert them"),
        (room, in_millimetres, "in millimetres"),
        (room, w_first, "quaternions that start with w"),
        (room, lambda poses: poses @ T_OPTICAL_BODY, "whose -y, -z, x are the sensor's x, y, z: mend them"),
        (street, lambda poses: poses @ invert(T_OPTICAL_BODY), "whose z, -x, -y are the sensor's x, y, z"),
        (street, lambda poses: poses @ rigid((0, 10, 0)), "turned or set apart from the sensor's"),
        (room, lambda poses: poses[[3, 0, 5, 1, 4, 2]], "Check that they are this recording's"),
    ],
)
def test_each_usual_mistake_is_refused_with_its_cause(samples, change, cause):
    with pytest.raises(ValueError, match=f"the poses of walk do not fit its frames .*{cause}"):
        check(samples(), change)


def test_a_still_sensor_and_empty_frames_pass():
    check(room()[:1] * 3, lambda poses: poses)
    check_poses("walk", np.array([np.eye(4)] * 2), lambda _: Frame(np.zeros((0, 3))), "")


def test_true_poses_pass_in_a_bare_corridor_where_no_motion_would_fit_better():
    heading, pitch = np.meshgrid(np.radians(np.arange(0.25, 360, 0.5)), np.radians(np.arange(-15, 16, 2)))
    rays = np.stack([np.cos(heading), np.sin(heading), np.tan(pitch)], axis=-1).reshape(-1, 3)
    frame = Frame(rays / np.abs(rays / (30, 1, 1.2)).max(axis=1, keepdims=True))
    poses = np.array([rigid(translation=(2 * step, 0, 0)) for step in range(3)])
    check_poses("corridor", poses, lambda _: frame, "")


def test_real_poses_pass_even_from_a_gps():
    check(list(open_sequence(real("kitti-raw")))[:3], lambda poses: poses)


def test_train_refuses_a_folder_with_a_bodys_poses_and_writes_nothing(tmp_path, capsys):
    samples = [replace(sample, T_world_sensor=sample.T_world_sensor @ T_OPTICAL_BODY) for sample in room()[:3]]
    assert main(["train", str(write_3dmatch(tmp_path / "room", samples)), "-o", str(tmp_path / "run")]) == 1
    assert "give the depth camera's poses" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
