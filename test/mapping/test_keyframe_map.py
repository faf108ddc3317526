import numpy as np
import pytest
from toy_maps import COVARIANCE, poses_of, ring, toy_keyframe, true_edge

from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.keyframe_map import Waypoint
from v3reg_ros.mapping.pose_graph import Edge, chi_square, optimize


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("far", [0, 3000])
def test_a_loop_closure_takes_the_drift_out(seed, far):
    keyframes, truths = ring(40, seed, start=motion_of(np.array([far, far, 0, 0, 0, 0.0])))
    gap = np.linalg.norm(poses_of(keyframes)[-1, :3, 3] - truths[-1, :3, 3])
    assert keyframes.close_loop(true_edge(truths, 39, 0))
    assert np.linalg.norm(poses_of(keyframes)[-1, :3, 3] - truths[-1, :3, 3]) < gap / 4
    np.testing.assert_allclose(poses_of(keyframes)[0], truths[0], atol=1e-6)


@pytest.mark.parametrize("wrong", [[5, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, np.pi / 2], [0, 0, 0, np.pi, 0, 0]])
def test_a_bad_edge_is_refused_and_moves_nothing(wrong):
    keyframes, truths = ring(40)
    before, right = poses_of(keyframes), true_edge(truths, 39, 0)
    assert not keyframes.close_loop(Edge(39, 0, right.T_target_source @ motion_of(np.array(wrong, float)), COVARIANCE))
    np.testing.assert_array_equal(poses_of(keyframes), before)
    assert keyframes.close_loop(right)


def test_the_pose_of_a_keyframes_own_frame_follows_that_keyframe():
    keyframes, _ = ring(4)
    parent, own = keyframes.keyframes[1], keyframes.keyframes[2]
    T_base_sensor = motion_of(np.array([0.1, 0, 1, 0, 0.2, 0]))
    keyframes.waypoints.append(Waypoint(own.stamp, parent, np.eye(4)))
    keyframes.anchor(own, T_base_sensor)
    own.pose = own.pose @ motion_of(np.full(6, 0.1))
    np.testing.assert_allclose(keyframes.trajectory()[1][-1] @ T_base_sensor, own.pose, atol=1e-9)


def test_a_loop_far_longer_than_the_window_is_closed_all_round():
    keyframes, truths = ring(600)
    right = true_edge(truths, 599, 0)
    assert not keyframes.close_loop(Edge(599, 0, right.T_target_source @ np.diag([-1, -1, 1, 1]), COVARIANCE))
    assert keyframes.close_loop(right) and keyframes.close_loop(true_edge(truths, 590, 587))
    poses = dict(enumerate(poses_of(keyframes)))
    assert chi_square(poses, [right]) < 1 and max(chi_square(poses, [edge]) for edge in keyframes.edges(poses)) < 6


def test_rounding_does_not_grow_over_many_closures():
    keyframes, truths = ring(300)
    for source in range(10, 300, 25):
        assert keyframes.close_loop(true_edge(truths, source, source - 8))
    rotations = poses_of(keyframes)[:, :3, :3]
    assert np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max() < 1e-14


def test_the_solver_reads_a_covariance_as_translation_first_in_the_sources_frame():
    T = motion_of(np.array([1, 2, 0, 0, 0, np.pi / 2]))
    sure = Edge(1, 0, T, 1e-4 * np.eye(6))
    # Surer than the other edge along the source's x, and unsure in every other direction.
    other = Edge(1, 0, T @ motion_of(np.array([0.1, 0.1, 0, 0, 0, 0])), np.diag([1e-8, 1, 1, 1, 1, 1]))
    solved = optimize({0: np.eye(4), 1: T}, [sure, other])
    np.testing.assert_allclose((invert(T) @ solved[1])[:3, 3], [0.1, 0, 0], atol=1e-3)
    assert chi_square(solved, [sure, other]) == pytest.approx(100, rel=0.02)


def test_a_segment_that_meets_the_map_moves_onto_it():
    keyframes, _ = ring(5)
    rng = np.random.default_rng(0)
    step, meeting = motion_of(rng.normal(size=6)), motion_of(rng.normal(size=6))
    first, second = toy_keyframe(np.eye(4), rng, segment=1), toy_keyframe(step, rng, segment=1)
    keyframes.add(first), keyframes.add(second)
    keyframes.link(Edge(second.id, first.id, step, COVARIANCE))
    before = poses_of(keyframes)[:5]
    assert keyframes.close_loop(Edge(2, second.id, meeting, COVARIANCE))
    assert keyframes.segments() == {0}
    np.testing.assert_array_equal(poses_of(keyframes)[:5], before)
    np.testing.assert_allclose(first.pose @ step @ meeting, before[2], atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_removing_keyframes_keeps_the_trajectory_and_a_connected_graph(seed):
    keyframes, truths = ring(20, seed)
    keyframes.close_loop(true_edge(truths, 19, 0))
    trajectory = keyframes.trajectory()[1]
    for removed in np.random.default_rng(seed).permutation([*range(1, 7), *range(8, 20)]):
        keyframe = keyframes.keyframes[removed]
        keyframes.remove(keyframe, keyframes.nearest(keyframe.pose, keyframes.neighbours(keyframe))[0])
        reached = [0]
        for name in reached:
            reached += [other for other in keyframes.links[name] if other not in reached]
        assert sorted(reached) == list(keyframes.keyframes)
        poses = {name: keyframe.pose for name, keyframe in keyframes.keyframes.items()}
        assert chi_square(poses, keyframes.edges(poses)) < 38
    assert list(keyframes.keyframes) == [0, 7]
    assert keyframes.nbytes == sum(keyframe.nbytes for keyframe in keyframes.keyframes.values())
    np.testing.assert_allclose(keyframes.trajectory()[1], trajectory, atol=1e-9)


def test_retrieval_ranks_by_similarity():
    keyframes, _ = ring(30)
    assert keyframes.most_similar(keyframes.keyframes[17].descriptor + 0.01)[0].id == 17


def test_a_thinned_trajectory_still_ends_at_the_latest_pose():
    stamps, _ = ring(30)[0].trajectory(most=7)
    assert len(stamps) <= 7 and stamps[-1] == 29 and (np.diff(stamps) > 0).all()
