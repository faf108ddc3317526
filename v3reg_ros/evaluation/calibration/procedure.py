"""Which scenes fit which coefficients, and how each scene fares when it is left out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.evaluation.calibration import fitting
from v3reg_ros.evaluation.calibration.records import Records, join, select
from v3reg_ros.evaluation.metrics import DOUBT
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.pose.calibration import Coefficients, Linear, Noise
from v3reg_ros.pose.judgement import confidence_of
from v3reg_ros.pose.pair import KINDS

_FEWEST_PAIRS = 20


@dataclass(frozen=True)
class Scenes:
    """Records by the scene's name. Generated scenes have exact truth, and alone fit the covariance.

    The rankings are fitted on generated and training scenes. Checking scenes fit only the confidence's few numbers.
    """

    generated: dict[str, Records]
    training: dict[str, Records]
    checking: dict[str, Records]

    def of_kind(self, kind: str) -> Scenes:
        def pick(scenes: dict[str, Records]) -> dict[str, Records]:
            picked = {name: select(it, it["pair/kind"][:, 0] == KINDS.index(kind)) for name, it in scenes.items() if it}
            return {name: it for name, it in picked.items() if len(it["pair/voxel"])}

        return Scenes(pick(self.generated), pick(self.training), pick(self.checking))

    def without(self, names: list[str]) -> Scenes:
        return Scenes(*({key: it for key, it in group.items() if key not in names} for group in vars(self).values()))


def fit(scenes: Scenes, min_confidence: float) -> Coefficients:
    if sum(len(records["pair/voxel"]) for records in scenes.generated.values()) < _FEWEST_PAIRS:
        raise ValueError(f"there are under {_FEWEST_PAIRS} generated pairs to fit on: ask for more scenes")
    ranked, judge = join((scenes.generated | scenes.training).values()), _Judge.fit(scenes, min_confidence)
    return Coefficients(
        proposed=fitting.fit_ranking(ranked, "proposed"),
        shortlisted=fitting.fit_ranking(ranked, "shortlisted"),
        final=judge.final,
        confidence=judge.confidence,
        tracking=fitting.fit_tracking(ranked),
        noise=judge.noise,
    )


def left_out(scenes: Scenes, min_confidence: float) -> dict[str, dict[str, Rate]]:
    """Each real scene's rates under a final ranking, a confidence and a covariance fitted without it.

    The generated scenes are one row: each half is judged by a fit without that half.
    """
    everything, generated = scenes.generated | scenes.training | scenes.checking, list(scenes.generated)
    folds = {name: [[name]] for name in scenes.training | scenes.checking} | {
        "generated": [generated[::2], generated[1::2]]
    }
    rows = {}
    for row, parts in folds.items():
        outcomes = [
            _Judge.fit(scenes.without(names), min_confidence).weigh(join(map(everything.__getitem__, names)))
            for names in parts
        ]
        confidence, excess, squares = (np.concatenate(column) for column in zip(*outcomes, strict=True))
        accepted, right = confidence >= min_confidence, excess < 1
        rows[row] = {
            "recall": Rate.of(right),
            "precision": Rate.of(right[accepted & (right | (excess > DOUBT))]),
            "kept": Rate.of(accepted[right]),
            "covered": Rate.of(squares[accepted] < fitting.ELLIPSOID),
        }
    return rows


@dataclass(frozen=True)
class _Judge:
    final: Linear
    confidence: tuple[Linear, ...]
    noise: Noise

    @classmethod
    def fit(cls, scenes: Scenes, min_confidence: float) -> _Judge:
        exact, ranked = join(scenes.generated.values()), scenes.generated | scenes.training
        final = fitting.fit_ranking(join(ranked.values()), "final")
        confidence = fitting.fit_confidence(join((ranked | scenes.checking).values()), final)
        features, excess, best = fitting.winners(exact, final)
        belief = confidence_of(features, confidence) * (excess < 1)
        # Where hardly any pose is accepted, the most confident right ones stand in.
        count = max(int((belief >= min_confidence).sum()), min(_FEWEST_PAIRS, int((excess < 1).sum())), 1)
        accepted = np.argsort(-belief)[:count]
        return cls(final, confidence, fitting.fit_noise(select(exact, accepted), best[accepted]))

    def weigh(self, records: Records) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair's confidence, excess and squared Mahalanobis error."""
        features, excess, best = fitting.winners(records, self.final)
        return (
            confidence_of(features, self.confidence),
            excess,
            fitting.mahalanobis(records, best, self.noise.values)[0],
        )
