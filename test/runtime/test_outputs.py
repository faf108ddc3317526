import errno
import os
import resource
from contextlib import contextmanager

import numpy as np
import pytest

from v3reg_ros.datasets.cloud_files import WRITABLE, write_cloud
from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.pair_lists import ListedPair, write_pair_list
from v3reg_ros.evaluation.journal import Answer, Journal
from v3reg_ros.evaluation.picture import save_picture
from v3reg_ros.evaluation.report import Report, write_report
from v3reg_ros.evaluation.results import write_results
from v3reg_ros.evaluation.trajectory import Trajectory
from v3reg_ros.runtime.errors import one_line
from v3reg_ros.runtime.outputs import written_whole

POINTS = np.random.default_rng(0).normal(size=(100, 3))
WRITERS = {f"cloud{suffix}": lambda path: write_cloud(path, Cloud(POINTS)) for suffix in WRITABLE} | {
    "pairs.csv": lambda path: write_pair_list(path, [ListedPair("1", "0")] * 9),
    "report.html": lambda path: write_report(path, Report("title", [])),
    "results.json": lambda path: write_results(path, "kind", 1, {}),
    "poses.txt": Trajectory.of({1.0: np.eye(4)}).write,
    "picture.png": lambda path: save_picture(path, np.zeros((8, 8, 3), np.uint8)),
}


@contextmanager
def room_for(size):
    """A limit on the size of files stands in for a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", WRITERS)
def test_on_a_full_disk_a_writer_names_its_file_and_keeps_the_earlier_one(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    earlier = path.read_bytes()
    for size in (0, len(earlier) // 2, len(earlier) - 1):
        with pytest.raises(OSError) as raised, room_for(size):
            WRITERS[name](path)
        assert one_line(raised.value) == f"{path}: File too large"
        assert [it.read_bytes() for it in tmp_path.iterdir()] == [earlier]


def test_a_disk_that_fails_only_when_synced_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "kept.txt").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="kept.txt"), written_whole(tmp_path / "kept.txt") as draft:
        draft.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_link_and_its_files_mode_outlive_a_write_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    with written_whole(tmp_path / "link") as draft:
        draft.write_text("new")
    assert ((tmp_path / "file").read_text(), (tmp_path / "file").stat().st_mode & 0o777) == ("new", 0o600)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe is a folder or a device"), written_whole(tmp_path / "pipe"):
        pass


def test_a_journal_that_meets_a_full_disk_is_named_and_keeps_its_answers(tmp_path):
    journal, answer = Journal(tmp_path), Answer(np.eye(4), True, 1.0, "", {}, 1, [])
    journal.add("first", answer)
    with pytest.raises(OSError, match="answers-0.jsonl"), room_for(next(tmp_path.iterdir()).stat().st_size + 20):
        journal.add("second", answer)
    journal.add("third", answer)
    assert [Journal(tmp_path).find(key) is not None for key in ("first", "second", "third")] == [True, False, True]
