"""Coefficients from records, by maximum likelihood."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.stats import chi2
from torch import Tensor

from v3reg_ros.evaluation.calibration.records import Records, step_of
from v3reg_ros.pose.calibration import Linear, Noise
from v3reg_ros.pose.covariance import sized
from v3reg_ros.pose.cues import SEARCH_CUES, Cues, has_twin
from v3reg_ros.pose.judgement import standing

# How much larger than right an error may be at each step, for refinement still to mend it.
_MENDABLE = {"proposed": 1.75, "shortlisted": 1.25, "final": 1.0}
# A depth camera's truth is itself centimetres off, so an excess from 1 to this proves nothing.
DOUBT = 1.5
_CONFIDENCE_CUES = ("score", "lead", "odds", "sway_log", "violating_share", "twin", "same_edges_log")
_PENALTY = 1.5
_TAILS = 5.0  # degrees of freedom
ELLIPSOID = float(chi2.ppf(0.95, 6))


def fit_ranking(records: Records, step: str) -> Linear:
    """Scores whose softmax favours a right pose. At the final step, a score of 0 stands for "none of these"."""
    cues, excess = step_of(records, step)
    # A pose must not win by having no twin: the likeliest is then rejected, where the next would be accepted.
    cues.pop("twin", None)
    right = excess < _MENDABLE[step]
    counted = right | (excess > DOUBT * _MENDABLE[step])
    none_right = ~right.any(1, keepdim=True)

    def loss(scores: Tensor) -> Tensor:
        nothing = torch.where(none_right | (step == "final"), 0.0, -1e4)
        scores = torch.cat([scores.masked_fill(~(counted & (~none_right | (step == "final"))), -1e4), nothing], 1)
        return (scores.logsumexp(1) - scores.masked_fill(~torch.cat([right, none_right], 1), -1e4).logsumexp(1)).sum()

    return _fit_linear(cues, counted, loss)


def winners(records: Records, final: Linear) -> tuple[Cues, Tensor, Tensor]:
    """For each pair: the cues of its best pose, that pose's excess, and its index."""
    cues, excess = step_of(records, "final")
    scores = final(cues).masked_fill(excess.isnan(), -torch.inf)
    best = scores.argmax(1, keepdim=True)
    own = {name: values.gather(1, best)[:, 0] for name, values in cues.items()}
    return own | standing(scores, records["pose/apart"]), excess.gather(1, best)[:, 0], best[:, 0]


def fit_confidence(records: Records, final: Linear) -> Linear:
    cues, excess, _ = winners(records, final)
    return _fit_logistic({name: cues[name] for name in _CONFIDENCE_CUES}, excess.masked_fill(has_twin(cues), torch.nan))


def fit_tracking(records: Records) -> Linear:
    """Every finalist counts, so the wrong poses are the most convincing ones that a search can find.

    Those with a twin are left out, because a prior tells twins apart.
    """
    cues, excess = step_of(records, "final")
    excess = excess.masked_fill(has_twin(cues), torch.nan)
    return _fit_logistic({name: values for name, values in cues.items() if not name.startswith(SEARCH_CUES)}, excess)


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


def _fit_logistic(cues: Cues, excess: Tensor) -> Linear:
    counted = (excess < 1) | (excess > DOUBT)
    sign = torch.where(excess < 1, -1.0, 1.0)[counted]
    return _fit_linear(cues, counted, lambda scores: torch.nn.functional.softplus(sign * scores[counted]).sum())


def _fit_linear(cues: Cues, counted: Tensor, loss: Callable[[Tensor], Tensor]) -> Linear:
    """The weights, none negative, and the bias of least loss, with a ridge on the standardised weights."""
    values = torch.stack(list(cues.values()), dim=-1).double()
    mean, spread = values[counted].mean(0), values[counted].std(0) + 1e-3
    values = (values - mean) / spread
    fitted = _minimise(
        lambda w: loss(values @ w[1:] + w[0]) + _PENALTY / 2 * w[1:].square().sum(),
        np.zeros(len(cues) + 1),
        [(None, None)] + [(0, None)] * len(cues),
    )
    weights = fitted[1:] / spread
    kept = {name: _rounded(weight) for name, weight in zip(cues, weights.tolist(), strict=True) if weight > 0}
    return Linear(weights=kept or dict.fromkeys(cues, 0.0), bias=_rounded(float(fitted[0] - weights @ mean)))


def _minimise(loss: Callable[[Tensor], Tensor], start: np.ndarray, bounds: list) -> Tensor:
    def with_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, value = torch.func.grad_and_value(loss)(torch.tensor(values))
        return float(value), gradient.numpy()

    with torch.enable_grad():
        return torch.tensor(minimize(with_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
