import cv2
import numpy as np
import pytest
import walks
from rosbags.highlevel import AnyReader

from v3reg_ros.cli import main


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_a_folder_becomes_a_bag_with_the_same_pixels(tmp_path, storage, capsys):
    folder, depth = tmp_path / "scene", np.full((240, 320), 1500, np.uint16)
    folder.mkdir()
    np.savetxt(folder / "camera-intrinsics.txt", walks.CAMERA.intrinsics)
    for step in range(3):
        cv2.imwrite(str(folder / f"frame-00000{step}.color.png"), walks.view(step).color[..., ::-1])
        cv2.imwrite(str(folder / f"frame-00000{step}.depth.png"), depth)
    assert main(["convert", str(folder), str(tmp_path / "bag"), "--storage", storage, "--every", "2"]) == 0
    assert "rig:=3dmatch" in capsys.readouterr().out
    with AnyReader([tmp_path / "bag"]) as reader:
        last = {each.topic: reader.deserialize(data, each.msgtype) for each, _, data in reader.messages()}
        assert reader.topics["/depth/image"].msgcount == 2
    np.testing.assert_array_equal(last["/color/image"].data.reshape(240, 320, 3), walks.view(2).color)
    np.testing.assert_array_equal(last["/depth/image"].data.view(np.uint16), depth.ravel())
