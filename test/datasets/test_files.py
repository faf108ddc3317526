import cv2
import numpy as np
import pytest
from recordings import random_rigid, rigid
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.cache import cached, digest
from v3reg_ros.datasets.cloud_files import read_cloud, write_cloud
from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.files import read_depth, read_matrix
from v3reg_ros.datasets.trajectories import poses_at, read_tum_trajectory
from v3reg_ros.runtime.outputs import written_whole


@pytest.mark.parametrize("seed", range(20))
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, seed):
    random, matrix = np.random.default_rng(seed), random_rigid(seed)
    between, ending = random.choice([" ", "\t", ",", ", ", ";", "   "]), random.choice(["\n", "\r\n", "\n\n", " "])
    rows = [between.join(f"{value:.17{random.choice(['e', 'f', 'E'])}}" for value in row) for row in matrix]
    text = random.choice(["", "\ufeff", "# a pose\n"]) + ending.join(
        random.choice(["{}", "[{}]"]).format(it) for it in rows
    )
    (tmp_path / "pose.txt").write_bytes(text.encode())
    np.testing.assert_allclose(read_matrix(tmp_path / "pose.txt", 4), matrix, atol=1e-15)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"585,5 0 320\n0 585,5 240\n0 0 1", "line 1: 4 numbers where 3 belong"),
        (b"585 0 320\n0 585 24O\n0 0 1", "line 2: '24O' is not a number"),
        (b"585 0 320\n0 585 240", "has 2 rows"),
        (b"", "holds no numbers"),
        ("585 0 320".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_matrix_names_the_cause(tmp_path, content, cause):
    (tmp_path / "K.txt").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_matrix(tmp_path / "K.txt", 3)


def test_depth_holes_are_zero_and_a_picture_of_depth_is_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "depth.png"), np.array([[65535, 5000]], np.uint16))
    assert read_depth(tmp_path / "depth.png", 5000).tolist() == [[0, 1]]
    cv2.imwrite(str(tmp_path / "depth.png"), np.zeros((4, 4), np.uint8))
    with pytest.raises(ValueError, match="a picture, not depth"):
        read_depth(tmp_path / "depth.png")


def test_a_trajectory_comes_back_in_time_order(tmp_path):
    poses = np.array([random_rigid(seed) for seed in range(8)])
    rows = np.column_stack([np.arange(8), poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat()])
    np.savetxt(tmp_path / "truth.txt", rows[::-1])
    np.testing.assert_allclose(read_tum_trajectory(tmp_path / "truth.txt")[1], poses, atol=1e-12)


def test_no_pose_is_made_up_in_a_gap_or_past_the_ends():
    stamps, poses = np.array([0.0, 0.1, 5.0]), np.array([rigid(translation=(x, 0, 0)) for x in (0, 1, 2)])
    found = poses_at([-1, 0, 0.025, 2, 4.99, 6], stamps, poses)
    assert [None if pose is None else pose[0, 3] for pose in found] == [None, 0, 0.25, None, 2, None]


@pytest.mark.parametrize("suffix", [".ply", ".PCD"])
def test_a_cloud_file_keeps_points_and_colours_and_a_cut_one_is_refused(tmp_path, suffix):
    random, path = np.random.default_rng(0), tmp_path / f"cloud{suffix}"
    cloud = Cloud(random.normal(size=(500, 3)), random.integers(256, size=(500, 3), dtype=np.uint8))
    write_cloud(path, cloud)
    np.testing.assert_allclose(read_cloud(path).points, cloud.points, atol=1e-6)
    np.testing.assert_array_equal(read_cloud(path).colors, cloud.colors)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ValueError, match="cut short"):
        read_cloud(path)


def test_text_clouds_may_have_a_header_further_columns_and_holes(tmp_path):
    (tmp_path / "cloud.csv").write_text("//X,Y,Z,Intensity\n1.5,2,3,9\nnan,nan,nan,0\n4,5,6,9\n")
    assert read_cloud(tmp_path / "cloud.csv").points.tolist() == [[1.5, 2, 3], [4, 5, 6]]


def test_a_text_clouds_header_says_which_columns_hold_its_points(tmp_path):
    (tmp_path / "cloud.csv").write_text("id;Z;X;Y;class\n1;115.25;456789.125;5431234.5;road\n")
    assert read_cloud(tmp_path / "cloud.csv").points.tolist() == [[456789.125, 5431234.5, 115.25]]
    (tmp_path / "cloud.csv").write_text("x;y;z\n1,5;2,5;3\n")
    with pytest.raises(ValueError, match="line 2: 5 cells where 3 belong"):
        read_cloud(tmp_path / "cloud.csv")


def test_a_scan_with_five_values_to_a_point_is_not_misread_as_kittis(tmp_path):
    np.random.default_rng(0).normal(size=(400, 5)).astype("<f4").tofile(tmp_path / "scan.bin")
    with pytest.raises(ValueError, match="does not hold x, y, z and reflectance"):
        read_cloud(tmp_path / "scan.bin")


def test_a_header_that_declares_too_many_points_is_refused_unread(tmp_path):
    (tmp_path / "huge.ply").write_text("ply\nformat ascii 1.0\nelement vertex 9000000000\nend_header\n")
    with pytest.raises(ValueError, match="above the limit"):
        read_cloud(tmp_path / "huge.ply")


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "cloud.npy", np.array([{"x": 1}], dtype=object))
    with pytest.raises(ValueError, match="not a whole array of numbers"):
        read_cloud(tmp_path / "cloud.npy")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "kept.txt").write_text("old")
    with pytest.raises(RuntimeError), written_whole(tmp_path / "kept.txt") as draft:
        draft.write_text("half")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_cache_answers_only_for_the_same_content_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cached("test", digest(np.zeros(3)), lambda: np.array(1)) == 1
    assert cached("test", digest(np.zeros(3)), lambda: np.array(2)) == 1
    assert cached("test", digest(np.ones(3)), lambda: np.array(3)) == 3
    for path in tmp_path.rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:20])
    assert cached("test", digest(np.zeros(3)), lambda: np.array(4)) == 4
