"""The few numbers of the confidence and the covariance, by maximum likelihood."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import chi2

from v3reg_ros.evaluation.calibration.learning import scores_of
from v3reg_ros.evaluation.calibration.records import SLID, TRUE, Records
from v3reg_ros.evaluation.metrics import DOUBT
from v3reg_ros.pose.calibration import Features, Linear, Noise
from v3reg_ros.pose.constants import LEAST_AREA, LEAST_INFORMATION, LEAST_OVERLAP_WITHOUT_IMAGE, LEAST_TRACKED_OVERLAP
from v3reg_ros.pose.covariance import Viewing, sized
from v3reg_ros.pose.judgement import best_and_margin, features_of, has_alias
from v3reg_ros.pose.pair import KINDS
from v3reg_ros.pose.verifier import Verifier, blend

# Where a fit starts, and stays without examples. The conditions: that the pose fits, and that it leaves no other.
CONFIDENCE = (
    Linear(weights={"with_keys": 0.4, "without_keys": 0.3}, bias=0.0),
    Linear(weights={"margin": 0.6, "precision": 0.0, "alias": 0.5}, bias=1.0),
)
TRACKING = Linear(weights={"without_keys": 0.7, "precision": 0.0, "overlap": 0.0}, bias=0.0)
NOISE = Noise(scale=0.1, shrink=0.5, translation=0.01, rotation=5e-4, warp=1e-3, shift=2e-3, turn=3e-3, fade=1.5)
_NOISE_BOUNDS = [(1e-4, 100), (0.3, 1), (2e-3, 1), (3e-4, 0.05), (2e-4, 0.05), (3e-4, 0.05), (3e-4, 0.05), (1, 3)]
_SENSOR_TERMS = ("warp", "shift", "turn")
_FURTHEST_TURN = np.pi / 4
_BIAS_SHARE = 0.05
_TAILS = 5.0  # degrees of freedom
ELLIPSOID = float(chi2.ppf(0.95, 6))


def outcomes(lists: Records, verifier: Verifier) -> Records:
    """From final lists: each pair's best pose with its features, and under "tracked/" all poses but the true one."""
    scores, excess, viewing = scores_of(verifier, lists), lists["excess"], Viewing(*np.moveaxis(lists["viewing"], 2, 0))
    ranking = np.where(np.isnan(excess), -np.inf, blend(scores))[:, :SLID]
    best, rmse = (np.arange(len(excess)), ranking.argmax(1)), np.maximum(lists["predicted_rmse"], 1e-9)
    guarded = (lists["touching"] < LEAST_AREA) | (lists["weakest"] < LEAST_INFORMATION)
    least_overlap = (lists["kind"] != KINDS.index("with_image"))[:, None] * LEAST_OVERLAP_WITHOUT_IMAGE
    each = features_of(scores, rmse) | {"guarded": guarded | (viewing.overlap < least_overlap)}
    each |= {name: lists[name] for name in ("excess", "alias", "twist", "error_shape", "viewing")}
    # A prior tells aliases apart, and refinement never turns far from it.
    turned = np.linalg.norm(lists["twist"][..., 3:], axis=-1) > _FURTHEST_TURN
    unfit = guarded | has_alias(lists) | turned | (viewing.overlap < LEAST_TRACKED_OVERLAP)
    tracked = features_of(scores[[2, 2]], rmse) | {
        "overlap": viewing.overlap,
        "excess": np.where(unfit, np.nan, excess),
    }
    return {
        **{name: values[best] for name, values in each.items()},
        **best_and_margin(ranking, lists["apart"][:, :SLID, :SLID]),
        **{name: lists[name] for name in ("kind", "stranger")},
        **{f"tracked/{name}": values[:, :TRUE] for name, values in tracked.items()},
    }


def fit_confidence(found: Records, prior: tuple[Linear, ...] = CONFIDENCE, pull: float = 5.0) -> tuple[Linear, ...]:
    """From `outcomes`. Poses that a guard refuses anyway do not count."""
    return _fit_logistic(found, np.where(has_alias(found) | found["guarded"], np.nan, found["excess"]), prior, pull)


