"""Evidence turned into the numbers that a calibration weighs.

Every feature is signed so that more is better. Weights are kept positive, so a scene unlike any that
they were fitted on cannot turn a contradiction into support.
"""

import numpy as np

from v3reg_ros.pose.constants import DOUBT
from v3reg_ros.pose.verification import Evidence

Features = dict[str, np.ndarray]

_FEW_PATCHES = 2.5
_PLAUSIBLE_ALIAS = 1 / 3
# This many patches that correlate leave no alias plausible.
_TELLING_PATCHES = 3.3
# Only the best pose has these.
INSPECTION_FEATURES = ("same_patches_log", "other_patches_share", "alias")
# Tracking does without the network.
SEARCH_FEATURES = ("similar", "distinctive", "inliers", "low_odds", "support")


def evidence_features(evidence: Evidence) -> Features:
    """(H,) each."""
    e = evidence.contact
    seen, upright = e["seen"], e["upright"]
    colors = {f"same_{name}": e[f"same_{name}"] for name in ("luminance", "chroma")}
    colors |= {f"other_{name}": -e[f"other_{name}"] for name in ("luminance", "chroma")}
    areas = {name: e[name] for name in ("touching", "tight", "distinctive", "same_texture", "same_edges")}
    areas |= {name: agreement * seen for name, agreement in colors.items()}
    areas |= {"other_texture": e["same_texture"] - e["texture"], "loose": e["tight"] - upright}
    areas |= {"violation": -evidence.violation}
    stacked, sure = np.array(list(areas.values())), seen / (seen + DOUBT)
    sign, size = np.sign(stacked), np.abs(stacked)
    roots, logs = sign * (np.sqrt(size + 2) - 2**0.5), sign * np.log1p(size / 2)
    return {
        **{f"{name}_root": root for name, root in zip(areas, roots, strict=True)},
        **{f"{name}_log": log for name, log in zip(areas, logs, strict=True)},
        **{f"{name.removeprefix('same_')}_share": agreement * sure for name, agreement in colors.items()},
        "similar_share": (e["similar"] - upright) / (upright + DOUBT),
        "distinctive_share": e["distinctive"] / (upright + DOUBT),
        "texture_share": e["same_texture"] / (e["texture"] + DOUBT),
        "edge_share": e["same_edges"] / (e["edges"] + DOUBT),
        "tight_share": e["tight"] / (upright + DOUBT),
        "violation_share": -contradiction(evidence),
        "hidden_log": np.log1p(evidence.hidden / 2),
        "parallel": np.minimum(evidence.parallel, 3),
        "square": np.minimum(evidence.square, 6),
        "inliers_log": np.log1p(evidence.inliers / 2),
        "support_root": np.sqrt(evidence.support),
    }


def inspection_features(same: float, other: float, strong: float, alias: float) -> Features:
    """From `correlate_patches` and `alias_plausibility`.

    Patches that correlate show that both frames saw the same side, unless most of the strong ones differ.
    """
    telling = same * (other <= strong / 2) / _TELLING_PATCHES
    values = np.log1p(same), -other / (strong + _FEW_PATCHES), -alias * max(1 - (1 - _PLAUSIBLE_ALIAS) * telling, 0)
    return dict(zip(INSPECTION_FEATURES, np.array(values), strict=True))


def has_alias(features: Features) -> np.ndarray:
    """Whether each pose has a symmetric alias that it cannot be told from. No amount of overlap makes up for that."""
    return features["alias"] < -_PLAUSIBLE_ALIAS


def contradiction(evidence: Evidence) -> np.ndarray:
    """(H,) the share of the surface that could be checked which lies in free space."""
    return evidence.violation / (evidence.violation + evidence.contact["touching"] + DOUBT)
