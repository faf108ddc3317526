import json
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from recordings import random_rigid, rigid, room, write_3dmatch
from walks import registrar

from v3reg_ros.cli import main, register
from v3reg_ros.datasets.cloud_files import read_cloud, write_cloud
from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.evaluation.metrics import pose_error
from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.registration import Reason, Registration


def error_of(pose, moved=None):
    source, target = room()[1], room()[0]
    truth = invert(target.T_world_sensor) @ source.T_world_sensor
    return pose_error(np.array(pose) @ (np.eye(4) if moved is None else moved), truth, source.frame().points).rmse


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(write_3dmatch(tmp_path, room()[:2]))


def test_two_frames_give_a_pose_file_a_merged_cloud_and_a_picture(capsys, tmp_path):
    assert main(["register", ".", "1", "0", "--cloud", "both.ply", "--picture", "both.png"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("# accepted")
    assert error_of(np.loadtxt(printed.splitlines())) < 0.05
    assert len(read_cloud(tmp_path / "both.ply").points) == sum(len(it.frame().points) for it in room()[:2])
    assert cv2.imread("both.png").std() > 20


def test_loose_depth_images_take_their_intrinsics_from_the_command_line(capsys):
    depths, colors = ([f"seq-01/frame-00000{at}.{kind}.png" for at in (1, 0)] for kind in ("depth", "color"))
    intrinsics = ",".join(map(str, room()[0].intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]]))
    assert main(["register", *depths, "--colors", *colors, "--intrinsics", intrinsics, "--json"]) == 0
    assert error_of(json.loads(capsys.readouterr().out)["T_target_source"]) < 0.05


def test_cloud_files_are_aligned_by_their_shape_in_any_frame(capsys, tmp_path):
    moved = random_rigid(0)
    write_cloud(tmp_path / "a.ply", Cloud(room()[1].frame().points).moved(moved))
    np.save("b.npy", room()[0].frame().points)
    main(["register", "a.ply", "b.npy", "--json"])
    assert error_of(json.loads(capsys.readouterr().out)["T_target_source"], moved) < 0.1


@pytest.mark.parametrize(
    "source", [". 1", "seq-01/frame-000001.depth.png", "a.las"], ids=["recording", "depth image", "cloud"]
)
def test_a_coloured_cloud_is_aligned_with_any_input_and_keeps_its_colours(capsys, tmp_path, monkeypatch, source):
    monkeypatch.setattr(register, "load_registrar", lambda _, preset: registrar(preset))
    clouds = [Cloud.from_frame(room()[index].frame()) for index in (1, 0)]
    for name, cloud in zip(("a.las", "b.pcd"), clouds, strict=True):
        write_cloud(tmp_path / name, cloud)
    image = "--image seq-01/frame-000001.color.png --intrinsics camera-intrinsics.txt" if ".png" in source else ""
    assert main(f"register {source} b.pcd {image} --json --cloud both.ply".split()) == 0
    assert error_of(json.loads(capsys.readouterr().out)["T_target_source"]) < 0.05
    np.testing.assert_array_equal(read_cloud(tmp_path / "both.ply").colors[-100:], clouds[1].colors[-100:])


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".laz"])
def test_georeferenced_coordinates_are_exact_from_the_files_and_prior_to_all_outputs(
    capsys, tmp_path, monkeypatch, suffix
):
    def echo(source, target, prior):
        return replace(Registration.of_nothing({}), T_target_source=prior, reason=Reason.ACCEPTED)

    monkeypatch.setattr(register, "load_registrar", lambda *_: SimpleNamespace(register=echo))
    points, T = room()[0].frame().points[::8].astype(np.float64), rigid((1, 2, 40), (0.3, 0, 0))
    pictures = []
    for shift in (np.zeros(3), np.array([456789.1, 5431234.5, 115.0])):
        source, target = points + shift, transform_points(T, points) + shift
        write_cloud(tmp_path / f"a{suffix}", Cloud(np.vstack([source, np.zeros((50, 3))])))
        write_cloud(tmp_path / f"b{suffix}", Cloud(target))
        # A guess whose rotation was rounded before its translation was worked out.
        prior = T.round(7)
        prior[:3, 3] = (target - source @ prior[:3, :3].T).mean(axis=0)
        np.savetxt("prior.txt", prior)
        command = f"register a{suffix} b{suffix} --prior prior.txt --force".split()
        assert main([*command, "--cloud", f"both{suffix}", "--picture", "both.png"]) == 0
        printed = np.loadtxt(capsys.readouterr().out.splitlines())
        assert main([*command, "--json"]) == 0
        for pose in (printed, np.array(json.loads(capsys.readouterr().out)["T_target_source"])):
            np.testing.assert_allclose(transform_points(pose, source), target, rtol=0, atol=1e-3)
            np.testing.assert_allclose(*(transform_points(it, source) for it in (pose, printed)), rtol=0, atol=1e-7)
        both = read_cloud(tmp_path / f"both{suffix}").points
        np.testing.assert_allclose(both, np.vstack([target, target]), rtol=0, atol=1e-3)
        pictures.append(cv2.imread("both.png", cv2.IMREAD_GRAYSCALE) > 60)
    assert pictures[0].mean() > 0.05
    assert (pictures[0] != pictures[1]).mean() < 0.01


def test_a_rejection_has_its_own_exit_status(capsys):
    np.save("few.npy", np.eye(3))
    assert main(["register", "few.npy", "few.npy"]) == 3
    assert "rejected (too few points)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.ply a.ply --cloud ./a.ply --force", "one of the inputs"),
        (". 1 0 --cloud a.ply", "replace it with --force"),
        (". 1 0 --picture out.gif", "name a .png"),
        (". 1 7", "has no frame '7'"),
        ("absent.ply a.ply", "absent.ply: No such file"),
        ("a.ply a.ply", "a.ply is damaged"),
        ("seq-01/frame-000000.depth.png a.ply", "--colors and --intrinsics"),
        (". 1 0 --set pose.min_confidence", "NAME=VALUE"),
    ],
)
def test_bad_input_gives_one_line_and_loses_nothing(arguments, cause, capfd, tmp_path):
    (tmp_path / "a.ply").write_text("precious")
    assert main(["register", *arguments.split()]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert (tmp_path / "a.ply").read_text() == "precious"