def fit_tracking(found: Records) -> Linear:
    """Every finalist counts, so the wrong poses are the most convincing ones that a search can find."""
    features = {name: found[f"tracked/{name}"].ravel() for name in (*TRACKING.weights, "excess")}
    return _fit_logistic(features, features["excess"], (TRACKING,), 5.0)[0]


def covariances(found: Records, noise: Noise) -> np.ndarray:
    return sized(found["error_shape"], Viewing(*found["viewing"].T), vars(noise))


def mahalanobis(found: Records, noise: Noise) -> np.ndarray:
    """Each best pose's squared Mahalanobis error."""
    return (found["twist"] * np.linalg.solve(covariances(found, noise), found["twist"][..., None])[..., 0]).sum(1)


def fit_noise(found: Records) -> Noise:
    """The terms that Student's t finds likeliest, grown until 95% of the errors are inside the 95% ellipsoid."""

    def noise_of(logs: np.ndarray) -> Noise:
        return Noise(**dict(zip(Noise.model_fields, np.exp(logs).tolist(), strict=True)))

    def loss(logs: np.ndarray) -> float:
        volume = np.linalg.slogdet(covariances(found, noise_of(logs)))[1]
        return (volume + (_TAILS + 6) * np.log1p(mahalanobis(found, noise_of(logs)) / _TAILS)).mean()

    start, bounds = np.log(list(vars(NOISE).values())), np.log(_NOISE_BOUNDS)
    noise = noise_of(minimize(loss, start, bounds=bounds, options={"ftol": 1e-5}).x)
    growth = float(np.quantile(mahalanobis(found, noise), 0.95)) / ELLIPSOID
    grown = _grown(noise, ("translation", "rotation", *_SENSOR_TERMS), growth**0.5)
    return _grown(grown, ("scale",), growth)


def fit_sensor(scenes: list[Records], noise: Noise) -> Noise:
    """With the sensor's own terms grown by one factor, until 95% of the median real scene's errors are inside.

    The mean would follow a recording whose truth is itself poor.
    """
    for factor in np.geomspace(1, 30, 70):
        grown = _grown(noise, _SENSOR_TERMS, factor)
        if not scenes or np.median([(mahalanobis(it, grown) < ELLIPSOID).mean() for it in scenes]) >= 0.95:
            break
    return grown


def _grown(noise: Noise, names: tuple[str, ...], factor: float) -> Noise:
    return Noise(**{name: _rounded(value * factor if name in names else value) for name, value in vars(noise).items()})


def _fit_logistic(features: Features, excess: np.ndarray, prior: tuple[Linear, ...], pull: float) -> tuple[Linear, ...]:
    """A pose is right with the product of its conditions' probabilities.

    No weight is negative, so a scene unlike these cannot turn a contradiction into support. A ridge pulls towards
    the prior.
    """
    counted = (excess < 1) | (excess > DOUBT)
    right = excess[counted] < 1
    tables = [np.stack([*(features[name][counted] for name in it.weights), right * 0 + 1.0], 1) for it in prior]
    start = np.concatenate([[*it.weights.values(), it.bias] for it in prior])
    ends = np.cumsum([table.shape[1] for table in tables])
    is_bias = np.isin(np.arange(len(start)), ends - 1)
    ridge = pull * np.where(is_bias, _BIAS_SHARE, 1)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scores = [table @ part for table, part in zip(tables, np.split(values, ends[:-1]), strict=True)]
        log_right = np.sum(log_expit(scores), axis=0)
        wrong = 1e-12 - np.expm1(log_right)
        slope = np.where(right, -1, np.exp(log_right) / wrong)
        gradient = np.concatenate([slope * expit(-score) @ table for score, table in zip(scores, tables, strict=True)])
        total = -np.where(right, log_right, np.log(wrong)).sum()
        return total + ridge @ (values - start) ** 2 / 2, gradient + ridge * (values - start)

    fitted = minimize(loss, start, jac=True, bounds=[(None if bias else 0, None) for bias in is_bias]).x
    return tuple(
        Linear(weights=dict(zip(it.weights, map(_rounded, part), strict=False)), bias=_rounded(part[-1]))
        for it, part in zip(prior, np.split(fitted, ends[:-1]), strict=True)
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
