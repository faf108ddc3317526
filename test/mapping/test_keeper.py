import os

import pytest
import walks
from toy_maps import full_disk, grow, ring

from v3reg_ros.mapping.keeper import MapKeeper
from v3reg_ros.mapping.map_file import Snapshot, load_map
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Tracker

CONFIG = MappingConfig()


def keeper_of(keyframes, folder, path=None, **settings):
    keyframes.config = MappingConfig(**settings)
    return MapKeeper(Tracker(walks.registrar(), keyframes), folder / "home", path)


def test_only_a_map_that_has_changed_is_saved(tmp_path):
    Snapshot.of(ring(3)[0]).write(path := tmp_path / "map")
    keeper = keeper_of(keyframes := load_map(path, CONFIG), tmp_path, path)
    assert keeper.keep(path, whole=True) is None and os.listdir(tmp_path) == ["map"]
    grow(keyframes)
    assert keeper.keep(path) == path and keeper.keep(path) is None and len(load_map(path, CONFIG)) == 4


def test_a_large_map_is_written_whole_only_at_first_and_at_last(tmp_path):
    keeper, path = keeper_of(keyframes := ring(8, points=500_000)[0], tmp_path), tmp_path / "map"
    keeper.keep(path)
    grow(keyframes)
    assert keeper.keep(path) == path and (tmp_path / "map.recent").stat().st_size < 20_000
    assert keeper.keep(path, whole=True) == path and os.listdir(tmp_path) == ["map"]
    assert len(load_map(path, CONFIG)) == 9


@pytest.mark.parametrize("cause", ["newer save", "is not this map"])
def test_a_map_that_cannot_go_to_its_path_goes_to_a_recovery_file(cause, tmp_path):
    Snapshot.of(other := ring(3)[0]).write(path := tmp_path / "map")
    keeper = keeper_of(keyframes := load_map(path, CONFIG), tmp_path, path)
    Snapshot.of(grow(grow(other))).write(path) if cause == "newer save" else path.write_bytes(path.read_bytes()[:-9])
    before = path.read_bytes()
    grow(keyframes)
    assert keeper.keep(path) == keeper.recovery and cause in keeper.problem and path.read_bytes() == before
    assert len(load_map(keeper.recovery, CONFIG)) == 4
    assert keeper.keep(tmp_path / "other") and not keeper.problem and not os.listdir(tmp_path / "home")


def test_a_save_that_met_a_full_disk_is_made_once_there_is_room(tmp_path):
    keeper, path = keeper_of(ring(3)[0], tmp_path), tmp_path / "map"
    with full_disk(1000):
        place = keeper.keep(path)
    assert place is None and f"cannot be saved: {path}" in keeper.problem
    assert keeper.keep(path) == path and not keeper.problem


def test_recovery_files_keep_to_their_size_and_the_oldest_go_first(tmp_path):
    places = []
    for index in range(4):
        places.append(keeper_of(ring(2, points=30_000)[0], tmp_path, recovery_size=1).keep(None))
        os.utime(places[-1], (index, index))
    large = keeper_of(ring(6, points=30_000)[0], tmp_path, recovery_size=1)
    assert large.keep(None) is None and "set map_path" in large.problem
    assert set((tmp_path / "home").iterdir()) == set(places[2:])
