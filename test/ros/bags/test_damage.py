"""Bags that are damaged, and bags that only look it."""

import re
import shutil

import numpy as np
import pytest
import ros_messages as make
import yaml
import zstandard
from mcap.writer import CompressionType, IndexType, Writer
from ros_bags import FORMS, everything, record, write

from v3reg_ros.cli import main
from v3reg_ros.ros.bags.reader import Bag

NOISE = np.random.default_rng(0).random((12, 3000, 3), np.float32)
RECORDS = [record("/points", make.cloud(make.records(points), 100.0 + n), 100.0 + n) for n, points in enumerate(NOISE)]


def largest(path):
    return path if path.is_file() else max(path.iterdir(), key=lambda each: each.stat().st_size)


def edit_metadata(path, change):
    metadata = yaml.safe_load((path / "metadata.yaml").read_text())
    change(metadata["rosbag2_bagfile_information"])
    (path / "metadata.yaml").write_text(yaml.safe_dump(metadata))


@pytest.mark.parametrize("form", [form for form in FORMS if "bz2" not in form])
def test_wherever_a_bag_is_cut_it_is_refused_or_gives_whole_messages_and_a_note(tmp_path, form):
    path = write(tmp_path / "bag", RECORDS, form)
    file = largest(path)
    whole = file.read_bytes()
    for size in (0, 20, 5000, len(whole) // 2, len(whole) - 4096, len(whole) - 1500, len(whole) - 1):
        file.write_bytes(whole[:size])
        for name in {path, file}:
            try:
                found, damage = everything(name)
            except ValueError as error:
                assert str(error).startswith(f"{name} is not a bag")
            else:
                assert found == RECORDS[: len(found)] and str(name) in damage, size


@pytest.mark.parametrize("form", ["sqlite3", "mcap", "mcap storage", "ros1", "ros1 lz4"])
def test_a_stretch_of_zeros_within_a_bag_is_noted(tmp_path, form):
    file = largest(path := write(tmp_path / "bag", RECORDS * 4, form))
    data = bytearray(file.read_bytes())
    start = len(data) // 3
    data[start : start + 150_000] = bytes(len(data[start : start + 150_000]))
    file.write_bytes(data)
    try:
        assert "damaged" in everything(path)[1]
    except ValueError as error:
        assert "nothing of it can be read" in str(error)


def test_a_compressed_file_whose_checksum_fails_is_noted(tmp_path):
    data = zstandard.ZstdCompressor(write_checksum=True).compress(largest(write(tmp_path / "a", RECORDS)).read_bytes())
    (tmp_path / "a.db3.zstd").write_bytes(data[:-4] + bytes(4))
    assert "checksum" in everything(tmp_path / "a.db3.zstd")[1]


def test_a_ros1_index_that_has_lost_messages_is_not_trusted(tmp_path):
    path = write(tmp_path / "bag", RECORDS, "ros1")
    index = b"ver=\x01\0\0\0\x09\0\0\0conn="
    path.write_bytes(path.read_bytes().replace(index + b"\0", index + b"\x07", 1))
    found, damage = everything(path)
    assert found == RECORDS and damage


def test_the_parts_after_a_damaged_or_missing_one_are_read(tmp_path):
    path = write(tmp_path / "bag", RECORDS)
    (path / "bag.db3").unlink()
    names = [f"bag_{number}.db3" for number in (8, 9, 10)]
    for index, name in enumerate(names):
        largest(write(tmp_path / str(index), RECORDS[4 * index : 4 * index + 4])).rename(path / name)
    edit_metadata(path, lambda metadata: metadata.update(relative_file_paths=names))
    assert everything(path) == (RECORDS, "")
    (path / names[1]).write_bytes(b"")
    found, damage = everything(path)
    assert found == RECORDS[:4] + RECORDS[8:] and names[1] in damage
    (path / names[1]).unlink()
    found, damage = everything(path)
    assert found == RECORDS[:4] + RECORDS[8:] and "4 messages that metadata.yaml counts are missing" in damage


def test_a_broken_message_costs_only_itself(tmp_path):
    broken = (*RECORDS[1][:3], RECORDS[1][3][:50])
    bag = Bag(write(tmp_path / "bag", [RECORDS[0], broken, RECORDS[2]]))
    assert [message.header.stamp.sec for _, _, message in bag.messages(["/points"])] == [100, 102]
    assert "broken messages on /points" in bag.damage
    bag.close()


def test_a_garbled_frame_name_does_not_hide_the_base(tmp_path, capsys):
    links = ("chassis", make.LIDAR, np.eye(4)), ("chassis", "[\x0e", np.eye(4))
    assert main(["rig", str(write(tmp_path / "bag", [record("/tf_static", make.tf(*links)), *RECORDS]))]) == 0
    assert "base_frame: chassis" in capsys.readouterr().out


def test_a_recorder_that_was_killed_leaves_a_bag_that_is_read_with_a_note(tmp_path, capsys):
    path = write(tmp_path / "bag", RECORDS, "sqlite3 file")
    (path / "metadata.yaml").unlink()
    shutil.copy(largest(write(tmp_path / "plain", RECORDS)), path / "bag.db3")
    assert everything(path)[0] == RECORDS
    assert main(["rig", str(path)]) == 0 and "metadata.yaml is missing" in capsys.readouterr().err
    data = write(tmp_path / "old", RECORDS, "ros1").read_bytes()
    (active := tmp_path / "old.bag.active").write_bytes(re.sub(rb"(?s)index_pos=.{8}", b"index_pos=" + bytes(8), data))
    found, damage = everything(active)
    assert found == RECORDS and damage


@pytest.mark.parametrize("form", ["sqlite3", "sqlite3 file", "sqlite3 message", "mcap"])
@pytest.mark.parametrize("qos", ["", "- history: 3\n  depth: 0\n  reliability: 2"], ids=["erased", "edited"])
def test_a_bag_reads_whole_whatever_qos_its_metadata_gives(room_bag, tmp_path, form, qos):
    records = everything(room_bag)[0]
    path = shutil.copytree(room_bag, tmp_path / "bag") if form == "sqlite3" else write(tmp_path / "bag", records, form)

    def change(metadata):
        for entry in metadata["topics_with_message_count"]:
            entry["topic_metadata"] |= {"offered_qos_profiles": qos, "type_description_hash": "RIHS01_0"}

    edit_metadata(path, change)
    assert len(records) > 30 and everything(path) == (records, "")


@pytest.mark.parametrize("options", [{"use_chunking": False}, {"index_types": IndexType.CHUNK}])
def test_an_mcap_that_was_recorded_without_an_index_reads_whole(tmp_path, options):
    records = [RECORDS[1], RECORDS[0], *RECORDS[2:]]
    with (tmp_path / "fast.mcap").open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE, **options)
        writer.start("ros2")
        channel = writer.register_channel("/points", "cdr", writer.register_schema(records[0][1], "ros2msg", b""))
        for _, _, time, data in records:
            writer.add_message(channel, time, data, time)
        writer.finish()
    assert everything(tmp_path / "fast.mcap") == (records, "")
