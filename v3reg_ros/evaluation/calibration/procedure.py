"""Which records fit what, and how each scene fares when it is left out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from v3reg_ros.evaluation.calibration import fitting
from v3reg_ros.evaluation.calibration.learning import train
from v3reg_ros.evaluation.calibration.records import Records, join, record, select, step_of
from v3reg_ros.evaluation.calibration.trials import Trial
from v3reg_ros.evaluation.metrics import DOUBT
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.model.weights import digest_of
from v3reg_ros.pose.calibration import Calibration, Coefficients
from v3reg_ros.pose.judgement import confidence_of
from v3reg_ros.pose.pair import KINDS
from v3reg_ros.pose.verifier import Verifier
from v3reg_ros.registrar import Registrar

_FEWEST_PAIRS = 20
_LIKELY = 0.7
# A refit sees one place and no other, so it keeps this much closer to where it starts.
_REFIT_PULL = 60.0


def refit(registrar: Registrar, trial: Trial) -> Calibration:
    """A calibration for the registrar's network, with the confidence fitted to one posed recording's pairs.

    It takes a search of each pair, and keeps the registrar's verifiers and covariance. `Calibration.save` writes it.
    """
    start, lists = registrar.estimator.calibration, step_of(record(registrar, trial), "final")
    if not lists:
        raise ValueError("no pair has points enough to fit on: give other frames")
    found, coefficients = fitting.outcomes(lists, start.verifiers["final"]), dict(start.coefficients)
    for index, kind in enumerate(KINDS):
        if (own := found["kind"] == index).any():
            confidence = fitting.fit_confidence(select(found, own), coefficients[kind].confidence, _REFIT_PULL)
            coefficients[kind] = coefficients[kind].model_copy(update={"confidence": confidence})
    return replace(start, coefficients=coefficients, weights=digest_of(registrar.network))


def train_verifiers(
    start: Calibration, parts: list[Records], epochs: float, device: torch.device
) -> dict[str, Verifier]:
    verifiers = dict(start.verifiers)
    for step, verifier in verifiers.items():
        if epochs and (lists := join(step_of(part, step) for part in parts)):
            verifiers[step] = train(verifier, step, lists, epochs, device)
    return verifiers


@dataclass(frozen=True)
class Outcomes:
    """`fitting.outcomes` of pairs that no verifier learned from. They fit the confidence and the covariance.

    generated: with exact truth, and pairs of different real rooms. checking: real scenes, by name.
    """

    generated: Records
    checking: dict[str, Records]

    def of_kind(self, kind: str) -> Outcomes:
        def pick(found: Records) -> Records:
            return select(found, found["kind"] == KINDS.index(kind))

        return Outcomes(pick(self.generated), {name: pick(it) for name, it in self.checking.items()})

    def fit(self, start: Coefficients) -> Coefficients:
        """What has too few examples stays as it was."""
        everything = join([self.generated, *self.checking.values()])
        if len(everything["excess"]) < _FEWEST_PAIRS:
            return start
        confidence = fitting.fit_confidence(everything)

        def likely(found: Records) -> Records:
            sure = (confidence_of(found, confidence) > _LIKELY) & ~found["guarded"]
            return select(found, sure & (found["excess"] < DOUBT))

        noise = start.noise
        if len((exact := likely(self.generated))["excess"]) >= _FEWEST_PAIRS:
            real = [it for it in map(likely, self.checking.values()) if len(it["excess"]) >= _FEWEST_PAIRS]
            noise = fitting.fit_sensor(real, fitting.fit_noise(exact))
        return Coefficients(confidence=confidence, tracking=fitting.fit_tracking(everything), noise=noise)

    def left_out(self, start: Coefficients, min_confidence: float) -> dict[str, dict[str, Rate]]:
        """Each real scene's rates under a fit without it. Each half of the generated pairs is judged by the other."""
        half = len(self.generated["excess"]) // 2
        first, second = select(self.generated, slice(half)), select(self.generated, slice(half, None))
        folds = {
            name: [(replace(self, checking={key: it for key, it in self.checking.items() if key != name}), found)]
            for name, found in self.checking.items()
        }
        folds["generated"] = [(replace(self, generated=a), b) for a, b in ((first, second), (second, first))]
        return {
            name: _rates(join(judged(found, rest.fit(start), min_confidence) for rest, found in parts))
            for name, parts in folds.items()
        }


def judged(found: Records, fitted: Coefficients, min_confidence: float) -> Records:
    """Outcomes, with whether each is accepted and whether its error is inside the 95% ellipsoid."""
    accepted = (confidence_of(found, fitted.confidence) >= min_confidence) & ~found["guarded"]
    return found | {"accepted": accepted, "covered": fitting.mahalanobis(found, fitted.noise) < fitting.ELLIPSOID}


def _rates(found: Records) -> dict[str, Rate]:
    accepted, right, stranger = found["accepted"], found["excess"] < 1, found["stranger"] > 0
    return {
        "Recall": Rate.of(right[~stranger]),
        "Precision": Rate.of(right[accepted & (right | (found["excess"] > DOUBT))]),
        "Kept": Rate.of(accepted[right]),
        "In the 95% ellipsoid": Rate.of(found["covered"][accepted & (found["excess"] < DOUBT)]),
    }
