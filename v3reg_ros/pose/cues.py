"""Evidence turned into the numbers that a calibration weighs.

Every cue is signed so that more is better. Weights are kept positive, so a scene unlike any that
they were fitted on cannot turn a contradiction into support.
"""

import torch
from torch import Tensor

from v3reg_ros.pose.covariance import Uncertainty
from v3reg_ros.pose.verification import Evidence

Cues = dict[str, Tensor]

# Shares are pulled towards zero by this much area, so that a handful of points proves nothing.
_DOUBT = 10.0
_TWIN_TOLERANCE, _GUESSED_TOLERANCE = 0.055, 0.25  # share in empty space
_TWIN_LIKENESS = 0.3  # share of the seen surface whose detail does not differ
_TWIN_AREA = 150.0
_FEW_MARKS = 2.5
_PLAUSIBLE_TWIN = 1 / 3
# This many marks that agree leave no twin plausible.
_TELLING_MARKS = 3.3
# Only the best pose has these.
INSPECTION_CUES = ("same_marks_log", "other_marks_share", "twin")
# Tracking does without the network.
SEARCH_CUES = ("alike", "distinctive", "inliers", "low_odds", "support")


def evidence_cues(evidence: Evidence) -> Cues:
    """(H,) each."""
    e = evidence
    sure = e.seen / (e.seen + _DOUBT)
    areas = {
        "touching": e.touching,
        "tight": e.tight,
        "distinctive": e.distinctive,
        "same_texture": e.same_texture,
        "same_edges": e.same_edges,
        "other_texture": e.same_texture - e.texture,
        "same_tone": e.same_tone * e.seen,
        "same_hue": e.same_hue * e.seen,
        "other_tone": -e.other_tone * e.seen,
        "other_hue": -e.other_hue * e.seen,
        "loose": e.tight - e.upright,
        "violating": -e.violating,
    }
    stacked = torch.stack(list(areas.values()))
    sign, size = stacked.sign(), stacked.abs()
    roots, logs = sign * ((size + 2).sqrt() - 2**0.5), sign * (size / 2).log1p()
    return {
        **{f"{name}_root": root for name, root in zip(areas, roots, strict=True)},
        **{f"{name}_log": log for name, log in zip(areas, logs, strict=True)},
        "alike_share": (e.alike - e.upright) / (e.upright + _DOUBT),
        "distinctive_share": e.distinctive / (e.upright + _DOUBT),
        "texture_share": e.same_texture / (e.texture + _DOUBT),
        "edge_share": e.same_edges / (e.edges + _DOUBT),
        "tone_share": e.same_tone * sure,
        "hue_share": e.same_hue * sure,
        "other_tone_share": -e.other_tone * sure,
        "other_hue_share": -e.other_hue * sure,
        "tight_share": e.tight / (e.upright + _DOUBT),
        "violating_share": -contradiction(e),
        "hidden_log": (e.hidden / 2).log1p(),
        "parallel": e.parallel.clamp_max(3),
        "square": e.square.clamp_max(6),
        "inliers_log": (e.inliers / 2).log1p(),
        "support_root": e.support.sqrt(),
    }


def uncertainty_cues(uncertainty: Uncertainty) -> Cues:
    return {"weakest_log": uncertainty.weakest.log(), "sway_log": -uncertainty.sway.log()}


def inspection_cues(same_marks: Tensor, other_marks: Tensor, strong_marks: Tensor, twin: Tensor) -> Cues:
    """From `compare_marks` and `twin_plausibility`.

    Marks that agree show that both frames saw the same side, unless most of the strong ones differ.
    """
    differing = other_marks / (strong_marks + _FEW_MARKS)
    telling = same_marks * (differing < 0.5) / _TELLING_MARKS
    return {
        "same_marks_log": same_marks.log1p(),
        "other_marks_share": -differing,
        "twin": -twin * (1 - (1 - _PLAUSIBLE_TWIN) * telling).relu(),
    }


def has_twin(cues: Cues) -> Tensor:
    """Whether each pose has a twin that it cannot be told from. No amount of overlap makes up for that."""
    return cues["twin"] < -_PLAUSIBLE_TWIN


def twin_plausibility(twins: Evidence, guessed: bool) -> Tensor:
    """1 where one of a pose's twins covers much surface, and neither space nor brightness is against it.

    guessed: a sensor's position is unknown. Its free space then hardly counts against a twin that leaves little hidden.
    """
    tolerance: Tensor | float = _TWIN_TOLERANCE
    if guessed:
        tolerance = torch.where(twins.hidden < twins.upright / 2, _GUESSED_TOLERANCE, _TWIN_TOLERANCE)
    clear = (contradiction(twins) / tolerance).square().neg().exp()
    alike = (1 - (twins.texture - twins.same_texture) / (twins.seen + _DOUBT)) / _TWIN_LIKENESS
    return ((twins.upright * clear * alike.clamp(0, 1)).amax() / _TWIN_AREA).clamp_max(1)


def contradiction(evidence: Evidence) -> Tensor:
    """(H,) the share of the surface that could be checked which lies in empty space."""
    return evidence.violating / (evidence.violating + evidence.touching + _DOUBT)
