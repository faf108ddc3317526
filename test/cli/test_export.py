import cv2
import numpy as np
import open3d
import pytest
import yaml
from posed_maps import room_map
from recordings import rigid
from toy_maps import ring

from v3reg_ros.cli import main
from v3reg_ros.datasets.cloud_files import read_cloud
from v3reg_ros.datasets.trajectories import holds_base_poses, read_tum_trajectory
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.mapping.map_file import Snapshot

UTM = np.array([456789.1, 5431234.5, 115.0])


def test_a_map_exports_its_coloured_cloud_and_trajectory_and_overwrites_nothing(tmp_path, capsys):
    keyframes, path = ring(5)[0], tmp_path / "toy.v3map"
    Snapshot.of(keyframes).write(path)
    command = ["export", str(path), "--cloud", str(tmp_path / "map.ply"), "--trajectory", str(tmp_path / "poses.txt")]
    assert main([*command, "--raw"]) == 0
    cloud, last = open3d.io.read_point_cloud(str(tmp_path / "map.ply")), keyframes.keyframes[4]
    assert cloud.has_colors()
    np.testing.assert_allclose(np.asarray(cloud.points)[-50:], transform_points(last.pose, last.points), atol=1e-3)
    np.testing.assert_allclose(read_tum_trajectory(tmp_path / "poses.txt")[1], keyframes.trajectory()[1], atol=1e-6)
    assert main(command) == 1 and "exists already" in capsys.readouterr().err
    assert main(["export", str(path), "--trajectory", str(path), "--force"]) == 1


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las"])
def test_a_georeferenced_map_exports_exactly(tmp_path, suffix):
    keyframes, exported = ring(5)[0], []
    for shift in (np.zeros(3), UTM):
        for keyframe in keyframes.segment(0):
            keyframe.pose = rigid(translation=shift) @ keyframe.pose
        folder = tmp_path / str(shift[0])
        Snapshot.of(keyframes).write(folder / "map.v3map")
        cloud, poses = folder / f"map{suffix}", folder / "poses.txt"
        assert main(["export", str(folder / "map.v3map"), "--cloud", str(cloud), "--trajectory", str(poses)]) == 0
        exported.append(np.vstack([read_cloud(cloud).points, read_tum_trajectory(poses)[1][:, :3, 3]]) - shift)
        assert holds_base_poses(poses)
    np.testing.assert_allclose(*exported, rtol=0, atol=1e-5)


def test_the_cloud_mesh_and_grid_open_as_their_readers_open_them(tmp_path):
    Snapshot.of(room_map()).write(path := tmp_path / "room.v3map")
    files = {"--cloud": "c.pcd", "--mesh": "m.ply", "--grid": "a: b.yaml"}
    options = [word for name, file in files.items() for word in (name, str(tmp_path / file))]
    assert main(["export", str(path), *options, "--voxel", "0.08"]) == 0
    cloud, mesh = open3d.io.read_point_cloud(str(tmp_path / "c.pcd")), open3d.io.read_triangle_mesh(options[3])
    assert cloud.has_normals() and cloud.has_colors() and mesh.has_vertex_colors() and len(mesh.triangles) > 2000
    assert 0.04 < np.median(cloud.compute_nearest_neighbor_distance()) < 0.09

    said = yaml.safe_load((tmp_path / "a: b.yaml").read_text())
    occupancy = 1 - cv2.imread(str(tmp_path / said["image"]), cv2.IMREAD_UNCHANGED)[::-1] / 255
    table, floor, outside = (np.array([(-0.8, 0.55), (0.7, 0.6), (2.9, 0)]) - said["origin"][:2]) // said["resolution"]
    at = {name: occupancy[int(y), int(x)] for name, (x, y) in zip("tfo", (table, floor, outside), strict=True)}
    assert at["f"] < said["free_thresh"] < at["o"] < said["occupied_thresh"] < at["t"]
    assert said["mode"] == "trinary" and said["negate"] == 0 and said["origin"][2] == 0
    assert main(["export", str(path), "--grid", str(tmp_path / "a: b.yml")]) == 1


def test_a_segment_that_never_joined_is_exported_on_request(tmp_path, capsys):
    keyframes = room_map([0, 30])
    keyframes.keyframes[1].segment, keyframes.links = 1, {0: {}, 1: {}}
    Snapshot.of(keyframes).write(path := tmp_path / "room.v3map")
    command = ["export", str(path), "--trajectory", str(tmp_path / "poses.txt"), "--force"]
    assert main(command) == 0 and "--segment exports 1" in capsys.readouterr().out
    assert main([*command, "--segment", "1", "--picture", str(tmp_path / "p.png"), "--voxel", "0.1"]) == 0
    assert read_tum_trajectory(tmp_path / "poses.txt")[0].tolist() == [1] and (tmp_path / "p.png").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--grid g.yaml", "tilts by 20 degrees"),
        ("--grid g.yaml --level --resolution 0.001", "0.005"),
        ("--grid g.yaml --level --resolution 0.005", "--resolution 0.01"),
        ("--grid g.yaml --min-height 2", "below max_height"),
        ("--grid g.png", ".yaml"),
        ("--mesh m.stl", ".ply"),
        ("--cloud c.ply --voxel nan", "give metres"),
        ("--cloud c.ply --segment 4", "no segment 4"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(tmp_path, capsys, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    Snapshot.of(room_map([0, 6, 12], rigid((20, 0, 0)))).write(tmp_path / "room.v3map")
    assert main(["export", "room.v3map", "--trajectory", "t.txt", *options.split()]) == 1
    assert cause in (line := capsys.readouterr().err) and line.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["room.v3map"]
