"""Which candidate is the answer, how sure it is, and why not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import separation
from v3reg_ros.pose.calibration import Coefficients, Linear
from v3reg_ros.pose.covariance import sized
from v3reg_ros.pose.cues import INSPECTION_CUES, Cues, contradiction, has_twin
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.search import Candidates, inspect
from v3reg_ros.pose.verification import area
from v3reg_ros.registration import Reason

_RIVAL_APART = 3.0  # voxels
_LARGEST_LEAD = 12.0  # log odds
_EQUAL_RIVAL, _CLOSE_RIVAL = 1.0, 3.0  # log odds
# Below these the pose is refused whatever its confidence: points a voxel apart, and information per squared voxel.
_LEAST_AREA = 12.0
_LEAST_INFORMATION = 0.02
_CONTRADICTED = 0.15
_WORTH_INSPECTING = 0.1  # confidence
# By shape alone, a corner of one room fits a corner of another.
_LEAST_BLIND_OVERLAP = 0.1
# Tracking looks for no rival, so it is trusted only on this much overlap.
_LEAST_TRACKED_OVERLAP = 0.2


@dataclass(frozen=True)
class Verdict:
    """ranked: (H, 4, 4) the candidates, the answer first.
    covariance: (6, 6) of a twist about `centre` (3,), in the target's axes.
    """

    ranked: Tensor
    confidence: float
    reason: Reason
    overlap: float
    covariance: Tensor
    centre: Tensor


def apartness(T: Tensor, pair: Pair, voxel: float) -> Tensor:
    """(H, H) between poses (H, 4, 4), in voxels no larger than the preset's: a large scene excuses no larger error."""
    return separation(T, pair.source.extent) / min(pair.voxel, voxel)


def standing(scores: Tensor, apart: Tensor) -> Cues:
    """The best score, and its lead over all different poses together.

    scores: (..., H). apart: (..., H, H) between the poses, in voxels.
    """
    best, winner = scores.max(-1)
    distances = apart.take_along_dim(winner[..., None, None], dim=-2)[..., 0, :]
    rivals = scores.masked_fill(distances < _RIVAL_APART, -torch.inf).logsumexp(-1)
    return {"score": best, "lead": (best - rivals).clamp_max(_LARGEST_LEAD)}


def confidence_of(cues: Cues, conditions: Sequence[Linear]) -> Tensor:
    """The probability that the best pose is right. With a twin, or a rival as good, it is a half at most.

    It is a product, because no good fit makes up for a close rival, and no lack of rivals for a poor fit.
    """
    probability = torch.stack([condition(cues) for condition in conditions]).sigmoid().prod(0)
    return torch.where(has_twin(cues) | (cues["lead"] < _EQUAL_RIVAL), probability / 2, probability)


def judge(found: Candidates, pair: Pair, fitted: Coefficients, min_confidence: float, voxel: float) -> Verdict:
    """The verdict on a search's candidates, given the preset's voxel."""
    scores = fitted.final(found.cues)
    order = scores.argsort(descending=True, stable=True)
    cues = standing(scores, apartness(found.T, pair, voxel))
    best = int(order[0])
    cues |= {name: values[best] for name, values in found.cues.items()}
    cues |= dict.fromkeys(INSPECTION_CUES, scores.new_zeros(()))
    if confidence_of(cues, fitted.confidence) > _WORTH_INSPECTING:
        cues |= inspect(found, best, pair)
    confidence = float(confidence_of(cues, fitted.confidence))
    rivalled = bool(((cues["lead"] < _CLOSE_RIVAL) & (cues["score"] > 0)) | has_twin(cues))
    least_overlap = 0.0 if pair.kind == "camera" else _LEAST_BLIND_OVERLAP
    return _verdict(found, order, pair, fitted, confidence, min_confidence, rivalled, least_overlap)


def judge_tracked(found: Candidates, pair: Pair, fitted: Coefficients, min_confidence: float) -> Verdict:
    """The verdict on one pose that was refined from a prior."""
    confidence = float(fitted.tracking(found.cues).sigmoid())
    only = torch.zeros(1, dtype=torch.long, device=found.T.device)
    return _verdict(found, only, pair, fitted, confidence, min_confidence, False, _LEAST_TRACKED_OVERLAP)


def _verdict(
    found: Candidates,
    order: Tensor,
    pair: Pair,
    fitted: Coefficients,
    confidence: float,
    min_confidence: float,
    rivalled: bool,
    least_overlap: float,
) -> Verdict:
    best, evidence, uncertainty = int(order[0]), found.evidence, found.uncertainty
    figures = torch.stack([evidence.touching, evidence.upright, contradiction(evidence), uncertainty.weakest])
    touching, upright, contradicted, weakest = figures[:, best].tolist()
    overlap = min(1.0, touching / max(area(pair.source, pair.voxel), area(pair.target, pair.voxel)))
    too_little, degenerate = touching < _LEAST_AREA or overlap < least_overlap, weakest < _LEAST_INFORMATION
    if too_little or degenerate:
        confidence = min(confidence, 0.5)
    reasons = {
        Reason.ACCEPTED: confidence >= min_confidence and not (too_little or degenerate),
        Reason.DEGENERATE: degenerate and not too_little and contradicted < _CONTRADICTED,
        Reason.CONTRADICTED: contradicted >= _CONTRADICTED,
        Reason.AMBIGUOUS: rivalled and not too_little,
        Reason.LOW_OVERLAP: True,
    }
    noise = found.T.new_tensor([upright, pair.voxel, *fitted.noise.model_dump().values()])
    return Verdict(
        ranked=found.T[order],
        confidence=confidence,
        reason=next(reason for reason, holds in reasons.items() if holds),
        overlap=overlap,
        covariance=sized(uncertainty.shape[best], noise[0], noise[1], noise[2:]),
        centre=uncertainty.centre[best],
    )
