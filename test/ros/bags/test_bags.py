import dataclasses
import shutil
from contextlib import closing

import numpy as np
import pytest
import ros_messages as make
import walks
import yaml
from ros_bags import FORMS, everything, record, write
from walks import true_base

from v3reg_ros.cli import main
from v3reg_ros.evaluation.trajectory import Trajectory
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.ros.bags.offline import run_bag
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.bags.survey import survey
from v3reg_ros.ros.bags.truth import find_truth, read_truth
from v3reg_ros.ros.bags.writer import NAMINGS, write_bag
from v3reg_ros.ros.rigs import rig_parameters
from v3reg_ros.ros.settings import node_config

STEPS = range(0, 12, 2)


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_messages_whole_or_cut_short(room_bag, tmp_path, form):
    records = everything(room_bag)[0][:16] if "bz2" in form else everything(room_bag)[0]
    path = write(tmp_path / "bag", records, form)
    assert everything(path) == (records, "")
    file = path if path.is_file() else max(path.iterdir(), key=lambda each: each.stat().st_size)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    if form in ("sqlite3", "mcap"):
        (path / "metadata.yaml").unlink()
    found, damage = everything(path)
    assert len(records) / 3 < len(found) < len(records) and found == records[: len(found)]
    assert "as far as it goes" in damage


def test_a_file_that_is_no_bag_is_refused_in_one_line(tmp_path, capsys):
    for name, contents in (("a.bag", b"hello"), ("a.mcap", b""), ("a.db3", bytes(9000)), ("a.txt", b"1 2 3")):
        (tmp_path / name).write_bytes(contents)
        assert main(["evaluate", "bag", str(tmp_path / name)]) == 1
        assert (error := capsys.readouterr().err).count("\n") == 1 and "is not a bag" in error


@pytest.mark.parametrize("rig", NAMINGS)
def test_a_converted_bag_has_its_rigs_topics_and_frames_and_no_truth_on_tf(rig, tmp_path):
    samples = [walks.scan(step) for step in range(3)] if rig == "kitti" else walks.recording(range(3))
    write_bag(samples, tmp_path / "bag", rig)
    metadata = yaml.safe_load((tmp_path / "bag" / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    offered = {
        topic["name"]: topic for each in metadata["topics_with_message_count"] for topic in [each["topic_metadata"]]
    }
    assert metadata["version"] == 8 and "/tf" not in offered
    assert yaml.safe_load(offered["/tf_static"]["offered_qos_profiles"])[0]["durability"] == 1
    with closing(Bag(tmp_path / "bag")) as bag:
        assert node_config(survey(bag, {})) == node_config(rig_parameters(rig))
        assert bag.first(NAMINGS[rig].ranging).header.stamp.sec > 0


def test_converting_never_overwrites_and_leaves_nothing_after_a_failure(room_bag, tmp_path):
    with pytest.raises(ValueError, match="exists already"):
        write_bag(walks.recording([0]), room_bag, "tum")
    with pytest.raises(ZeroDivisionError):
        write_bag((walks.view(1 // step) for step in (1, 0)), tmp_path / "bag", "tum")
    assert not list(tmp_path.iterdir())


def test_topics_are_found_among_a_realsenses_many_and_choices_are_listed(tmp_path):
    messages, grey = make.rgbd(walks.view(0), base="camera_link"), make.image(walks.view(0).color[..., 0], "mono8")
    records = [
        record("/tf_static", messages["tf_static"]),
        record("/cam/color/image_raw", messages["color"]),
        record("/cam/color/image_raw/compressed", make.compressed(b"x", "rgb8; jpeg compressed bgr8")),
        record("/cam/color/camera_info", messages["color_info"]),
        record("/cam/infra1/image_rect_raw", grey),
        record("/cam/depth/image_rect_raw", messages["depth"]),
        record("/cam/depth/camera_info", messages["color_info"]),
        record("/cam/depth/color/points", make.cloud(make.records(np.ones((5, 3))), frame=make.CAMERA)),
    ]
    with closing(Bag(write(tmp_path / "one", records))) as bag:
        config = node_config(survey(bag, {}))
    assert (config.base_frame, config.rectified) == ("camera_link", "auto")
    assert sorted(config.inputs.values()) == sorted(records[index][0][1:] for index in (1, 3, 5, 6))
    with closing(Bag(write(tmp_path / "two", [*records, record("/cam/aligned/image_raw", messages["depth"])]))) as bag:
        with pytest.raises(ValueError, match=r"topics.depth=/cam/aligned/image_raw\|/cam/depth/image_rect_raw"):
            survey(bag, {})
        with pytest.raises(ValueError, match="has no topic /depth: set topics.depth to /cam/aligned"):
            survey(bag, {"topics.depth": "depth"})
        assert survey(bag, {"topics.depth": "/cam/aligned/image_raw"})["topics.depth"] == "cam/aligned/image_raw"


@pytest.mark.parametrize("source", ["topic", "tf", "tum", "kitti"])
def test_the_truth_is_the_bases_from_every_source(room_bag, tmp_path, source):
    samples, records = walks.recording(STEPS), everything(room_bag)[0]
    cameras, name = Trajectory.of({sample.stamp: sample.T_world_sensor for sample in samples}), None
    if source == "tf":
        records = [each for each in records if each.topic != "/ground_truth"]
        for sample in samples:
            link = "/world", "base_link", sample.T_world_sensor @ invert(T_BODY_OPTICAL)
            records.append(record("/tf", make.tf(link, seconds=sample.stamp), sample.stamp))
    elif source == "tum":
        cameras.write(name := tmp_path / "truth.txt")
    elif source == "kitti":
        np.savetxt(name := tmp_path / "truth.txt", cameras.poses[:, :3].reshape(-1, 12))
    with closing(Bag(write(tmp_path / "bag", records))) as bag:
        config = node_config(survey(bag, {}))
        truth = read_truth(bag, config, str(name or find_truth(bag, config)))
        if source == "kitti":
            np.savetxt(name, cameras.poses[1:, :3].reshape(-1, 12))
            with pytest.raises(ValueError, match="5 poses and /depth/image has 6"):
                read_truth(bag, config, str(name))
    np.testing.assert_allclose(truth.stamps, cameras.stamps)
    np.testing.assert_allclose(invert(truth.poses[0]) @ truth.poses, [true_base(step, 0) for step in STEPS], atol=1e-6)


def test_missing_and_broken_frames_are_counted(tmp_path):
    samples = walks.recording(range(4))
    samples[1] = dataclasses.replace(samples[1], depth=np.full((240, 320), 2000, np.float32))
    write_bag(samples, tmp_path / "bag", "3dmatch", "mcap")
    records = everything(tmp_path / "bag")[0]
    shutil.rmtree(tmp_path / "bag")
    stray = record("/depth/image", make.image(walks.view(2).depth, "16UC1", 100.5), 100.5)
    records = [stray if (each.topic, each.time // 10**8) == ("/depth/image", 1004) else each for each in records]
    with closing(Bag(write(tmp_path / "bag", records))) as bag:
        run = run_bag(bag, node_config(survey(bag, {})), walks.registrar())
    assert (run.frames, len(run.published)) == (4, 2)
    assert "1 frames were skipped: depth/image: the median depth" in run.warnings[0]
    assert "1 frames were late, or had no partner" in run.warnings[1]


def test_results_never_replace_a_users_files(room_bag, tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    assert main(["evaluate", "bag", str(room_bag), "-o", str(tmp_path)]) == 1
    assert "is not empty" in capsys.readouterr().err and (tmp_path / "report.html").read_text() == "mine"
