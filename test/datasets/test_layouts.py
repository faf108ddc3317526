import subprocess
import sys

import cv2
import numpy as np
import pytest
from recordings import metres, real, rigid, room, street, write_3dmatch, write_kitti
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets import open_sequence
from v3reg_ros.datasets.clouds import overlap, thin
from v3reg_ros.geometry.se3 import invert


@pytest.fixture
def scene(tmp_path):
    return write_3dmatch(tmp_path / "scene", room()[:3], step=10)


@pytest.fixture
def tum(tmp_path):
    """Three colour images, of which the last has no depth near it, and truth at 10 Hz along x."""
    folder = tmp_path / "rgbd_dataset_freiburg2_desk"
    folder.mkdir()
    for kind, stamps in (("rgb", ["1.05", "1.15", "1.35"]), ("depth", ["1.06", "1.14", "1.25"])):
        (folder / kind).mkdir()
        image = np.zeros((480, 640, 3), np.uint8) if kind == "rgb" else np.full((480, 640), 7500, np.uint16)
        for stamp in stamps:
            cv2.imwrite(str(folder / kind / f"{stamp}.png"), image)
        (folder / f"{kind}.txt").write_text("# images\n" + "".join(f"{it} {kind}/{it}.png\n" for it in stamps))
    turns = Rotation.from_rotvec([[0, 0, 0.1 * step] for step in range(5)]).as_quat()
    np.savetxt(folder / "groundtruth.txt", [[1 + step / 10, step, 0, 0, *turns[step]] for step in range(5)])
    return folder


def test_a_3dmatch_folder_gives_back_what_was_written(scene):
    sequence = open_sequence(scene)
    assert (sequence.name, sequence.preset) == ("scene", "indoor")
    assert sequence.names == ("frame-000000", "frame-000010", "frame-000020")
    for read, written in zip(sequence, room()[:3], strict=True):
        np.testing.assert_array_equal(read.color, written.color)
        np.testing.assert_allclose(metres(read.depth), metres(written.depth), atol=6e-4)
        np.testing.assert_allclose(read.T_world_sensor, written.T_world_sensor, atol=1e-6)
        assert read.color_intrinsics is None


def test_frames_are_found_by_index_name_or_number(scene):
    sequence = open_sequence(scene / "seq-01")
    assert {sequence[key].name for key in (1, -2, "frame-000010", "000010", "10")} == {"frame-000010"}
    with pytest.raises(ValueError, match="no frame '11': its frames go from frame-000000 to frame-000020"):
        sequence["11"]


def test_opening_loads_no_image_and_a_damaged_one_is_named(scene):
    (scene / "seq-01/frame-000010.depth.png").write_bytes(b"not a picture")
    sequence = open_sequence(scene)
    assert len(sequence.poses) == 3
    with pytest.raises(ValueError, match="frame-000010.depth.png is not an image"):
        sequence[1]


def test_a_frame_without_its_depth_is_counted(scene, caplog):
    (scene / "seq-01/frame-000010.depth.png").unlink()
    assert open_sequence(scene).incomplete == ("frame-000010",)
    assert "1 of 3 frames are left out" in caplog.text


def test_a_lost_or_absent_pose_is_none(scene):
    np.savetxt(scene / "seq-01/frame-000000.pose.txt", np.full((4, 4), -np.inf))
    (scene / "seq-01/frame-000010.pose.txt").unlink()
    assert [pose is None for pose in open_sequence(scene).poses] == [True, True, False]


def test_seven_scenes_colour_has_its_own_focal_length_unless_a_file_says_otherwise(scene):
    np.savetxt(scene / "camera-intrinsics.txt", [[585, 0, 320], [0, 585, 240], [0, 0, 1]])
    assert open_sequence(scene)[0].color_intrinsics[0, 0] == 525
    np.savetxt(scene / "color-intrinsics.txt", [[540, 0, 320], [0, 540, 240], [0, 0, 1]])
    assert open_sequence(scene)[0].color_intrinsics[0, 0] == 540


def test_several_recordings_are_listed_and_none_is_explained(scene, tmp_path):
    write_3dmatch(scene, room()[:1], sequence="seq-02")
    with pytest.raises(ValueError, match="2 recordings: give one of .*seq-01, .*seq-02"):
        open_sequence(scene)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="holds no recording"):
        open_sequence(tmp_path / "empty")


def test_tum_pairs_images_by_time_and_interpolates_the_truth(tum):
    sequence = open_sequence(tum)
    assert (sequence.names, sequence.incomplete) == (("1.05", "1.15"), ("1.35",))
    sample = sequence["1.150"]
    assert sample.depth[0, 0] == pytest.approx(1.5)
    assert sample.intrinsics[0, 0] == 520.9
    np.testing.assert_allclose(sample.T_world_sensor, rigid((0, 0, np.degrees(0.15)), (1.5, 0, 0)), atol=1e-9)


def test_an_unknown_tum_camera_is_asked_for_and_never_guessed(tum):
    renamed = tum.rename(tum.with_name("office"))
    with pytest.raises(ValueError, match="write its 3x3 matrix"):
        open_sequence(renamed)
    (renamed / "camera-intrinsics.txt").write_text("500 0 320\n0 500 240\n0 0 1\n")
    assert open_sequence(renamed)[0].intrinsics[0, 0] == 500


def test_kitti_poses_are_the_lidars_and_go_by_frame_number(tmp_path):
    folder = write_kitti(tmp_path, street()) / "sequences/08"
    (folder / "velodyne/000001.bin").unlink()
    sequence = open_sequence(tmp_path)
    assert (sequence.preset, sequence.incomplete) == ("outdoor", ("000001",))
    read, written = sequence["3"], street()[3]
    np.testing.assert_array_equal(read.points, written.points)
    np.testing.assert_allclose(read.T_camera_sensor, written.T_camera_sensor, atol=1e-6)
    truth = invert(street()[0].T_world_sensor) @ written.T_world_sensor
    np.testing.assert_allclose(read.T_world_sensor, truth, atol=1e-5)
    assert read.stamp == pytest.approx(written.stamp)


def test_kitti_needs_no_camera_but_a_pose_for_every_scan_number(tmp_path):
    folder = write_kitti(tmp_path, street()) / "sequences/08"
    (folder / "image_2").rename(folder / "elsewhere")
    assert open_sequence(folder)[0].frame().views == ()
    np.savetxt(tmp_path / "poses/08.txt", np.loadtxt(tmp_path / "poses/08.txt")[:3])
    with pytest.raises(ValueError, match="has 3 rows, but rows go by frame number"):
        open_sequence(folder)


@pytest.mark.parametrize(
    ("folder", "frames", "voxel"),
    [
        ("3dmatch", 200, 0.025),
        ("tum/rgbd_dataset_freiburg1_rpy", 41, 0.025),
        ("tum/rgbd_dataset_freiburg3_cabinet", 58, 0.025),
        ("kitti-odometry", 17, 0.3),
        ("kitti-raw", 6, 0.3),
    ],
)
def test_real_recordings_line_up_under_their_poses(folder, frames, voxel):
    sequence = open_sequence(real(folder))
    assert len(sequence) == frames
    source, target = (thin(sequence[index].frame().points, voxel) for index in (3, 2))
    truth = invert(sequence.poses[2]) @ sequence.poses[3]
    assert overlap(source, target, truth, 2 * voxel) > max(0.25, overlap(source, target, invert(truth), 2 * voxel))


def test_the_readers_import_neither_open3d_nor_torch():
    check = "import sys, v3reg_ros.datasets; print(sorted({'open3d', 'torch'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"
