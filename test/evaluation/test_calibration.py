import numpy as np
import pytest
import torch

from v3reg_ros import Registrar
from v3reg_ros.cli import main
from v3reg_ros.evaluation.calibration import fitting
from v3reg_ros.evaluation.calibration.records import join


def test_a_ranking_weighs_the_feature_that_tells_and_never_against_a_feature():
    torch.manual_seed(0)
    right = torch.arange(6) == torch.randint(6, (300, 1))
    features = {"telling": 2.0 * right, "idle": 0.0 * right, "backwards": -2.0 * right}
    records = {f"final/{name}": (values + torch.randn(300, 6)).double().numpy() for name, values in features.items()}
    weights = fitting.fit_ranking({**records, "final/excess": np.where(right, 0.5, 5)}, "final").weights
    assert (
        weights["telling"] == pytest.approx(2, abs=0.5) and weights.get("idle", 0) < 0.2 and "backwards" not in weights
    )


@pytest.mark.parametrize("count", [1, 10])
def test_a_few_right_poses_do_not_make_every_pose_sure(count):
    features = {"tight_log": np.ones((count, 1)), "alias": np.zeros((count, 1))}
    records = {f"final/{name}": values for name, values in features.items()} | {"final/excess": np.zeros((count, 1))}
    assert fitting.fit_tracking(records).probability(features).max() <= 0.5


def test_the_fitted_covariance_holds_95_percent_of_fresh_errors():
    def errors(count):
        shape = torch.rand(count, 1, 6).mul(1e-3).diag_embed()
        twist = torch.randn(count, 1, 6) * (0.3 * shape.diagonal(dim1=-1, dim2=-2) + 1e-5).sqrt()
        same = torch.ones(count, 1)
        records = {"pose/shape": shape, "pose/twist": twist, "pose/area": 100 * same, "pair/voxel": 0.06 * same}
        return {name: values.double().numpy() for name, values in records.items()}

    torch.manual_seed(0)
    best = np.zeros(2000, int)
    noise = fitting.fit_noise(errors(2000), best).values
    inside = fitting.mahalanobis(errors(2000), best, noise)[0] < fitting.ELLIPSOID
    assert inside.mean() == pytest.approx(0.95, abs=0.02)


def test_records_with_different_numbers_of_poses_are_padded():
    joined = join([{"a": np.ones((1, 2, 2))}, {"a": np.ones((2, 3, 1))}])["a"]
    assert joined.shape == (3, 3, 2) and np.nansum(joined, axis=(1, 2)).tolist() == [4, 3, 3]


@pytest.mark.slow
def test_the_command_writes_a_calibration_that_a_registrar_uses(tmp_path):
    assert main(["calibrate", str(tmp_path), "--scenes", "4"]) == 0
    own = {"pose.calibration": str(tmp_path / "calibration.json")}
    fitted = Registrar.from_preset("indoor", overrides=own).estimator.calibration
    assert any(name.startswith("violation") for name in fitted.with_image.final.weights)
    with pytest.raises(ValueError, match="fitted for other weights"):
        Registrar.from_preset("indoor", weights="untrained", overrides=own)
