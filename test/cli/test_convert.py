import resource

import cv2
import numpy as np
import pytest
import walks
from rosbags.highlevel import AnyReader

from v3reg_ros.cli import main

DEPTH = np.full((240, 320), 1500, np.uint16)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "scene"
    folder.mkdir()
    np.savetxt(folder / "camera-intrinsics.txt", walks.CAMERA.intrinsics)
    for step in range(3):
        cv2.imwrite(str(folder / f"frame-00000{step}.color.png"), walks.view(step).color[..., ::-1])
        cv2.imwrite(str(folder / f"frame-00000{step}.depth.png"), DEPTH)
    return folder


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_a_folder_becomes_a_bag_with_the_same_pixels(folder, tmp_path, storage, capsys):
    assert main(["convert", str(folder), str(tmp_path / "bag"), "--storage", storage, "--every", "2"]) == 0
    assert "rig:=3dmatch" in capsys.readouterr().out
    with AnyReader([tmp_path / "bag"]) as reader:
        last = {each.topic: reader.deserialize(data, each.msgtype) for each, _, data in reader.messages()}
        assert reader.topics["/depth/image"].msgcount == 2
    np.testing.assert_array_equal(last["/color/image"].data.reshape(240, 320, 3), walks.view(2).color)
    np.testing.assert_array_equal(last["/depth/image"].data.view(np.uint16), DEPTH.ravel())


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
@pytest.mark.parametrize("room", [0, 100_000, 1_100_000])
def test_a_full_disk_leaves_no_bag_and_one_line_that_names_it(folder, tmp_path, storage, room, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        code = main(["convert", str(folder), str(tmp_path / "bag"), "--storage", storage])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    error = capsys.readouterr().err
    assert code == 1 and error.startswith(f"v3reg: {tmp_path / 'bag'}: ") and error.count("\n") == 1
    assert list(tmp_path.iterdir()) == [folder]


def test_a_name_that_sqlite_would_cut_short_is_refused(folder, tmp_path, capsys):
    assert main(["convert", str(folder), str(tmp_path / "run#1" / "bag")]) == 1
    assert "run#1" in capsys.readouterr().err and list(tmp_path.iterdir()) == [folder]
