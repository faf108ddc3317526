import numpy as np
import open3d
import pytest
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
    assert main(command) == 0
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
