"""Which candidate is the answer, how sure it is, and why not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import v3reg_ros.pose.constants as c
from v3reg_ros.pose.calibration import Coefficients, Features, Linear
from v3reg_ros.pose.covariance import sized
from v3reg_ros.pose.hypotheses import signatures
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.search import Candidates
from v3reg_ros.pose.symmetry import PLAUSIBLE, alias_plausibility, shared_marks
from v3reg_ros.pose.verifier import blend
from v3reg_ros.registration import Reason


@dataclass(frozen=True)
class Verdict:
    """ranked: (H, 4, 4) the candidates' poses, the answer first.
    covariance: (6, 6) of a twist about `centre` (3,), in the target's axes.
    """

    candidates: Candidates
    ranked: np.ndarray
    confidence: float
    reason: Reason
    overlap: float
    covariance: np.ndarray
    centre: np.ndarray


def apartness(T: np.ndarray, pair: Pair, voxel: float) -> np.ndarray:
    """(H, H) between poses (H, 4, 4), in voxels no larger than the preset's: a large scene excuses no larger error."""
    places = signatures(T, pair.source.extent)
    return np.linalg.norm(places[:, None] - places, axis=-1) / min(pair.voxel, voxel)


def best_and_margin(scores: np.ndarray, apart: np.ndarray) -> Features:
    """The best score, and its margin over all different poses together.

    scores: (..., H). apart: (..., H, H) between the poses, in voxels.
    """
    best, distances = scores.max(-1), np.take_along_axis(apart, scores.argmax(-1)[..., None, None], -2)[..., 0, :]
    runners_up = np.logaddexp.reduce(np.where(distances < c.OTHER_POSE, -np.inf, scores), axis=-1)
    return {"score": best, "margin": np.minimum(best - runners_up, c.LARGEST_MARGIN)}


def features_of(scores: np.ndarray, predicted_rmse: np.ndarray) -> Features:
    """What a confidence weighs of each pose, signed so that more is better. scores: (2, ...) from the verifier."""
    return {"with_keys": scores[0], "without_keys": scores[1], "precision": -np.log(predicted_rmse)}


def alias_of(found: Candidates, index: int, pair: Pair) -> float:
    """As a feature: from 0, down to -1 for a candidate whose symmetric alias is as good."""
    return -alias_plausibility(found.T[index], pair, found.shared[index], shared_marks(found.evidence, index))


def has_alias(features: Features) -> np.ndarray:
    """Whether each pose has a symmetric alias that it cannot be told from. No amount of overlap makes up for that."""
    return features["alias"] < -PLAUSIBLE


def confidence_of(features: Features, conditions: Sequence[Linear]) -> np.ndarray:
    """The probability that the best pose is right. With an alias, or a runner-up as good, it is a half at most.

    It is a product, because no good fit makes up for a close runner-up, and no lack of one for a poor fit.
    """
    probability = np.prod([condition.probability(features) for condition in conditions], axis=0)
    return probability / (1 + (has_alias(features) | (features["margin"] < c.EQUAL_MARGIN)))


def judge(
    found: Candidates, scores: np.ndarray, pair: Pair, fitted: Coefficients, min_confidence: float, voxel: float
) -> Verdict:
    """The verdict on a search's candidates, given the verifier's scores (2, H) and the preset's voxel."""
    order = np.argsort(-blend(scores), kind="stable")
    features = best_and_margin(blend(scores), apartness(found.T, pair, voxel)) | {"alias": np.zeros(())}
    features |= features_of(scores[:, order[0]], found.uncertainty.predicted_rmse[order[0]])
    if confidence_of(features, fitted.confidence) > c.WORTH_INSPECTING:
        features["alias"] = np.array(alias_of(found, order[0], pair))
    confidence = float(confidence_of(features, fitted.confidence))
    ambiguous = bool(features["margin"] < c.CLOSE_MARGIN and features["score"] > 0 or has_alias(features))
    least_overlap = 0.0 if pair.kind == "with_image" else c.LEAST_OVERLAP_WITHOUT_IMAGE
    return _verdict(found, order, fitted, confidence, min_confidence, ambiguous, least_overlap)


def judge_tracked(found: Candidates, scores: np.ndarray, fitted: Coefficients, min_confidence: float) -> Verdict:
    """The verdict on one pose that was refined from a prior."""
    features = features_of(scores, found.uncertainty.predicted_rmse) | {"overlap": found.viewing.overlap}
    confidence = float(fitted.tracking.probability(features)[0])
    return _verdict(found, np.arange(1), fitted, confidence, min_confidence, False, c.LEAST_TRACKED_OVERLAP)


def _verdict(
    found: Candidates,
    order: np.ndarray,
    fitted: Coefficients,
    confidence: float,
    min_confidence: float,
    ambiguous: bool,
    least_overlap: float,
) -> Verdict:
    best, uncertainty = order[0], found.uncertainty
    overlap, contradicted = float(found.viewing.overlap[best]), found.evidence.contradiction[best] >= c.CONTRADICTED
    too_little = found.evidence.touching[best] < c.LEAST_AREA or overlap < least_overlap
    degenerate = uncertainty.weakest[best] < c.LEAST_INFORMATION
    if too_little or degenerate:
        confidence = min(confidence, 0.5)
    reasons = {
        Reason.ACCEPTED: confidence >= min_confidence and not (too_little or degenerate),
        Reason.DEGENERATE: degenerate and not (too_little or contradicted),
        Reason.CONTRADICTED: contradicted,
        Reason.AMBIGUOUS: ambiguous and not too_little,
        Reason.LOW_OVERLAP: True,
    }
    return Verdict(
        candidates=found,
        ranked=found.T[order],
        confidence=confidence,
        reason=next(reason for reason, holds in reasons.items() if holds),
        overlap=overlap,
        covariance=sized(uncertainty.shape, found.viewing, vars(fitted.noise))[best],
        centre=uncertainty.centre[best],
    )
