from dataclasses import replace

import numpy as np
import pytest
from recordings import random_rigid, rigid

from v3reg_ros.evaluation.benchmark import Benchmark, Pair, Problem
from v3reg_ros.evaluation.estimators import score_matches
from v3reg_ros.evaluation.journal import Journal
from v3reg_ros.evaluation.methods import Estimate
from v3reg_ros.evaluation.metrics import RMSE_RULE
from v3reg_ros.evaluation.pair_tables import caveats
from v3reg_ros.evaluation.runner import Runner
from v3reg_ros.evaluation.summary import cases_of, summarize
from v3reg_ros.evaluation.worst_pairs import worst_cases
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.registration import Correspondences


class Scripted:
    """Its source's one point holds the error to make and the confidence to claim."""

    name, has_matches = "scripted", False

    def __init__(self, identity="first"):
        self.identity, self.calls = identity, 0

    def prepare(self, frame):
        return frame.points[0]

    def align(self, source, target):
        self.calls += 1
        return Estimate(rigid(translation=(source[0], 0, 0)), source[1] > 0.9, float(source[1]))


def pair(error, confidence, band="low", scene="a", overlap=0.25):
    frame = Frame(np.array([[error, confidence, overlap]]))
    return Pair(scene, band, f"{error} {confidence}", "key", lambda: Problem(frame, frame, np.eye(4), overlap))


def run(pairs, folder, method=None, min_overlap=0.0, **journal):
    benchmark = Benchmark("test", "indoor", pairs, (RMSE_RULE,), min_overlap=min_overlap)
    runner = Runner(benchmark, [method or Scripted()], Journal(folder, **journal))
    return benchmark, [runner.run(index) for index in range(len(pairs))]


MIXED = [
    pair(0.0, 0.95),
    pair(0.1, 0.95),
    pair(0.1, 0.2),
    pair(0.25, 0.95),
    pair(0.5, 0.96, "tiny", "b", 0.03),
    pair(0.5, 0.2, "tiny", "b", 0.04),
    pair(3.0, 0.97, "none", overlap=0.0),
    pair(3.0, 0.2, "none", overlap=0.0),
]


def test_recall_precision_kept_and_false_follow_their_definitions(tmp_path):
    benchmark, outcomes = run(MIXED, tmp_path)
    summary = summarize(benchmark, cases_of(benchmark, outcomes, "scripted"))
    recall, verdicts = summary.recall["rmse"], summary.verdicts
    rates = recall.overall, *recall.bands.values(), verdicts.precision, verdicts.kept, verdicts.false
    assert [(rate.count, rate.total) for rate in rates] == [(3, 6), (3, 4), (0, 2), (2, 4), (2, 3), (1, 2)]
    assert (verdicts.doubtful, recall.scene_mean) == (1, 0.375)
    assert recall.translation == pytest.approx(0.2 / 3)
    assert [(it.low, it.right.total) for it in recall.overlaps] == [(0, 2), (0.2, 4)]
    assert verdicts.calibration_error == pytest.approx((abs(1 - 0.6) + abs(2 - 3.83)) / 7)


def test_the_worst_pairs_are_wrong_poses_that_were_accepted(tmp_path):
    worst = worst_cases(cases_of(*run(MIXED, tmp_path), "scripted"), RMSE_RULE, 4)
    assert [case.pair.source for case in worst] == ["3.0 0.97", "0.5 0.96", "0.5 0.2", "0.25 0.95"]


def test_missing_and_dropped_pairs_are_counted(tmp_path):
    absent = replace(MIXED[0], load=(tmp_path / "absent.png").read_bytes)
    notes = " ".join(caveats(*run([absent, *MIXED], tmp_path, min_overlap=0.05)))
    assert "1 of 9 pairs could not be loaded" in notes
    assert "absent.png: No such file" in notes
    assert "4 pairs overlap by less than 5%" in notes


def test_a_killed_run_resumes_with_the_same_answers(tmp_path):
    _, first = run(MIXED[:4], tmp_path, rank=1)
    journal = tmp_path / "answers-1.jsonl"
    journal.write_bytes(journal.read_bytes()[:-30])
    _, second = run(MIXED[:5], tmp_path, rank=1)
    assert [it.trials["scripted"].resumed for it in second] == [True, True, True, False, False]
    assert [it.trials["scripted"].error for it in second[:4]] == [it.trials["scripted"].error for it in first]
    method = Scripted()
    run(MIXED[:5], tmp_path, method)
    assert method.calls == 0


def test_nothing_is_resumed_after_the_method_or_the_data_changed_or_when_asked_afresh(tmp_path):
    run(MIXED[:1], tmp_path)
    runs = (
        run(MIXED[:1], tmp_path, Scripted("second")),
        run([replace(MIXED[0], load=MIXED[1].load)], tmp_path),
        run(MIXED[:1], tmp_path, fresh=True),
    )
    assert [outcomes[0].trials["scripted"].resumed for _, outcomes in runs] == [False] * 3


def test_a_resumed_answer_is_judged_by_the_truth_as_it_now_is(tmp_path):
    run(MIXED[:1], tmp_path)
    moved = replace(MIXED[0].load(), truth=rigid(translation=(1, 0, 0)))
    trial = run([replace(MIXED[0], load=lambda: moved)], tmp_path)[1][0].trials["scripted"]
    assert (trial.resumed, trial.error.translation) == (True, 1)


def test_matches_are_scored_best_first_and_only_robust_estimators_survive_outliers():
    random, truth = np.random.default_rng(0), random_rigid(0)
    source = random.uniform(-2, 2, (1000, 3))
    target = transform_points(truth, source)
    target[250:] += (0, 0, 1) + random.uniform(0, 2, (750, 3))
    matches = Correspondences(source, target, np.linspace(1, 0.5, 1000), np.ones(1000, bool), np.arange(1000) // 10)
    scores = score_matches(matches, Problem(Frame(source), Frame(target), truth, 1.0), radius=0.1)
    assert [(it.count, it.inlier_ratio) for it in scores] == [(1000, 0.25)] * 3 + [(500, 0.5), (250, 1)]
    right = [{name for name, error in score.errors.items() if RMSE_RULE.right(error)} for score in scores]
    assert (right[0], right[-1]) == ({"LGR", "RANSAC"}, {"LGR", "RANSAC", "weighted SVD"})
