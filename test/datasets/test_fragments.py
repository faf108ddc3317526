from dataclasses import replace

import numpy as np
import pytest
from recordings import random_rigid, rigid, room, write_3dmatch, write_official_lists

from v3reg_ros.datasets.clouds import near
from v3reg_ros.datasets.fragments import Fragments, fuse, read_official_pairs
from v3reg_ros.datasets.fusion import fuse_depth
from v3reg_ros.datasets.zeromatch import LEVELS, shared_points, thin_overlap
from v3reg_ros.frame import Frame, View
from v3reg_ros.geometry.se3 import invert, transform_points

K = np.array([[300.0, 0, 160], [0, 300, 120], [0, 0, 1]])


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def numbered(folder, frames):
    """A scene of empty images, each frame's pose lying as many metres along x as its number."""
    (folder / "seq-01").mkdir(parents=True)
    np.savetxt(folder / "camera-intrinsics.txt", K)
    for frame in frames:
        np.savetxt(folder / f"seq-01/frame-{frame:06d}.pose.txt", rigid(translation=(frame, 0, 0)))
        for kind in ("color", "depth"):
            (folder / f"seq-01/frame-{frame:06d}.{kind}.png").touch()
    return folder


def test_fusion_averages_the_noise_out_of_a_wall():
    random = np.random.default_rng(0)
    backs = np.linspace(0, 0.2, 6)
    depths = [(1 + back + random.normal(0, 0.005, (240, 320))).astype(np.float32) for back in backs]
    points = fuse_depth(
        [(depth, K, rigid(translation=(0, 0, back))) for depth, back in zip(depths, backs, strict=True)]
    )
    assert abs(points[:, 2].mean() - 1) < 0.001
    assert points[:, 2].std() < 0.003
    assert np.ptp(points[:, 0]) > 1.2


def test_fusion_passes_over_an_image_without_depth():
    wall, blank = ((np.full((240, 320), depth, np.uint16), K, np.eye(4)) for depth in (1000, 0))
    np.testing.assert_allclose(fuse_depth([blank, wall])[:, 2], 1, atol=1e-4)
    assert fuse_depth([blank]).shape == (0, 3)


def test_a_fragment_is_in_its_first_cameras_frame_and_each_view_sees_its_own_depth():
    world = random_rigid(0)
    samples = [replace(sample, T_world_sensor=world @ sample.T_world_sensor) for sample in room()[:3]]
    fragment = fuse(samples, views=3)
    assert len(fragment.views) == 3
    np.testing.assert_allclose(fragment.origin, invert(fragment.views[0].T_camera_sensor)[:3, 3])
    np.testing.assert_allclose(fragment.views[1].T_camera_sensor, np.eye(4), atol=1e-6)
    for view, sample in zip(fragment.views, (samples[1], samples[0], samples[2]), strict=True):
        np.testing.assert_array_equal(view.image, sample.color)
        seen = transform_points(invert(view.T_camera_sensor), sample.frame().points)
        assert near(seen[(np.abs(seen - (0, 0, 2)) < 1.45).all(axis=1)], fragment.points, 0.04).mean() > 0.95


def test_fragment_numbers_run_on_through_a_scenes_sequences(tmp_path):
    write_3dmatch(tmp_path / "scene", room()[:2], step=50)
    fragments = Fragments(write_3dmatch(tmp_path / "scene", room()[2:3], sequence="seq-02"))
    np.testing.assert_allclose(fragments.pose(2), room()[2].T_world_sensor, atol=1e-6)
    with pytest.raises(ValueError, match="lacks the frames or poses of fragment 3"):
        fragments.load(3)


@pytest.mark.parametrize(
    ("scene", "firsts"),
    [
        ("7-scenes-redkitchen", {1: 50, 2: 100, 54: 2700}),
        ("sun3d-hotel_umd-maryland_hotel3", {1: 50, 2: 100}),
        ("sun3d-home_at-home_at_scan1_2013_jan_1", {1: 100, 27: 2700, 59: 5900, 75: None}),
        ("sun3d-home_md-home_md_scan9_2012_sep_30", {1: 100, 27: 2700, 59: 5900, 75: None}),
        ("sun3d-hotel_umd-maryland_hotel1", {1: 100, 27: 2700}),
        ("sun3d-hotel_uc-scan3", {1: 100, 27: 2700, 28: 7500, 54: 10100}),
    ],
)
def test_each_test_scenes_fragments_start_where_the_published_ones_do(tmp_path, scene, firsts):
    fragments = Fragments(numbered(tmp_path / scene, (0, 50, 100, 2700, 2800, 5900, 7500, 10100)))
    found = {number: fragments.pose(number) for number in firsts}
    assert {number: None if pose is None else pose[0, 3] for number, pose in found.items()} == firsts


def test_a_fragments_info_file_names_its_sequence_and_frames(tmp_path):
    scene = write_3dmatch(write_3dmatch(tmp_path / "scene", room()[:1]), room()[1:4], step=7, sequence="seq-03")
    (scene / "cloud_bin_0.info.txt").write_text("scene\t seq-03\t 7\t 13\t\n 1.0\t 0.0\t 0.0\t 0.0\t\n")
    (scene / "cloud_bin_1.info.txt").write_text("scene\t seq-02\t 0\t 49\t\n")
    fragments = Fragments(scene)
    np.testing.assert_allclose(fragments.pose(0), room()[2].T_world_sensor, atol=1e-6)
    (view,) = fragments.load(0).views
    np.testing.assert_array_equal(view.image, room()[2].color)
    assert fragments.pose(1) is None
    (scene / "cloud_bin_1.info.txt").write_text("scene\t seq-02\t 0")
    with pytest.raises(ValueError, match="cloud_bin_1.info.txt does not start with"):
        Fragments(scene)


def test_official_lists_leave_out_consecutive_fragments_and_refuse_a_cut_file(tmp_path):
    write_official_lists(tmp_path / "scene", {(0, 1): random_rigid(1), (0, 2): random_rigid(2)})
    (pair,) = read_official_pairs(tmp_path / "scene")
    assert (pair.source, pair.target) == (2, 0)
    np.testing.assert_allclose(pair.T_target_source, random_rigid(2), atol=1e-9)
    log = tmp_path / "scene/gt.log"
    log.write_text("\n".join(log.read_text().splitlines()[:-1]))
    with pytest.raises(ValueError, match="line 6.*cut short"):
        read_official_pairs(tmp_path / "scene")


@pytest.mark.parametrize("level", LEVELS)
def test_zeromatch_reaches_its_level_and_keeps_every_unshared_point(level):
    floor = np.pad(np.mgrid[:4:0.025, :2:0.025].reshape(2, -1).T, ((0, 0), (0, 1)))
    view, truth = View(np.zeros((240, 320), np.uint8), K), random_rigid(3)
    source, target = Frame(floor, (view,)), Frame(transform_points(truth, floor + (3, 0, 0)))
    shared = shared_points(source, target, truth)
    thinned = [thin_overlap(source, shared, level, np.random.default_rng(seed)) for seed in (0, 0, 1)]
    left = shared_points(thinned[0], target, truth)
    assert left.mean() == pytest.approx(level, abs=0.001)
    np.testing.assert_array_equal(thinned[0].points[~left], source.points[~shared])
    np.testing.assert_array_equal(thinned[0].points, thinned[1].points)
    assert not np.array_equal(thinned[0].points, thinned[2].points)
    assert thinned[0].views == (view,)
