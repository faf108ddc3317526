import numpy as np
import pytest
from recordings import real, rigid, room, write_3dmatch

from v3reg_ros.datasets import Sequence, open_sequence
from v3reg_ros.datasets.clouds import overlap, thin
from v3reg_ros.datasets.drawing import OVERLAP_BANDS, draw_pairs
from v3reg_ros.datasets.pair_lists import ListedPair, read_pair_list, write_pair_list
from v3reg_ros.datasets.scans import consecutive_pairs
from v3reg_ros.geometry.camera import unproject
from v3reg_ros.geometry.se3 import invert


@pytest.mark.parametrize("seed", range(10))
def test_any_names_survive_writing_and_reading(tmp_path, seed):
    random = np.random.default_rng(seed)
    words = ["x" + "".join(random.choice(list('ab0 ,;"é<|'), 6)) + "x" for _ in range(15)]
    pairs = [ListedPair(*words[at : at + 3], overlap=round(random.random(), 3)) for at in range(0, 15, 3)]
    write_pair_list(tmp_path / "pairs.csv", pairs)
    assert read_pair_list(tmp_path / "pairs.csv") == pairs


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffsource,target,band,overlap\r\n009,000,low,0.25\r\n\r\n",
        "Kitchen pairs;;;\n;;;\nSource;Target;Band;Overlap\n009;000;Low;0,25\n;;;\n",
        "overlap\tnote\ttarget\tsource\tband\n25%\tblurred\t000\t009\tlow\n",
        '"source", "target", "band", "overlap"\n# left out: 1, 2\n"009", "000", "low", "0.25"',
    ],
)
def test_lists_are_read_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    assert read_pair_list(tmp_path / "pairs.csv") == [ListedPair("009", "000", "low", 0.25)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n", "no header"),
        ("source,target\n", "lists no pair"),
        ("source,target\na\n", "line 2 does not name a source and a target"),
        ("source,target,overlap\na,b,25\n", "line 2: the overlap is '25'"),
        ("source,target,overlap\na,b,0,25\n", "line 2 has more cells"),
    ],
)
def test_a_bad_list_names_the_cause(tmp_path, text, cause):
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_pair_list(tmp_path / "pairs.csv")


def test_drawn_pairs_lie_in_their_bands_and_repeat_with_the_seed(tmp_path):
    sequence = open_sequence(write_3dmatch(tmp_path, room()))
    pairs = draw_pairs(sequence, per_band=2, seed=1)
    assert pairs == draw_pairs(sequence, per_band=2, seed=1)
    assert [pair.band for pair in pairs].count("high") == 2
    for pair in pairs:
        source, target = sequence[pair.source], sequence[pair.target]
        clouds = (thin(unproject(it.depth, it.intrinsics), 0.025) for it in (source, target))
        measured = overlap(*clouds, invert(target.T_world_sensor) @ source.T_world_sensor, 0.05)
        assert measured == pytest.approx(pair.overlap, abs=0.001)
        assert OVERLAP_BANDS[pair.band][0] <= measured < OVERLAP_BANDS[pair.band][1]


def test_drawing_from_kitti_04_gives_its_reference_list():
    assert draw_pairs(open_sequence(real("kitti-odometry"))) == read_pair_list(real("pairs/kitti-04.csv"))


def test_kittis_pairs_end_at_the_last_scan_within_ten_metres_and_share_no_scan():
    poses = tuple(rigid(translation=(3 * step, 0, 0)) for step in range(10))
    sequence = Sequence("road", "outdoor", tuple("0123456789"), tuple(range(10)), poses, load=None)
    assert [(it.target, it.source, it.distance) for it in consecutive_pairs(sequence)] == [("0", "3", 9), ("4", "7", 9)]
