import numpy as np
import pytest

from v3reg_ros.datasets.clouds import overlap, thin
from v3reg_ros.datasets.synthetic import (
    DEMO_JUMP,
    Camera,
    Lidar,
    demo_sequence,
    draw_lidar_pair,
    draw_pair,
    draw_views,
    make_scene,
)
from v3reg_ros.geometry.camera import unproject
from v3reg_ros.geometry.se3 import invert


def measured_overlap(source, target, T_target_source):
    clouds = [thin(unproject(sample.depth, sample.intrinsics), 0.025) for sample in (source, target)]
    return overlap(*clouds, T_target_source, 0.05)


@pytest.mark.parametrize("kind, band", [("room", (0.02, 0.1)), ("hall", (0.1, 0.3)), ("tabletop", (0.3, 0.6))])
def test_a_pair_overlaps_as_asked_under_its_true_pose(kind, band):
    pair = draw_pair(make_scene(kind, 0), 1, band)
    assert band[0] <= pair.overlap <= band[1]
    assert measured_overlap(pair.source, pair.target, pair.T_target_source) == pytest.approx(pair.overlap, abs=0.06)
    assert np.linalg.norm(pair.T_target_source[:3, 3]) > 0.1


def test_each_view_serves_several_pairs():
    views = draw_views(make_scene("room", 2), 12)
    pairs = views.pairs(overlap=(0.02, 0.3))
    assert len(pairs) > 12
    np.testing.assert_array_equal(views.overlaps, views.overlaps.T)
    for indices in pairs[:2] + views.pairs(overlap=(0, 0))[:2]:
        pair = views.pair(*indices)
        assert measured_overlap(pair.source, pair.target, pair.T_target_source) == pytest.approx(pair.overlap, abs=0.06)


def test_scans_at_the_asked_distance_align_under_their_true_pose():
    pair = draw_lidar_pair(make_scene("street", 0), 0, (9, 11), Lidar(camera=Camera(64, 32)))
    assert 9 <= np.linalg.norm(pair.T_target_source[:3, 3]) <= 11
    source, target = (sample.points[sample.points[:, 2] > -1] for sample in (pair.source, pair.target))
    assert overlap(source, target, pair.T_target_source, 0.2) > 2 * overlap(source, target, np.eye(4), 0.2)


def test_the_demo_jumps_to_a_view_that_barely_overlaps():
    demo = demo_sequence(Camera(320, 240))

    def shared(source, target):
        return measured_overlap(demo[source], demo[target], invert(demo.poses[target]) @ demo.poses[source])

    assert 0.1 < shared(DEMO_JUMP, DEMO_JUMP - 1) < 0.15
    assert shared(DEMO_JUMP, DEMO_JUMP - 3) < 0.1
    assert shared(DEMO_JUMP, DEMO_JUMP + 1) > 0.7


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda scene: draw_pair(scene, overlap=(2, 30)), "from 0 to 1"),
        (lambda scene: draw_pair(scene, overlap=(1, 1)), "widen the band"),
        (lambda scene: draw_pair(scene, camera=Lidar()), "draw_lidar_pair"),
        (lambda scene: draw_lidar_pair(scene, distance=(50, 60)), "widen the band"),
        (lambda scene: draw_views(scene, 0), "at least 1"),
        (lambda scene: draw_views(scene, 2, sensor=Lidar()).pairs(overlap=(0, 1)), "by distance"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(call, message, monkeypatch):
    monkeypatch.setattr("v3reg_ros.datasets.synthetic.pairs._MAX_VIEWS_TRIED", 8)
    with pytest.raises(ValueError, match=message):
        call(make_scene("blank_wall", 0))
