from dataclasses import replace

import numpy as np
import pytest
from recordings import real, rigid, room, street, write_3dmatch, write_kitti, write_official_lists

from v3reg_ros.datasets import open_sequence
from v3reg_ros.datasets.cloud_files import read_cloud, write_cloud
from v3reg_ros.datasets.clouds import Cloud, near, overlap
from v3reg_ros.datasets.pair_lists import ListedPair, read_pair_list
from v3reg_ros.evaluation.fragment_protocols import fragment_benchmark, zeromatch_benchmark
from v3reg_ros.evaluation.frame_protocols import kitti_benchmark, list_benchmark
from v3reg_ros.evaluation.journal import Journal
from v3reg_ros.evaluation.methods import Estimate
from v3reg_ros.evaluation.runner import Runner
from v3reg_ros.evaluation.summary import cases_of, summarize
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import invert, rotation_angle, transform_points


class Oracle:
    """Answers with the pose that it was last told."""

    name, has_matches = "oracle", False

    def prepare(self, frame):
        return frame

    def align(self, source, target):
        return Estimate(self.pose, accepted=True)


def recalls(benchmark, folder, offset=(0, 0, 0)):
    """The recall under each rule when every answer is the truth, moved by `offset`."""
    oracle, outcomes = Oracle(), []
    oracle.identity = str(offset)
    runner = Runner(benchmark, [oracle], Journal(folder / "journal"))
    for index, pair in enumerate(benchmark.pairs):
        oracle.pose = pair.load().truth @ rigid(translation=offset)
        outcomes.append(runner.run(index))
    summary = summarize(benchmark, cases_of(benchmark, outcomes, "oracle"))
    return {name: recall.overall.value for name, recall in summary.recall.items()}


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def fragment_files(tmp_path):
    """Strips of one floor, laid out as 3DMatch's download is. Fragment 2 shares a quarter with 0, and 3 a half."""
    floor = np.pad(np.mgrid[:4:0.025, :1:0.025].reshape(2, -1).T + 0.01, ((0, 0), (0, 1)))
    for number in (0, 2, 3):
        write_cloud(tmp_path / "floor" / f"cloud_bin_{number}.ply", Cloud(floor))
    truths = {(0, 2): rigid(translation=(3, 0, 0)), (0, 3): rigid(translation=(2, 0, 0))}
    write_official_lists(tmp_path / "floor-evaluation", truths)
    return tmp_path


def test_the_truth_scores_100_on_a_list_and_21_cm_scores_nothing(tmp_path):
    sequence = open_sequence(write_3dmatch(tmp_path / "room", room()[:3]))
    benchmark = list_benchmark([(sequence, [ListedPair("1", "0"), ListedPair("2", "0")])])
    assert recalls(benchmark, tmp_path) == {"rmse": 1}
    assert recalls(benchmark, tmp_path, (0.201, 0, 0)) == {"rmse": 0}
    assert benchmark.pairs[0].load().overlap > benchmark.pairs[1].load().overlap > 0.1


def test_the_truth_scores_100_on_fragment_files_and_each_rule_has_its_own_limit(fragment_files):
    benchmark = fragment_benchmark(fragment_files, "3DMatch")
    assert not benchmark.has_images
    assert recalls(benchmark, fragment_files) == {"official": 1, "v3reg": 1}
    assert recalls(benchmark, fragment_files, (0.201, 0, 0)) == {"official": 0, "v3reg": 1}
    assert recalls(benchmark, fragment_files, (0.601, 0, 0)) == {"official": 0, "v3reg": 0}


def test_fragments_may_be_arrays_with_colours(fragment_files):
    expected = fragment_benchmark(fragment_files, "3DMatch").pairs[0].load()
    for path in list(fragment_files.glob("floor/*.ply")):
        points = read_cloud(path).points
        np.save(path.with_suffix(".npy"), np.hstack([points, np.full_like(points, 0.5)]))
        path.unlink()
    problem = fragment_benchmark(fragment_files, "3DMatch").pairs[0].load()
    np.testing.assert_array_equal(problem.source.points, expected.source.points)


def test_a_pair_whose_information_is_all_zeros_is_counted_and_is_a_miss_under_the_official_rule_alone(fragment_files):
    path = fragment_files / "floor-evaluation/gt.info"
    path.write_text("\n".join([*path.read_text().splitlines()[:8], *["0.0\t" * 6] * 6]))
    benchmark = fragment_benchmark(fragment_files, "3DMatch")
    assert recalls(benchmark, fragment_files) == {"official": 0.5, "v3reg": 1}
    assert any("only zeros for floor: 3 onto 0" in note for note in benchmark.notes)
    problem = benchmark.pairs[1].load()
    assert benchmark.rules[0].doubtful(problem.error(problem.truth))


