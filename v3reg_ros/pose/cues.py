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
# Tracking has neither tokens nor matches.
NETWORK_CUES = (
    "alike_share",
    "distinctive_share",
    "distinctive_root",
    "distinctive_log",
    "inliers_log",
    "support_root",
)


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


def contradiction(evidence: Evidence) -> Tensor:
    """(H,) the share of the surface that could be checked which lies in empty space."""
    return evidence.violating / (evidence.violating + evidence.touching + _DOUBT)
