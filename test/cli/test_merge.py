import numpy as np
import pytest
import walks
from posed_maps import posed_map, room_map
from recordings import rigid
from walks import assert_near

from v3reg_ros.cli import main, merge
from v3reg_ros.datasets.trajectories import read_tum_trajectory
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.map_file import Snapshot, load_map
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.settings import MappingConfig

FIRST, SECOND = (0, 3, 6), (5, 8, 11)


@pytest.fixture
def maps(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "load_registrar", lambda _, preset: walks.registrar(preset))
    made = room_map(FIRST), room_map(SECOND, rigid((10, 0, 130), (7, -2, 1)))
    made += (posed_map([(walks.elsewhere("hall").frame(), np.eye(4))]),)
    for name, keyframes in zip("abc", made, strict=True):
        Snapshot.of(keyframes).write(tmp_path / f"{name}.v3map")
    return [str(tmp_path / f"{name}.v3map") for name in "abc"]


def test_two_maps_become_one_in_the_firsts_frame_with_their_sessions_apart(maps, tmp_path):
    before, site = {path: path.read_bytes() for path in tmp_path.iterdir()}, tmp_path / "site.v3map"
    site.write_text("an older file")
    assert main(["merge", *maps[:2], "-o", str(site), "--force"]) == 0
    assert all(path.read_bytes() == contents for path, contents in before.items())
    assert set(tmp_path.iterdir()) == {*before, site}
    first = load_map(site, MappingConfig()).keyframes[0]
    np.testing.assert_allclose(first.pose, walks.view(0).T_world_sensor, atol=1e-9)
    assert main(["export", str(site), "--trajectory", str(tmp_path / "poses.txt")]) == 0
    for number, steps in enumerate((FIRST, SECOND), 1):
        for step, pose in zip(steps, read_tum_trajectory(tmp_path / f"poses.session-{number}.txt")[1], strict=True):
            assert_near(pose, walks.view(step).T_world_sensor @ invert(T_BODY_OPTICAL))


def test_what_cannot_be_merged_is_refused_in_one_line(maps, tmp_path, capsys):
    site = str(tmp_path / "site.v3map")
    (tmp_path / "copy.v3map").write_bytes((tmp_path / "a.v3map").read_bytes())
    (tmp_path / "cut.v3map").write_bytes((tmp_path / "a.v3map").read_bytes()[:5000])
    for arguments, cause in (
        ([maps[0], maps[2], "-o", site], "c.v3map shares nothing with"),
        ([maps[0], "-o", site], "two or more"),
        ([maps[0], str(tmp_path / "copy.v3map"), "-o", site], "the same map"),
        ([maps[0], str(tmp_path / "cut.v3map"), "-o", site], "cut short"),
        ([*maps[:2], "-o", maps[2]], "--force"),
        ([*maps[:2], "-o", maps[0], "--force"], "must all differ"),
    ):
        assert main(["merge", *arguments]) == 1
        assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "site.v3map").exists()
