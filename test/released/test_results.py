"""What version 0.1.0 (commit fb62b43) wrote for the generated room of `recordings.room()`."""

import json
import shutil
from pathlib import Path

import numpy as np
import open3d
import pytest
from recordings import room, write_3dmatch

from v3reg_ros.cli import main
from v3reg_ros.datasets.cloud_files import read_cloud
from v3reg_ros.datasets.files import read_matrix
from v3reg_ros.datasets.pair_lists import ListedPair, read_pair_list
from v3reg_ros.datasets.trajectories import holds_base_poses, read_tum_trajectory
from v3reg_ros.evaluation.journal import Journal
from v3reg_ros.evaluation.results import to_json
from v3reg_ros.geometry.se3 import invert

RESULTS = Path(__file__).parent / "results"
ANSWERS = (RESULTS / "journal/answers-0.jsonl").read_text()


def fields(tree):
    """Every path of keys in a JSON document."""
    if isinstance(tree, list):
        return {path for item in tree for path in fields(item)}
    if isinstance(tree, dict):
        return {(key, *path) for key, value in tree.items() for path in {()} | fields(value)}
    return set()


def test_every_answer_of_a_journal_opens_with_all_its_fields():
    entries = [json.loads(line) for line in ANSWERS.strip().splitlines()]
    assert [bool(entry["answer"]["matches"]) for entry in entries] == [True, False]
    for entry in entries:
        assert json.loads(to_json(Journal(RESULTS / "journal").find(entry["key"]))) == entry["answer"]


def test_a_run_goes_on_in_its_folder_and_its_results_keep_every_field(tmp_path):
    output, drawn = shutil.copytree(RESULTS, tmp_path / "results"), RESULTS / "drawn-room.csv"
    assert read_pair_list(drawn) == [ListedPair("frame-000004", "frame-000000", "high", 0.482)]
    command = ["evaluate", "pairs", str(write_3dmatch(tmp_path / "room", room()[:5])), "--list", str(drawn)]
    assert main([*command, "--peers-only", "--against", "sift", "--worst", "0", "-o", str(output)]) == 0
    earlier, now = (json.loads((folder / "results.json").read_text()) for folder in (RESULTS, output))
    assert (now["format"], now["version"]) == (earlier["format"], earlier["version"])
    assert not {path for path in fields(earlier) - fields(now) if not {"v3reg", "registrar", "versions"} & set(path)}
    assert (output / "journal/answers-0.jsonl").read_text().startswith(ANSWERS)


def test_a_printed_pose_and_a_trajectory_open_and_the_trajectory_is_the_bases():
    poses = np.array([sample.T_world_sensor for sample in room()[:3]])
    np.testing.assert_allclose(read_matrix(RESULTS / "pose.txt", 4), invert(poses[0]) @ poses[1], atol=0.01)
    stamps, read = read_tum_trajectory(RESULTS / "corrected.txt")
    assert stamps.tolist() == [100, 100.5, 101]
    np.testing.assert_allclose(read, poses, atol=1e-6)
    assert holds_base_poses(RESULTS / "corrected.txt")


@pytest.mark.parametrize("name", ["cloud.ply", "cloud.pcd"])
def test_a_cloud_opens_with_its_colours(name):
    read, theirs = read_cloud(RESULTS / name), open3d.io.read_point_cloud(str(RESULTS / name))
    assert len(read.points) == 19 and read.colors.std(0).min() > 10
    np.testing.assert_allclose(read.points, np.asarray(theirs.points), atol=1e-6)
    np.testing.assert_allclose(read.colors, 255 * np.asarray(theirs.colors), atol=0.01)
