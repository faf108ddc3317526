import numpy as np
import open3d
from toy_maps import ring

from v3reg_ros.cli import main
from v3reg_ros.datasets.trajectories import read_tum_trajectory
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.mapping.map_file import Snapshot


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
