"""Which scenes fit which coefficients, and how each scene fares when it is left out."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.evaluation.calibration import fitting
from v3reg_ros.evaluation.calibration.records import Records, join, select
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.pose.calibration import Coefficients, Linear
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

    def without(self, name: str) -> Scenes:
        return Scenes(*({key: it for key, it in group.items() if key != name} for group in vars(self).values()))


def fit(scenes: Scenes, min_confidence: float) -> Coefficients:
    exact, ranked = join(scenes.generated.values()), join((scenes.generated | scenes.training).values())
    if len(exact.get("pair/voxel", ())) < _FEWEST_PAIRS:
        raise ValueError(f"there are under {_FEWEST_PAIRS} generated pairs to fit on: ask for more scenes")
    final, confidence = _fit_judge(scenes)
    cues, excess, best = fitting.winners(exact, final)
    belief = confidence_of(cues, confidence) * (excess < 1)
    # Where hardly any pose is accepted, the most confident right ones stand in.
    accepted = belief.topk(
        max(int((belief >= min_confidence).sum()), min(_FEWEST_PAIRS, int((excess < 1).sum())))
    ).indices
    return Coefficients(
        proposed=fitting.fit_ranking(ranked, "proposed"),
        shortlisted=fitting.fit_ranking(ranked, "shortlisted"),
        final=final,
        confidence=confidence,
        tracking=fitting.fit_tracking(ranked),
        noise=fitting.fit_noise(select(exact, accepted), best[accepted]),
    )


def left_out(scenes: Scenes, min_confidence: float) -> dict[str, dict[str, Rate]]:
    """Each real scene's rates under a final ranking and a confidence fitted without it.

    The generated scenes are one row: each half is judged by a fit without that half.
    """
    rows = {}
    for name, records in (scenes.training | scenes.checking).items():
        rows[name] = _rates(*_judged(records, *_fit_judge(scenes.without(name))), min_confidence)
    names, outcomes = list(scenes.generated), []
    for half in (names[::2], names[1::2]):
        rest = Scenes(
            {key: scenes.generated[key] for key in names if key not in half}, scenes.training, scenes.checking
        )
        outcomes.append(_judged(join(scenes.generated[key] for key in half), *_fit_judge(rest)))
    confidence, excess = (torch.cat(parts) for parts in zip(*outcomes, strict=True))
    rows["generated"] = _rates(confidence, excess, min_confidence)
    return rows


def _fit_judge(scenes: Scenes) -> tuple[Linear, Linear]:
    final = fitting.fit_ranking(join((scenes.generated | scenes.training).values()), "final")
    return final, fitting.fit_confidence(join((scenes.generated | scenes.training | scenes.checking).values()), final)


def _judged(records: Records, final: Linear, confidence: Linear) -> tuple[Tensor, Tensor]:
    cues, excess, _ = fitting.winners(records, final)
    return confidence_of(cues, confidence), excess


def _rates(confidence: Tensor, excess: Tensor, min_confidence: float) -> dict[str, Rate]:
    accepted, right, wrong = confidence >= min_confidence, excess < 1, excess > fitting.DOUBT
    hits = int((accepted & right).sum())
    return {
        "recall": Rate(int(right.sum()), len(right)),
        "precision": Rate(hits, hits + int((accepted & wrong).sum())),
        "kept": Rate(hits, int(right.sum())),
    }
