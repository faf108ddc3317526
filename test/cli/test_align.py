import json

import cv2
import numpy as np
import pytest
import walks
from walks import assert_near

from v3reg_ros.cli import align, main
from v3reg_ros.datasets.cloud_files import read_cloud, write_cloud
from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.views import open_views
from v3reg_ros.geometry.se3 import compose, invert, transform_points
from v3reg_ros.mapping.map_file import load_map
from v3reg_ros.mapping.settings import MappingConfig


@pytest.fixture(autouse=True)
def shared_registrar(monkeypatch):
    monkeypatch.setattr(align, "load_registrar", lambda _, preset: walks.registrar(preset))


def groups_in(folder):
    groups = json.loads((folder / "poses.json").read_text())["groups"]
    return [{name: np.array(T) for name, T in group.items()} for group in groups]


def test_images_are_aligned_and_a_damaged_one_is_named_as_text(tmp_path, capsys):
    folder, output, odd = tmp_path / "views", tmp_path / "model", "<b>$x$[red]"
    (folder / "color").mkdir(parents=True), (folder / "depth").mkdir()
    for name, step in (("a", 4), ("b", 0), (odd + "1", 2)):
        sample = walks.view(step)
        depth = sample.depth if sample.depth.dtype == np.uint16 else np.nan_to_num(1000 * sample.depth)
        cv2.imwrite(str(folder / "color" / f"{name}.jpg"), sample.color[..., ::-1])
        cv2.imwrite(str(folder / "depth" / f"{name}.png"), depth.astype(np.uint16))
    (folder / "depth" / f"{odd}2.png").write_bytes(b"cut")
    (fx, _, cx), (_, fy, cy), _ = sample.intrinsics
    command = ["align", str(folder), "-o", str(output)]
    assert main(command) == 1 and "--intrinsics" in capsys.readouterr().err
    assert main(command := [*command, "--intrinsics", f"{fx},{fy},{cx},{cy}"]) == 3
    assert "3 of 4 views joined" in capsys.readouterr().out
    (group,), page = groups_in(output), (output / "report.html").read_text()
    assert_near(invert(group["b"]) @ group["a"], invert(walks.view(0).T_world_sensor) @ walks.view(4).T_world_sensor)
    assert "&lt;b&gt;$x$[red]2" in page and odd not in page and "image/svg+xml" in page
    assert len(load_map(output / "map.v3map", MappingConfig())) == 3
    assert read_cloud(output / "cloud.ply").colors is not None
    assert main(command) == 1 and "--force" in capsys.readouterr().err


def test_georeferenced_clouds_are_aligned_in_the_first_ones_frame_and_keep_their_colours(tmp_path):
    shifts = {"a": np.array([456789.0, 5431234, 115]), "b": np.zeros(3)}
    for (name, shift), step in zip(shifts.items(), (0, 2), strict=True):
        write_cloud(
            tmp_path / f"{name}.ply", Cloud.from_frame(walks.view(step).frame()).moved(compose(np.eye(3), shift))
        )
    (tmp_path / "notes.txt").write_text("two scans")
    assert main(["align", str(tmp_path), "-o", str(tmp_path / "model")]) == 0
    (group,), points = groups_in(tmp_path / "model"), walks.view(2).frame().points.astype(float)
    np.testing.assert_allclose(group["a"], np.eye(4), atol=1e-6)
    truth = transform_points(invert(walks.view(0).T_world_sensor) @ walks.view(2).T_world_sensor, points) + shifts["a"]
    assert np.abs(transform_points(group["b"], points) - truth).max() < 0.1
    cloud = read_cloud(tmp_path / "model" / "cloud.ply")
    assert cloud.colors.std() > 10 and np.abs(cloud.points - shifts["a"]).max() < 10
    assert load_map(tmp_path / "model" / "map.v3map", MappingConfig()).keyframes[0].frame.unpack().colors.std() > 10


def test_bad_folders_get_one_line_and_no_output(tmp_path, capsys):
    (tmp_path / "empty").mkdir(), (tmp_path / "one").mkdir()
    (tmp_path / "one" / "scan.ply").touch()
    for folder, output, cause in (
        ("absent", "out", "not a folder"),
        ("empty", "out", "holds no views"),
        ("one", "out", "two or more"),
        ("one", "one", "holds the views"),
        ("empty", "one/scan.ply", "not a folder that can be written"),
    ):
        assert main(["align", str(tmp_path / folder), "-o", str(tmp_path / output)]) == 1
        assert cause in (line := capsys.readouterr().err) and line.count("\n") == 1
    assert not (tmp_path / "out").exists()
    (tmp_path / "one" / "scan.pcd").touch()
    assert list(open_views(tmp_path / "one")) == ["scan.pcd", "scan.ply"]
