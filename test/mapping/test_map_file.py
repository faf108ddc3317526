import os
import pickle
import signal
import time

import numpy as np
import pytest
from safetensors.numpy import save_file
from toy_maps import poses_of, ring

from v3reg_ros.mapping import map_file
from v3reg_ros.mapping.map_file import Snapshot, load_map
from v3reg_ros.mapping.settings import MappingConfig

CONFIG = MappingConfig()


@pytest.fixture
def saved(tmp_path):
    keyframes, path = ring(6)[0], tmp_path / "maps" / "toy.v3map"
    Snapshot.of(keyframes).write(path)
    return keyframes, path


def test_a_map_comes_back_as_it_was(saved):
    keyframes, path = saved
    again = load_map(path, CONFIG)
    np.testing.assert_allclose(poses_of(again), poses_of(keyframes), atol=1e-12)
    np.testing.assert_allclose(again.trajectory()[1], keyframes.trajectory()[1], atol=1e-12)
    np.testing.assert_array_equal(again.links[3][2].covariance, keyframes.links[3][2].covariance)
    ours, theirs = (each.keyframes[5].frame.unpack() for each in (again, keyframes))
    np.testing.assert_array_equal(ours.points, theirs.points)
    np.testing.assert_array_equal(ours.views[0].image, theirs.views[0].image)
    assert again.nbytes == keyframes.nbytes and os.listdir(path.parent) == [path.name]


def test_a_map_of_one_keyframe_comes_back(tmp_path):
    Snapshot.of(ring(1)[0]).write(tmp_path / "one")
    assert len(load_map(tmp_path / "one", CONFIG)) == 1


def test_a_file_cut_anywhere_is_refused(saved):
    _, path = saved
    whole = path.read_bytes()
    for size in np.linspace(40, len(whole) - 1, 30).astype(int):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            load_map(path, CONFIG)


def test_a_flipped_bit_never_gives_another_map(saved):
    keyframes, path = saved
    whole, refused = path.read_bytes(), 0
    for position in np.random.default_rng(0).integers(len(whole), size=150):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            np.testing.assert_allclose(poses_of(load_map(path, CONFIG)), poses_of(keyframes), atol=1e-12)
        except ValueError as error:
            refused += str(path) in str(error)
    assert refused > 140


def test_foreign_files_are_refused_and_never_overwritten(tmp_path):
    path, snapshot = tmp_path / "file", Snapshot.of(ring(2)[0])
    save_file({"weight": np.zeros(3)}, path)
    for contents in (path.read_bytes(), b"", b"image: map.pgm\nresolution: 0.05\n", pickle.dumps({"a": 1})):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="is not a v3reg_ros map"):
            load_map(path, CONFIG)
        with pytest.raises(ValueError, match="exists and is not this map"):
            snapshot.write(path)
        assert path.read_bytes() == contents


def test_a_map_replaces_only_itself(saved):
    _, path = saved
    with pytest.raises(ValueError, match="exists and is not this map"):
        Snapshot.of(ring(3)[0]).write(path)
    again = load_map(path, CONFIG)
    again.remove(*again.most_redundant([]))
    Snapshot.of(again).write(path)
    assert len(load_map(path, CONFIG)) == 5


def test_a_later_version_is_refused_by_its_number(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(map_file, "VERSION", 2)
        Snapshot.of(ring(2)[0]).write(tmp_path / "map")
    with pytest.raises(ValueError, match="version 2"):
        load_map(tmp_path / "map", CONFIG)


def test_a_map_over_the_budget_is_refused_and_not_thinned(tmp_path):
    Snapshot.of(ring(4, points=50_000)[0]).write(tmp_path / "map")
    with pytest.raises(ValueError, match="mapping.memory"):
        load_map(tmp_path / "map", MappingConfig(memory=1))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killing_a_save_at_any_moment_leaves_a_whole_map(tmp_path):
    keyframes, path = ring(12, points=40_000)[0], tmp_path / "map"
    states = [Snapshot.of(keyframes)]
    keyframes.remove(*keyframes.most_redundant([]))
    states.append(Snapshot.of(keyframes))
    states[0].write(path)
    for delay in np.random.default_rng(0).uniform(0, 0.06, 25):
        if not (child := os.fork()):
            try:
                for state in states * 1000:
                    state.write(path)
            finally:
                os._exit(1)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        assert len(load_map(path, CONFIG)) in (11, 12)
    states[0].write(path)
    assert os.listdir(tmp_path) == ["map"]
