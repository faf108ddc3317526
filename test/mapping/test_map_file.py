import os
import pickle
import signal
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from toy_maps import full_disk, grow, poses_of, ring

from v3reg_ros.mapping import map_format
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
    again.remove(again.keyframes[5], again.keyframes[4])
    Snapshot.of(again).write(path)
    assert len(load_map(path, CONFIG)) == 5


def test_a_later_version_is_refused_by_its_number(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(map_format, "VERSION", 3)
        Snapshot.of(ring(2)[0]).write(tmp_path / "map")
    with pytest.raises(ValueError, match="version 3"):
        load_map(tmp_path / "map", CONFIG)


def test_a_map_over_the_budget_is_loaded_and_saved_whole_within_it(tmp_path):
    keyframes, path, config = ring(100, points=50_000)[0], tmp_path / "map", MappingConfig(memory=4)
    Snapshot.of(keyframes).write(path)
    tracemalloc.start()
    again = load_map(path, config)
    Snapshot.of(again).write(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 4e6 < path.stat().st_size / 4 and 0 < again.nbytes <= config.keyframe_bytes
    for each in (again, load_map(path, config)):
        np.testing.assert_array_equal(
            each.keyframes[99].frame.unpack().points, keyframes.keyframes[99].frame.unpack().points
        )
        np.testing.assert_allclose(each.cloud(1000)[0], keyframes.cloud(1000)[0], atol=1e-5)


def test_the_safetensors_library_reads_a_map(saved):
    keyframes, path = saved
    np.testing.assert_array_equal(load_file(path)["5/cells"], keyframes.keyframes[5].frame.cells)


def test_a_stale_save_is_refused_and_the_newer_map_stays(saved):
    _, path = saved
    first, second = load_map(path, CONFIG), load_map(path, CONFIG)
    for _ in range(2):
        Snapshot.of(grow(first)).write(path)
    with pytest.raises(ValueError, match="newer save"):
        Snapshot.of(grow(second)).write(path)
    assert len(load_map(path, CONFIG)) == 8


def test_the_map_as_it_was_loaded_stays_beside_it(saved):
    _, path = saved
    before, again = path.read_bytes(), load_map(path, CONFIG)
    for _ in range(2):
        Snapshot.of(grow(again)).write(path)
    assert path.with_suffix(".v3map.loaded").read_bytes() == before and len(load_map(path, CONFIG)) == 8


def test_recent_changes_are_written_alone_and_load_with_their_map(tmp_path):
    keyframes, path = ring(20, points=10_000)[0], tmp_path / "map"
    Snapshot.of(keyframes).write(path)
    stale, before = load_map(path, CONFIG), path.read_bytes()
    Snapshot.of(grow(grow(keyframes))).write(path, whole=False)
    assert path.read_bytes() == before and (tmp_path / "map.recent").stat().st_size < len(before) / 20
    with pytest.raises(ValueError, match="newer save"):
        Snapshot.of(stale).write(path)
    again = load_map(path, CONFIG)
    np.testing.assert_allclose(again.cloud(10_000)[0], keyframes.cloud(10_000)[0], atol=1e-5)
    Snapshot.of(grow(again)).write(path, whole=False)
    assert not (tmp_path / "map.recent").exists()
    assert (len(load_map(path, CONFIG)), len(load_map(tmp_path / "map.loaded", CONFIG))) == (23, 22)


def test_a_full_disk_names_the_map_and_leaves_the_earlier_one(saved):
    keyframes, path = saved
    before = path.read_bytes()
    with full_disk(len(before)), pytest.raises(OSError, match="maps/toy.v3map"):
        Snapshot.of(grow(keyframes)).write(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]
    Snapshot.of(keyframes).write(path)


def test_a_file_that_is_damaged_while_in_use_never_gives_other_points(tmp_path):
    Snapshot.of(ring(4, points=50_000)[0]).write(path := tmp_path / "map")
    again = load_map(path, MappingConfig(memory=1))
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(ValueError, match="damaged while in use"):
        Snapshot.of(again).write(tmp_path / "copy")
    assert os.listdir(tmp_path) == ["map"]


def test_a_map_of_release_0_1_opens_whole_and_can_be_extended(tmp_path):
    released, path = Path(__file__).parents[1] / "released" / "room.v3map", tmp_path / "room.v3map"
    path.write_bytes(released.read_bytes())
    keyframes = load_map(path, CONFIG)
    assert len(keyframes) == 2 and list(keyframes.links[1]) == [0] and len(keyframes.trajectory()[0]) == 5
    assert 1 < keyframes.keyframes[1].median_range < 5 and keyframes.keyframes[1].frame.unpack().views
    Snapshot.of(keyframes).write(path)
    before, after = load_file(released), load_file(path)
    assert before.keys() == after.keys()
    for name, array in before.items():
        np.testing.assert_allclose(after[name], array, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killing_a_save_at_any_moment_leaves_a_whole_map(tmp_path):
    keyframes, path = ring(12, points=40_000)[0], tmp_path / "map"
    states = [Snapshot.of(keyframes)]
    keyframes.remove(keyframes.keyframes[11], keyframes.keyframes[10])
    states.append(Snapshot.of(keyframes))
    states[1].write(path), states[0].write(path)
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