def test_kittis_ten_metres_are_between_camera_0s_positions(tmp_path):
    """The car has turned round, so the LiDAR, which is behind the camera, has come further than the camera."""
    forward = street()[0].T_camera_sensor
    T_camera_lidar = rigid(translation=(0, 0, -0.3))
    T_camera_lidar[:3, :3] = forward[:3, :3]
    cameras = [rigid((0, turn, 0), (0, 0, z)) for turn, z in ((0, 0), (0, 5), (180, 9.9), (180, 15))]
    samples = [replace(street()[0], T_camera_sensor=T_camera_lidar, T_world_sensor=T @ T_camera_lidar) for T in cameras]
    (pair,) = kitti_benchmark(write_kitti(tmp_path, samples)).pairs
    assert (pair.target, pair.source) == ("000000", "000002")
    assert np.linalg.norm(open_sequence(tmp_path).poses[2][:3, 3]) > 10


def test_zeromatch_is_built_from_pairs_at_20_to_30_percent_and_says_that_it_is_easier(fragment_files):
    benchmark = zeromatch_benchmark(fragment_benchmark(fragment_files, "3DLoMatch", lists=fragment_files))
    assert {pair.source for pair in benchmark.pairs} == {"2"}
    assert len({(pair.band, pair.seed) for pair in benchmark.pairs}) == 25
    for pair in benchmark.pairs[::5]:
        problem = pair.load()
        share = near(transform_points(problem.truth, problem.source.points), problem.target.points, 0.05).mean()
        assert 100 * share == pytest.approx(float(pair.band[:-1]), abs=0.1)
    assert recalls(benchmark, fragment_files) == {"v3reg": 1, "official": 1}
    assert "far easier" in benchmark.notes[0]


def test_fused_fragments_that_contradict_the_official_list_are_not_judged_by_it(tmp_path):
    write_3dmatch(tmp_path / "room", room()[:3], step=50)
    truth = invert(room()[0].T_world_sensor) @ room()[2].T_world_sensor
    write_official_lists(tmp_path / "benchmarks/3DMatch/room", {(0, 2): truth})
    write_official_lists(tmp_path / "benchmarks/3DLoMatch/room", {(0, 2): truth @ rigid(translation=(1, 0, 0))})
    assert fragment_benchmark(tmp_path, "3DMatch").pairs[0].load().overlap > 0.2
    with pytest.raises(ValueError, match="1.00 m from where gt.log does"):
        fragment_benchmark(tmp_path, "3DLoMatch").pairs[0].load()


@pytest.mark.parametrize("scans", ["whole", "cropped", "no-camera"])
def test_the_truth_scores_100_on_kitti_and_each_rule_has_its_own_limit(tmp_path, scans):
    benchmark = kitti_benchmark(write_kitti(tmp_path, street()), "test", scans)
    assert "09, 10 are missing" in benchmark.notes[-1]
    assert benchmark.min_overlap == (0.05 if scans == "cropped" else 0)
    assert recalls(benchmark, tmp_path) == {"v3reg": 1, "kitti": 1}
    assert recalls(benchmark, tmp_path, (0.601, 0, 0)) == {"v3reg": 0, "kitti": 1}
    assert recalls(benchmark, tmp_path, (2.001, 0, 0)) == {"v3reg": 0, "kitti": 0}


def test_scans_are_cropped_or_turned_with_their_truth(tmp_path):
    lists = [(open_sequence(write_kitti(tmp_path, street())), [ListedPair("1", "0")])]
    whole, cropped, turned = (list_benchmark(lists, it).pairs[0].load() for it in ("whole", "cropped", "no-camera"))
    (view,) = whole.source.views
    _, inside = project(transform_points(view.T_camera_sensor, whole.source.points), view.intrinsics, view.image.shape)
    assert 0 < inside.mean() < 0.5
    np.testing.assert_array_equal(cropped.source.points, whole.source.points[inside])
    assert turned.source.views == turned.target.views == ()
    assert rotation_angle(invert(whole.truth) @ turned.truth) > 0.1
    placed = [transform_points(problem.truth, problem.source.points) for problem in (turned, whole)]
    np.testing.assert_allclose(*placed, atol=1e-3)


def test_icp_mends_a_truth_that_is_decimetres_off(tmp_path):
    path = write_kitti(tmp_path, street()) / "poses/08.txt"
    exact = list_benchmark([(open_sequence(tmp_path), [ListedPair("1", "0")])]).pairs[0].load()
    rows = np.loadtxt(path)
    rows[1, [3, 7, 11]] += 0.2
    np.savetxt(path, rows)
    refined = list_benchmark([(open_sequence(tmp_path), [ListedPair("1", "0")])], refine=True).pairs[0].load()
    assert exact.error(refined.truth).translation < 0.05


def test_the_real_kitchens_lists_load_with_the_overlap_that_they_state():
    benchmark = list_benchmark([(open_sequence(real("3dmatch")), read_pair_list(real("pairs/kitchen.csv")))])
    for pair in benchmark.pairs[::40]:
        problem = pair.load()
        measured = overlap(problem.source.points, problem.target.points, problem.truth, 0.05)
        assert measured == pytest.approx(problem.overlap, abs=0.2)
        assert (measured == 0) == (pair.band == "none")
