import threading
from collections import Counter

import numpy as np
import pytest
from toy_maps import COVARIANCE, grow, poses_of, ring, true_edge

from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.correction import Problem, relax
from v3reg_ros.mapping.healing import heal
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.loops import LoopCloser
from v3reg_ros.mapping.map_file import Snapshot, load_map
from v3reg_ros.mapping.pose_graph import Edge, optimize

OFF = motion_of(np.array([1.5, -1.0, 0, 0, 0, 0.5]))


def worst(keyframes, truths):
    return np.linalg.norm((poses_of(keyframes) - truths)[:, :3, 3], axis=1).max()


def wrong_edge(truths, source, target):
    return Edge(source, target, true_edge(truths, source, target).T_target_source @ OFF, COVARIANCE)


def bend_to(keyframes, edge):
    keyframes.relink(edge)
    poses = dict(enumerate(poses_of(keyframes)))
    for name, pose in optimize(poses, keyframes.edges(poses)).items():
        keyframes.keyframes[name].pose = pose


def test_a_loop_nearby_moves_only_the_keyframes_around_it():
    keyframes, truths = ring(300)
    before = poses_of(keyframes)
    assert keyframes.close_loop(true_edge(truths, 299, 295))
    np.testing.assert_array_equal(poses_of(keyframes)[:240], before[:240])
    assert np.abs(poses_of(keyframes)[299] - before[299]).max() > 1e-3


def test_a_keyframe_that_is_made_during_a_solve_moves_with_its_neighbour():
    keyframes, truths = ring(30)
    problem = Problem(keyframes, [0], whole=True)
    grow(keyframes)
    problem.apply(dict(enumerate(truths)))
    np.testing.assert_allclose(
        invert(truths[29]) @ keyframes.keyframes[30].pose, keyframes.links[30][29].T_target_source, atol=1e-9
    )


def test_an_edge_that_the_others_contradict_is_removed_but_never_the_last_tie():
    keyframes, truths = ring(20, noise=0.1)
    keyframes.link(wrong_edge(truths, 12, 9))
    relax(keyframes, [12])
    assert 9 not in keyframes.links[12] and keyframes.removed_edges == 1 and worst(keyframes, truths) < 0.1
    keyframes.unlink(keyframes.links[12][11])
    assert 11 in keyframes.links[12]


def test_one_keyframe_moves_nothing_far_and_a_second_that_agrees_does():
    keyframes, truths = ring(120, noise=2)
    closer, before = LoopCloser(keyframes, None, threading.RLock(), Counter()), poses_of(keyframes)
    closer.offer(true_edge(truths, 117, 0))
    closer.offer(wrong_edge(truths, 118, 1))
    np.testing.assert_array_equal(poses_of(keyframes), before)
    assert closer.wants_witness
    closer.offer(true_edge(truths, 119, 1))
    assert 0 in keyframes.links[117] and 1 in keyframes.links[119] and 1 not in keyframes.links[118]


def test_a_map_that_was_bent_by_a_wrong_loop_heals():
    keyframes, truths = ring(40, noise=0.2)
    bend_to(keyframes, wrong_edge(truths, 36, 1))
    assert worst(keyframes, truths) > 1
    later = [true_edge(truths, source, source - 37) for source in (37, 38, 39)]
    assert not keyframes.close_loop(later[0])
    assert heal(keyframes, later, lambda *_: 0.0, threading.RLock())
    assert 1 not in keyframes.links[36] and worst(keyframes, truths) < 0.2


@pytest.mark.parametrize("torn", [True, False], ids=["a wrong step", "a room that looks alike"])
def test_the_chain_is_cut_only_where_the_map_conflicts_with_itself(torn):
    keyframes, truths = ring(40, noise=0.2)
    for source in {*range(2, 40)} - {20, 21}:
        keyframes.link(true_edge(truths, source, source - 2))
    later = [true_edge(truths, source, source - 37) for source in (37, 38, 39)]
    bend_to(keyframes, wrong_edge(truths, 20, 19))
    before = poses_of(keyframes)

    def conflict(_, poses):
        return 0.4 * (torn and np.allclose(poses[39], before[39]))

    assert heal(keyframes, later, conflict, threading.RLock()) == torn
    assert worst(keyframes, truths) < 0.2 if torn else np.array_equal(poses_of(keyframes), before)


def test_gravity_levels_a_drifting_map_and_is_saved_with_it(tmp_path):
    keyframes, truths = ring(100)
    for keyframe in keyframes.keyframes.values():
        keyframe.level = Level(np.array([0, 0, 1.0]), 0.02)
    Snapshot.of(keyframes).write(tmp_path / "map")
    keyframes = load_map(tmp_path / "map", keyframes.config)
    before = poses_of(keyframes)
    relax(keyframes, [0], whole=True)
    assert np.arccos(poses_of(keyframes)[:, 2, 2]).max() < 0.04 < np.arccos(before[:, 2, 2]).max() / 2
    np.testing.assert_allclose(poses_of(keyframes)[0, :3, 3], 0, atol=1e-6)
