"""Coefficients from records, by maximum likelihood."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.stats import chi2
from torch import Tensor

from v3reg_ros.evaluation.calibration.records import Records, step_of
from v3reg_ros.evaluation.metrics import DOUBT
from v3reg_ros.pose.calibration import Linear, Noise
from v3reg_ros.pose.covariance import sized
from v3reg_ros.pose.features import INSPECTION_FEATURES, SEARCH_FEATURES, Features, has_alias
from v3reg_ros.pose.judgement import best_and_margin

# How much larger than right an error may be at each step, for refinement still to mend it.
_MENDABLE = {"proposed": 1.75, "shortlisted": 1.25, "final": 1.0}
# The features of each condition: that the frames show one place, and that they leave no other pose in it.
_CONDITIONS = (
    (
        "score",
        "low_odds",
        "violation_root",
        "same_texture_log",
        "luminance_share",
        "chroma_share",
        "same_patches_log",
        "other_patches_share",
    ),
    ("margin", "predicted_rmse_log", "same_patches_log", "alias"),
)
_PENALTY, _BIAS_SHARE = 1.5, 0.05
_FEWEST_EXAMPLES = 20
_TAILS = 5.0  # degrees of freedom
ELLIPSOID = float(chi2.ppf(0.95, 6))


def fit_ranking(records: Records, step: str) -> Linear:
    """Scores whose softmax favours a right pose. At the final step, a score of 0 stands for "none of these"."""
    features, excess = step_of(records, step)
    features = {name: values for name, values in features.items() if name not in INSPECTION_FEATURES}
    right = torch.tensor(excess < _MENDABLE[step])
    counted = right | torch.tensor(excess > DOUBT * _MENDABLE[step])
    none_right = ~right.any(1, keepdim=True)

    def loss(scores: Tensor) -> Tensor:
        nothing = torch.where(none_right | (step == "final"), 0.0, -1e4)
        scores = torch.cat([scores.masked_fill(~(counted & (~none_right | (step == "final"))), -1e4), nothing], 1)
        return (scores.logsumexp(1) - scores.masked_fill(~torch.cat([right, none_right], 1), -1e4).logsumexp(1)).sum()

    return _fit_linear([features], counted, loss)[0]


def winners(records: Records, final: Linear) -> tuple[Features, np.ndarray, np.ndarray]:
    """For each pair: the features of its best pose, that pose's excess, and its index."""
    features, excess = step_of(records, "final")
    scores = np.where(np.isnan(excess), -np.inf, final(features))
    best = np.arange(len(scores)), scores.argmax(1)
    own = {name: values[best] for name, values in features.items()}
    return own | best_and_margin(scores, np.nan_to_num(records["pose/apart"])), excess[best], best[1]


def fit_confidence(records: Records, final: Linear) -> tuple[Linear, ...]:
    features, excess, _ = winners(records, final)
    conditions = [{name: features[name] for name in names} for names in _CONDITIONS]
    return _fit_logistic(conditions, np.where(has_alias(features), np.nan, excess))


def fit_tracking(records: Records) -> Linear:
    """Every finalist counts, so the wrong poses are the most convincing ones that a search can find.

    Those with a symmetric alias are left out, because a prior tells aliases apart.
    """
    features, excess = step_of(records, "final")
    excess = np.where(has_alias(features), np.nan, excess)
    kept = {
        name: values for name, values in features.items() if not name.startswith(SEARCH_FEATURES + INSPECTION_FEATURES)
    }
    return _fit_logistic([kept], excess)[0]


def mahalanobis(records: Records, best: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's squared Mahalanobis error at its pose `best`, and the log determinant of the covariance."""
    shape, area, twist = (records[f"pose/{name}"][range(len(best)), best] for name in ("shape", "area", "twist"))
    covariance = sized(shape, area, records["pair/voxel"][:, 0], noise)
    return (twist * np.linalg.solve(covariance, twist[..., None])[..., 0]).sum(1), np.linalg.slogdet(covariance)[1]


def fit_noise(records: Records, best: np.ndarray) -> Noise:
    """The shape that Student's t finds likeliest, grown until 95% of the errors are inside the 95% ellipsoid."""

    def loss(logs: np.ndarray) -> float:
        squares, volume = mahalanobis(records, best, np.exp(logs))
        return (volume + (_TAILS + 6) * np.log1p(squares / _TAILS)).mean()

    noise = np.exp(minimize(loss, np.log([1.0, 0.5, 0.03, 0.002]), bounds=[(-9, 5), (-5, 0), (-6, 0), (-8, -3)]).x)
    growth = np.quantile(mahalanobis(records, best, noise)[0], 0.95) / ELLIPSOID
    return Noise(
        **dict(zip(Noise.model_fields, map(_rounded, noise * growth ** np.array([1, 0, 0.5, 0.5])), strict=True))
    )


def _fit_logistic(conditions: list[Features], excess: np.ndarray) -> tuple[Linear, ...]:
    """A pose is right with the product of its conditions' probabilities. Too few examples leave each at a half."""
    is_right, counted = torch.tensor(excess < 1), torch.tensor((excess < 1) | (excess > DOUBT))
    if counted.sum() < _FEWEST_EXAMPLES:
        return tuple(Linear(weights=dict.fromkeys(features, 0.0)) for features in conditions)

    def loss(*scores: Tensor) -> Tensor:
        right = torch.nn.functional.logsigmoid(torch.stack(scores)[:, counted]).sum(0)
        return -torch.where(is_right[counted], right, (1e-12 - right.expm1()).log()).sum()

    return _fit_linear(conditions, counted, loss)


def _fit_linear(groups: list[Features], counted: Tensor, loss: Callable[..., Tensor]) -> tuple[Linear, ...]:
    """For each group of features, the bias and the weights, none negative, whose scores have the least loss.

    There is a ridge on the standardised weights. A weak one on the bias keeps a condition from always holding.
    """
    tables = [torch.tensor(np.stack(list(features.values()), axis=-1)) for features in groups]
    means, spreads = [it[counted].mean(0) for it in tables], [it[counted].std(0) + 1e-3 for it in tables]
    tables = [(table - mean) / spread for table, mean, spread in zip(tables, means, spreads, strict=True)]
    sizes = [len(features) + 1 for features in groups]

    def total(parameters: Tensor) -> Tensor:
        parts = parameters.split(sizes)
        scores = (table @ part[1:] + part[0] for table, part in zip(tables, parts, strict=True))
        return loss(*scores) + _PENALTY / 2 * sum(
            part[1:].square().sum() + _BIAS_SHARE * part[0] ** 2 for part in parts
        )

    bounds = [(0 if index else None, None) for size in sizes for index in range(size)]
    models, fitted = [], _minimise(total, np.zeros(sum(sizes)), bounds).split(sizes)
    for features, part, mean, spread in zip(groups, fitted, means, spreads, strict=True):
        weights = part[1:] / spread
        kept = {name: _rounded(weight) for name, weight in zip(features, weights.tolist(), strict=True) if weight > 0}
        models.append(
            Linear(weights=kept or dict.fromkeys(features, 0.0), bias=_rounded(float(part[0] - weights @ mean)))
        )
    return tuple(models)


def _minimise(loss: Callable[[Tensor], Tensor], start: np.ndarray, bounds: list) -> Tensor:
    def with_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, value = torch.func.grad_and_value(loss)(torch.tensor(values))
        return float(value), gradient.numpy()

    with torch.enable_grad():
        return torch.tensor(minimize(with_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
