from dataclasses import replace

import numpy as np
import pytest
import torch
from walks import registrar, view

from v3reg_ros import Registrar
from v3reg_ros.cli import main
from v3reg_ros.datasets.pair_lists import ListedPair
from v3reg_ros.evaluation.calibration import fitting, learning
from v3reg_ros.evaluation.calibration.procedure import refit
from v3reg_ros.evaluation.calibration.records import TRUE, record, step_of
from v3reg_ros.evaluation.calibration.trials import Trial
from v3reg_ros.pose.calibration import SHIPPED, load_calibration
from v3reg_ros.pose.covariance import Viewing, sized
from v3reg_ros.pose.judgement import confidence_of
from v3reg_ros.pose.verifier import Verifier


def walk():
    frames = {str(step): (view(step).frame(), view(step).T_world_sensor) for step in range(0, 14, 2)}
    return Trial(frames, [ListedPair(a, b, "any") for a in frames for b in frames if int(a) > int(b)])


def test_a_new_verifier_learns_to_rank_the_searchs_poses():
    lists = step_of(record(registrar(), walk()), "final")
    assert np.nanmedian(lists["excess"][:, TRUE]) < 0.2
    torch.manual_seed(0)
    scores = learning.scores_of(learning.train(Verifier("final"), "final", lists, 100, torch.device("cpu")), lists)[0]
    assert np.median(scores[lists["excess"] < 1]) > 0 > np.quantile(scores[lists["excess"] > 1.5], 0.9)


def outcomes(count, right):
    random = np.random.default_rng(0)
    found = {name: random.normal(size=count) for name in ("with_keys", "without_keys", "precision")}
    found |= {"with_keys": found["with_keys"] + 4 * right - 2, "without_keys": found["without_keys"] - 2 * right}
    rest = {
        "margin": np.full(count, 12.0),
        "alias": np.zeros(count),
        "guarded": np.zeros(count, bool),
    }
    return found | rest | {"excess": np.where(right, 0.5, 5)}


def test_a_confidence_weighs_the_feature_that_tells_and_never_against_a_feature():
    weights = fitting.fit_confidence(outcomes(4000, np.arange(4000) % 2))[0].weights
    assert weights["with_keys"] == pytest.approx(4, abs=1) and weights["without_keys"] == 0


@pytest.mark.parametrize("count", [1, 10])
def test_a_few_right_poses_do_not_make_every_pose_sure(count):
    fitted = fitting.fit_confidence(outcomes(count, np.ones(count)))
    assert confidence_of(outcomes(100, np.zeros(100)), fitted).mean() < 0.7


def errors(count, noise, seed):
    random = np.random.default_rng(seed)
    shape = 1e-3 * random.random((count, 6, 1)) * np.eye(6)
    viewing = random.uniform([20, 0.06, 1, 0.03], [900, 0.06, 5, 0.9], (count, 4))
    root = np.linalg.cholesky(sized(shape, Viewing(*viewing.T), vars(noise)))
    return {"error_shape": shape, "viewing": viewing, "twist": (root @ random.normal(size=(count, 6, 1)))[..., 0]}


def test_the_fitted_covariance_holds_95_percent_of_fresh_errors():
    true = fitting.NOISE.model_copy(update={"scale": 0.3, "shift": 0.004})
    inside = fitting.mahalanobis(errors(2000, true, 1), fitting.fit_noise(errors(2000, true, 0))) < fitting.ELLIPSOID
    assert inside.mean() == pytest.approx(0.95, abs=0.02)


def test_real_scenes_grow_only_the_sensors_own_terms():
    worse = fitting.NOISE.model_copy(update={name: 3 * vars(fitting.NOISE)[name] for name in ("warp", "shift", "turn")})
    fitted = fitting.fit_sensor([errors(2000, worse, 0)], fitting.NOISE)
    assert fitted.shift == pytest.approx(worse.shift, rel=0.1) and fitted.scale == fitting.NOISE.scale


def test_a_refit_on_one_recording_serves_other_weights(tmp_path):
    refit(Registrar.from_preset("indoor", weights="untrained"), walk()).save(tmp_path / "own.safetensors")
    own = {"pose.calibration": str(tmp_path / "own.safetensors")}
    tested = Registrar.from_preset("indoor", weights="untrained", overrides=own)
    assert tested.register(view(3).frame(), view(0).frame()).accepted
    assert not tested.register(view(32).frame(), view(0).frame()).accepted


def test_a_calibration_is_saved_whole_and_a_damaged_one_is_refused(tmp_path):
    path, shipped = tmp_path / "own.safetensors", load_calibration("indoor")
    replace(shipped, weights="other").save(path)
    assert load_calibration(str(path)).weights == "other" and load_calibration(str(path)).digest != shipped.digest
    contents = (SHIPPED / "indoor.safetensors").read_bytes()
    for damaged in (contents[:-9], contents[:-1] + bytes([contents[-1] ^ 1]), b""):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="write one with `v3reg calibrate`"):
            load_calibration(str(path))


@pytest.mark.slow
def test_the_command_resumes_and_writes_a_calibration_that_a_registrar_uses(tmp_path):
    command = ["calibrate", str(tmp_path), "--scenes", "4", "--epochs", "1", "--device", "cpu"]
    assert main([*command, "--workers", "2"]) == 0
    first = load_calibration(str(tmp_path / "calibration.safetensors")).digest
    assert main([*command, "--minutes", "0"]) == 0
    own = {"pose.calibration": str(tmp_path / "calibration.safetensors")}
    tested = Registrar.from_preset("indoor", overrides=own)
    assert tested.estimator.calibration.digest == first != load_calibration("indoor").digest
    assert tested.register(view(3).frame(), view(0).frame()).accepted
    with pytest.raises(ValueError, match="fitted for other weights"):
        Registrar.from_preset("indoor", weights="untrained", overrides=own)
