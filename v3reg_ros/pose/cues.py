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
_TWIN_TOLERANCE = 0.055  # share in empty space
_TWIN_LIKENESS = 0.3  # share of the seen surface whose detail does not differ
_TWIN_AREA = 150.0
# Tracking has neither tokens nor matches, and looks for no twin.
SEARCH_CUES = ("alike", "distinctive", "inliers", "support", "twin")


def evidence_cues(evidence: Evidence) -> Cues:
    """(H,) each."""
    e = evidence
    areas = {
        "touching": e.touching,
        "tight": e.tight,
        "distinctive": e.distinctive,
        "same_texture": e.same_texture,
        "same_edges": e.same_edges,
        "other_texture": e.same_texture - e.texture,
        "loose": e.tight - e.upright,
        "violating": -e.violating,
    }
    stacked = torch.stack(list(areas.values()))
    sign, size = stacked.sign(), stacked.abs()
    roots, logs = sign * ((size + 2).sqrt() - 2**0.5), sign * (size / 2).log1p()
    return {
        **{f"{name}_root": root for name, root in zip(areas, roots, strict=True)},
        **{f"{name}_log": log for name, log in zip(areas, logs, strict=True)},
        "alike_share": e.alike / (e.seen + _DOUBT) - 0.1 * e.seen / (e.seen + _DOUBT),
        "distinctive_share": e.distinctive / (e.seen + _DOUBT),
        "texture_share": e.same_texture / (e.texture + _DOUBT),
        "edge_share": e.same_edges / (e.edges + _DOUBT),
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


def has_twin(cues: Cues) -> Tensor:
    """Whether each pose has a twin that it cannot be told from. No amount of overlap makes up for that."""
    return cues["twin"] < -0.5


def symmetry_cues(twins: Evidence, standing: Tensor) -> Cues:
    """-1 where one of a pose's twins (H * 3,) covers much surface, and neither space nor brightness is against it.

    standing: (H,) bool, whether the pose has twins at all.
    """
    clear = (contradiction(twins) / _TWIN_TOLERANCE).square().neg().exp()
    alike = (1 - (twins.texture - twins.same_texture) / (twins.seen + _DOUBT)) / _TWIN_LIKENESS
    plausible = (twins.upright * clear * alike.clamp(0, 1)).view(len(standing), -1).amax(1)
    return {"twin": -(plausible / _TWIN_AREA).clamp_max(1) * standing}


def contradiction(evidence: Evidence) -> Tensor:
    """(H,) the share of the surface that could be checked which lies in empty space."""
    return evidence.violating / (evidence.violating + evidence.touching + _DOUBT)
