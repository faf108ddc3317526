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
from v3reg_ros.pose.cues import INSPECTION_CUES, SEARCH_CUES, Cues, has_twin
from v3reg_ros.pose.judgement import standing

# How much larger than right an error may be at each step, for refinement still to mend it.
_MENDABLE = {"proposed": 1.75, "shortlisted": 1.25, "final": 1.0}
# The cues of each condition: that the frames show one place, and that they leave no other pose in it.
_CONDITIONS = (
    (
        "score",
        "low_odds",
        "violating_root",
        "same_texture_log",
        "tone_share",
        "hue_share",
        "same_marks_log",
        "other_marks_share",
    ),
    ("lead", "sway_log", "same_marks_log", "twin"),
)
_PENALTY, _BIAS_SHARE = 1.5, 0.05
_FEWEST_EXAMPLES = 20
_TAILS = 5.0  # degrees of freedom
ELLIPSOID = float(chi2.ppf(0.95, 6))


def fit_ranking(records: Records, step: str) -> Linear:
    """Scores whose softmax favours a right pose. At the final step, a score of 0 stands for "none of these"."""
    cues, excess = step_of(records, step)
    cues = {name: values for name, values in cues.items() if name not in INSPECTION_CUES}
    right = excess < _MENDABLE[step]
    counted = right | (excess > DOUBT * _MENDABLE[step])
    none_right = ~right.any(1, keepdim=True)

    def loss(scores: Tensor) -> Tensor:
        nothing = torch.where(none_right | (step == "final"), 0.0, -1e4)
        scores = torch.cat([scores.masked_fill(~(counted & (~none_right | (step == "final"))), -1e4), nothing], 1)
        return (scores.logsumexp(1) - scores.masked_fill(~torch.cat([right, none_right], 1), -1e4).logsumexp(1)).sum()

    return _fit_linear([cues], counted, loss)[0]


def winners(records: Records, final: Linear) -> tuple[Cues, Tensor, Tensor]:
    """For each pair: the cues of its best pose, that pose's excess, and its index."""
    cues, excess = step_of(records, "final")
    scores = final(cues).masked_fill(excess.isnan(), -torch.inf)
    best = scores.argmax(1, keepdim=True)
    own = {name: values.gather(1, best)[:, 0] for name, values in cues.items()}
    return own | standing(scores, records["pose/apart"]), excess.gather(1, best)[:, 0], best[:, 0]


def fit_confidence(records: Records, final: Linear) -> tuple[Linear, ...]:
    cues, excess, _ = winners(records, final)
    conditions = [{name: cues[name] for name in names} for names in _CONDITIONS]
    return _fit_logistic(conditions, excess.masked_fill(has_twin(cues), torch.nan))


def fit_tracking(records: Records) -> Linear:
    """Every finalist counts, so the wrong poses are the most convincing ones that a search can find.

    Those with a twin are left out, because a prior tells twins apart.
    """
    cues, excess = step_of(records, "final")
    excess = excess.masked_fill(has_twin(cues), torch.nan)
    kept = {name: values for name, values in cues.items() if not name.startswith(SEARCH_CUES + INSPECTION_CUES)}
    return _fit_logistic([kept], excess)[0]


def mahalanobis(records: Records, best: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair's squared Mahalanobis error at its pose `best`, and the log determinant of the covariance."""
    shape, area, twist = (
        records[f"pose/{name}"][range(len(best)), best].double() for name in ("shape", "area", "twist")
    )
    covariance = sized(shape, area, records["pair/voxel"][:, 0].double(), noise)
    return (twist * torch.linalg.solve(covariance, twist)).sum(1), covariance.logdet()


def fit_noise(records: Records, best: Tensor) -> Noise:
    """The shape that Student's t finds likeliest, grown until 95% of the errors are inside the 95% ellipsoid."""

    def loss(logs: Tensor) -> Tensor:
        squares, volume = mahalanobis(records, best, logs.exp())
        return (volume + (_TAILS + 6) * (squares / _TAILS).log1p()).mean()

    noise = _minimise(loss, np.log([1.0, 0.5, 0.03, 0.002]), [(-9, 5), (-5, 0), (-6, 0), (-8, -3)]).exp()
    growth = float(mahalanobis(records, best, noise)[0].quantile(0.95)) / ELLIPSOID
    values = noise * noise.new_tensor([growth, 1, growth**0.5, growth**0.5])
    return Noise(**{name: _rounded(value) for name, value in zip(Noise.model_fields, values.tolist(), strict=True)})


def _fit_logistic(conditions: list[Cues], excess: Tensor) -> tuple[Linear, ...]:
    """A pose is right with the product of its conditions' probabilities. Too few examples leave each at a half."""
    counted = (excess < 1) | (excess > DOUBT)
    if counted.sum() < _FEWEST_EXAMPLES:
        return tuple(Linear(weights=dict.fromkeys(cues, 0.0)) for cues in conditions)

    def loss(*scores: Tensor) -> Tensor:
        right = torch.nn.functional.logsigmoid(torch.stack(scores)[:, counted]).sum(0)
        return -torch.where(excess[counted] < 1, right, (1e-12 - right.expm1()).log()).sum()

    return _fit_linear(conditions, counted, loss)


def _fit_linear(groups: list[Cues], counted: Tensor, loss: Callable[..., Tensor]) -> tuple[Linear, ...]:
    """For each group of cues, the bias and the weights, none negative, whose scores have the least loss.

    There is a ridge on the standardised weights. A weak one on the bias keeps a condition from always holding.
    """
    tables = [torch.stack(list(cues.values()), dim=-1).double() for cues in groups]
    means, spreads = [it[counted].mean(0) for it in tables], [it[counted].std(0) + 1e-3 for it in tables]
    tables = [(table - mean) / spread for table, mean, spread in zip(tables, means, spreads, strict=True)]
    sizes = [len(cues) + 1 for cues in groups]

    def total(parameters: Tensor) -> Tensor:
        parts = parameters.split(sizes)
        scores = (table @ part[1:] + part[0] for table, part in zip(tables, parts, strict=True))
        return loss(*scores) + _PENALTY / 2 * sum(
            part[1:].square().sum() + _BIAS_SHARE * part[0] ** 2 for part in parts
        )

    bounds = [(0 if index else None, None) for size in sizes for index in range(size)]
    models, fitted = [], _minimise(total, np.zeros(sum(sizes)), bounds).split(sizes)
    for cues, part, mean, spread in zip(groups, fitted, means, spreads, strict=True):
        weights = part[1:] / spread
        kept = {name: _rounded(weight) for name, weight in zip(cues, weights.tolist(), strict=True) if weight > 0}
        models.append(Linear(weights=kept or dict.fromkeys(cues, 0.0), bias=_rounded(float(part[0] - weights @ mean))))
    return tuple(models)


def _minimise(loss: Callable[[Tensor], Tensor], start: np.ndarray, bounds: list) -> Tensor:
    def with_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, value = torch.func.grad_and_value(loss)(torch.tensor(values))
        return float(value), gradient.numpy()

    with torch.enable_grad():
        return torch.tensor(minimize(with_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
