from dataclasses import replace

import numpy as np
import pytest
from recordings import random_rigid, rigid
from scipy.spatial.transform import Rotation
from walks import assert_near, registrar, scene, view

from v3reg_ros.config import SurfaceConfig
from v3reg_ros.datasets import synthetic
from v3reg_ros.geometry.se3 import apply, invert, skew
from v3reg_ros.geometry.working_frame import Geometry
from v3reg_ros.pose.calibration import Linear
from v3reg_ros.pose.contact import SHAPE
from v3reg_ros.pose.correlation import PATCH
from v3reg_ros.pose.covariance import Uncertainty, Viewing, sized
from v3reg_ros.pose.evidence import EFFORTS, TABLES, gather, meeting
from v3reg_ros.pose.hypotheses import best_distinct, inliers, signatures
from v3reg_ros.pose.judgement import best_and_margin, confidence_of
from v3reg_ros.pose.manhattan import Directions, manhattan_rotations
from v3reg_ros.pose.search import examine, settle
from v3reg_ros.pose.shading import Shading, shade
from v3reg_ros.pose.symmetry import shared_marks
from v3reg_ros.pose.voting import vote

seeds = pytest.mark.parametrize("seed", range(3))


def unit(vectors):
    return np.float32(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def matched(source, target):
    """The pair, and its true pose."""
    a, b = registrar().encode(source.frame()), registrar().encode(target.frame())
    with registrar().running():
        pair = registrar().match(a, b)
    return pair, b.T_working_sensor @ invert(target.T_world_sensor) @ source.T_world_sensor @ invert(a.T_working_sensor)


@seeds
def test_one_of_the_manhattan_rotations_is_the_true_one(seed):
    random, R = np.random.default_rng(seed), random_rigid(seed)[:3, :3]

    def normals():
        return np.r_[random.normal(np.eye(3)[random.integers(3, size=1500)], 0.07), random.normal(size=(500, 3))]

    turns = manhattan_rotations(Directions.find(unit(normals())), Directions.find(unit(normals() @ R.T)))
    assert np.degrees(Rotation.from_matrix(turns @ R.T).magnitude().min()) < 1.5


@seeds
def test_votes_find_a_pose_from_one_right_match_in_two_hundred(seed):
    random, T = np.random.default_rng(seed), random_rigid(seed)
    source, target = np.float32(np.dstack([random.uniform(0, 4, (2, 2000, 3)), unit(random.normal(size=(2, 2000, 3)))]))
    target[::200] = np.c_[apply(T, source[::200, :3]), source[::200, 3:] @ T[:3, :3].T]
    rotations = np.r_[Rotation.from_rotvec(random.normal(size=(23, 3))).as_matrix(), T[None, :3, :3]]
    poses, votes = vote(
        rotations, np.ones(len(rotations)), (source, target, np.ones(2000, np.float32)), np.eye(3), 0.2, 5
    )
    assert np.abs(poses[votes.argmax()] - T).max() < 0.03


@seeds
def test_inliers_are_the_matches_within_the_radius(seed):
    random, poses = np.random.default_rng(seed), np.array([random_rigid(seed), np.eye(4)])
    source, target = random.normal(size=(2, 200, 6)).astype(np.float32)
    scores, inside = (
        random.random(200, np.float32),
        np.linalg.norm(apply(poses, source[:, :3]) - target[:, :3], axis=2) < 3,
    )
    np.testing.assert_allclose(
        inliers(poses, source, target, scores, 3.0), [inside.sum(1), inside @ scores / scores.sum()], 1e-5
    )


def test_near_copies_of_a_better_pose_are_passed_over():
    poses = np.array([rigid(translation=(x, 0, 0)) @ random_rigid(0) for x in (0, 0.05, 1, 2)])
    assert best_distinct(signatures(poses, np.eye(4)), 0.1, 2).tolist() == [0, 2]


def test_only_a_different_pose_is_a_runner_up():
    apart = np.array([[0.0, 1, 9], [1, 0, 9], [9, 9, 0]])
    assert best_and_margin(np.array([8.0, 7.9, 3]), apart)["margin"] == pytest.approx(5)


def test_gradients_agree_with_finite_differences():
    frame = view(0).frame()
    geometry = Geometry.build(frame, SurfaceConfig())
    shading, points = (Shading.build(frame.views[0].image), geometry.projectors[0]), geometry.surface.points
    step = np.float32(0.01) * unit(np.random.default_rng(0).normal(size=points.shape))
    here, ahead, behind = (shade(points + side * step, 0 * step, [shading], 0.05) for side in (0, 1, -1))
    seen = ahead["centrality"] * behind["centrality"] > 0
    predicted, measured = (here["gradient"] * step).sum(1)[seen], (ahead["intensity"] - behind["intensity"])[seen] / 2
    assert np.corrcoef(predicted, measured)[0, 1] > 0.85
    assert predicted @ measured / (predicted @ predicted) == pytest.approx(1, abs=0.2)


@seeds
def test_refinement_pulls_a_near_pose_onto_the_truth(seed):
    (pair, truth), (turn, shift) = matched(view(2), view(0)), unit(np.random.default_rng(seed).normal(size=(2, 3)))
    start = truth @ rigid(turn, 0.05 * shift)
    assert_near(examine(settle(start[None], pair, 160, 6), pair, 1200).T[0], truth, 0.015, 0.4)


def column(evidence, table, name):
    """(H,) its mean by area."""
    rows, weights, _ = evidence.tables[table]
    return (rows.view(TABLES[table][0])[name][..., 0] * weights).sum(1) / weights.sum(1)


def scores(evidence, calibration=None):
    return (calibration or registrar().estimator.calibration).verifiers["final"].scores(evidence.tables)


def test_contacts_are_near_points_that_stand_for_the_whole_overlap():
    pair, truth = matched(view(2), view(0))
    a, b = pair.source.dense, pair.target.dense
    few, many = (meeting(truth[None], pair, EFFORTS["final"]._replace(rows=rows)) for rows in (50, 4000))
    distances = np.linalg.norm(apply(truth, a.points[few.source[0]]) - b.points[few.target[0]], axis=1)
    assert distances.max() < 2 * b.spacing and few.area.sum() == pytest.approx(many.area.sum(), rel=1e-3)
    assert 0.7 * many.area.sum() < many.touching[0] < many.area.sum()
    rows = gather(truth[None], pair, EFFORTS["final"], few).tables["shape"].rows.view(SHAPE)
    np.testing.assert_allclose(rows["distance"].ravel(), distances / b.spacing, atol=1e-3)
    assert np.median(rows["facing"]) > 0.95


@pytest.mark.parametrize("step", EFFORTS)
def test_evidence_stays_in_range_also_where_nothing_meets(step):
    pair, truth = matched(view(2), view(0))
    poses = np.array([truth, random_rigid(0), rigid(translation=(1e3, 0, 0))])
    for name, (rows, weights, totals) in gather(poses, pair, EFFORTS[step]).tables.items():
        assert rows.shape == (3, EFFORTS[step].rows_of(name), len(TABLES[name][0])) and weights.min() >= 0
        assert np.abs(rows).max() <= 2.01 and totals.shape == (3, len(TABLES[name][1])) and np.isfinite(totals).all()


def test_evidence_tells_the_right_pose_from_one_pushed_into_free_space():
    pair, truth = matched(view(2), view(0))
    evidence = gather(np.array([truth, rigid(translation=(0, 0, -0.5)) @ truth]), pair, EFFORTS["final"])
    assert evidence.contradiction[0] < 0.03 and evidence.contradiction[1] > 10 * evidence.contradiction[0]
    assert np.diff(column(evidence, "color", "slope_change")) > 0 > np.diff(column(evidence, "network", "odds"))
    assert scores(evidence)[:, 0].min() > 3 and scores(evidence)[:, 1].max() < -3


def test_other_weights_gain_nothing_by_larger_odds():
    (pair, truth), calibration = matched(view(2), view(0)), registrar().estimator.calibration.without_odds()
    said = pair.similarity
    louder = said._replace(sharpness=3 * said.sharpness, source=said.source._replace(bias=3 * said.source.bias + 40))
    own, other = (gather(truth[None], it, EFFORTS["final"]) for it in (pair, replace(pair, similarity=louder)))
    assert np.array_equal(scores(own, calibration), scores(other, calibration))
    assert scores(own)[0] != scores(other)[0]


@seeds
def test_the_predicted_rmse_is_that_of_the_points_under_the_covariance(seed):
    pair, _ = matched(view(2), view(0))
    random, T, centre = np.random.default_rng(seed), random_rigid(seed), np.array([0.3, -0.2, 1.0])
    root = random.normal(size=(6, 12))
    known = Uncertainty.of(T[None], 1e3 * (root @ root.T)[None, None], centre[None], pair.source.extent, 0.06)
    levers = apply(T, pair.source.coarse.points) - centre
    motion = np.concatenate([np.tile(np.eye(3), (len(levers), 1, 1)), -skew(levers)], axis=2)
    expected = np.sqrt((motion @ known.shape[0] * motion).sum((1, 2)).mean()) / 0.06
    assert known.predicted_rmse[0] == pytest.approx(expected, rel=1e-4)


def test_a_sensors_own_error_grows_with_range_and_stays_however_large_the_overlaps_area():
    def sigma(area, distance, overlap):
        noise = vars(registrar().estimator.calibration.coefficients["with_image"].noise)
        return np.sqrt(sized(1e-3 * np.eye(6), Viewing(area, 0.06, distance, overlap), noise)[0, 0])

    assert sigma(1e9, 3, 0.2) > max(0.005, 1.5 * sigma(1e9, 1, 0.2), 3 * sigma(1e9, 3, 0.95))


def evidence_at_the_truth(source, target):
    pair, truth = matched(source, target)
    return examine(truth[None], pair, 2400).evidence


def test_the_networks_keys_differ_where_a_pose_joins_different_things():
    moved = replace(view(2), T_world_sensor=view(0).T_world_sensor)
    same, other = evidence_at_the_truth(view(2), view(0)), evidence_at_the_truth(moved, view(0))
    assert all(column(same, "network", name) > column(other, "network", name) + 0.1 for name in ("odds", "places"))


def test_chroma_counts_against_a_repainted_room_but_exposure_and_white_balance_do_not():
    same, tinted, repainted = (
        evidence_at_the_truth(replace(view(2), color=color.astype(np.uint8)), view(0))
        for color in (view(2).color, view(2).color * [0.8, 0.7, 0.6], view(2).color[..., ::-1])
    )
    changes = [column(it, "color", "chroma_change") for it in (same, tinted, repainted)]
    assert 2 * max(changes[:2]) < changes[2] and scores(tinted).min() > 3
    assert scores(repainted)[1] < scores(tinted)[1]


def test_patches_correlate_only_where_the_same_print_is_on_the_wall():
    pair = synthetic.draw_pair(scene("textured_wall", 0), 0, (0.5, 0.9))
    other = synthetic.render(scene("textured_wall", 1), pair.source.T_world_sensor)
    same, different = (evidence_at_the_truth(source, pair.target) for source in (pair.source, other))
    assert shared_marks(same, 0) > 10 + 3 * shared_marks(different, 0)  # Both walls are of brick.
    assert scores(same).min() > 0 > scores(different).max()


def test_patches_agree_on_a_shift_of_colour_off_depth():
    pair = synthetic.draw_pair(scene("textured_wall", 0), 0, (0.5, 0.9))
    matched_pair, truth = matched(replace(pair.source, color=np.roll(pair.source.color, 3, axis=1)), pair.target)
    rows, weights, _ = gather(truth[None], matched_pair, EFFORTS["final"]).tables["patches"]
    fine = (rows := rows.view(PATCH)[..., 0])[(weights > 0) & (rows["octave"] == 0)]
    assert np.median(fine["agreed_strong"]) > 1.4 and np.median(fine["agreed_shift"]) > 0.7 > np.median(fine["strays"])


def test_a_runner_up_as_good_halves_the_confidence_however_well_the_pose_fits():
    features = {"score": np.array(20.0), "margin": np.array([0.5, 5]), "alias": np.array(0.0)}
    assert confidence_of(features, [Linear(weights={"score": 1.0})]).tolist() == pytest.approx([0.5, 1])
