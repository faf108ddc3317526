"""Aligning one frame with several others at once, and what they then say of its pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from v3reg_ros.geometry.se3 import invert, motion_of, skew, twist_of
from v3reg_ros.mapping.surfels import MATCHED, VIOLATING, Residuals, Surfels, compare, residuals

_SAMPLES = 1000
# Neighbouring points share their errors, so a whole frame says as much as this many independent ones.
_INDEPENDENT_POINTS = 200
# A direction is free if, of the squared motion that it gives the points, less than this share shows in the residuals.
_OBSERVABLE = 0.0015
_FEWEST_MATCHES = 20
# The robust kernel's width and the reach of each step, for a start that is near and for one that is a guess.
Steps = Sequence[tuple[float, float]]
WIDTH = 2.0
NEAR = ((3 * WIDTH, 2.0), (1.5 * WIDTH, 1.0), *((WIDTH, 1.0),) * 3)
ROUGH = (*((8 * WIDTH, 4.0),) * 3, (5 * WIDTH, 3.0), *NEAR)
# As a share of the range, and in radians.
_SETTLED = 5e-4
# Of log luminance and chroma: the most that exposure and white balance explain, and a difference that counts.
_EXPOSURE, _DISCOLOURED = np.array([0.7, 0.15, 0.15]), np.array([0.35, 0.2, 0.2])
# Gloss, shadows and edges discolour up to this share of a real scene. Other lamps can discolour all of it,
# so colour counts for no more than this: enough to choose between two places, and never to rule one out alone.
_GLOSS, _RELIT = 0.1, 0.15
# Shares are pulled towards zero by this many points, so that a handful proves nothing.
_DOUBT = 20


class Target(NamedTuple):
    """pose: (4, 4) in the frame in which the source's pose is sought."""

    surfels: Surfels
    pose: np.ndarray


@dataclass(frozen=True, eq=False)
class Belief:
    """A pose (4, 4), and the covariance (6, 6) of a twist in its own frame.

    free: (6, k) the twists that the frames left open, which are the prior's.
    """

    pose: np.ndarray
    covariance: np.ndarray
    free: np.ndarray = field(default_factory=lambda: np.zeros((6, 0)))


@dataclass(frozen=True)
class Support:
    """matched: the share of the source that lies on some target.
    violating: of the surface that could be checked, the share that lies where the other side saw free space.
    discoloured: the share of the matches whose colours differ.
    """

    matched: float
    violating: float
    discoloured: float

    @property
    def conflict(self) -> float:
        return self.violating + min(max(self.discoloured - _GLOSS, 0.0), _RELIT)


def spread(share: float, median_range: float) -> np.ndarray:
    """The covariance (6, 6) of shifts and turns that each move the points by a share of their range."""
    return np.diag(np.repeat([share * median_range, share], 3) ** 2)


def stride_of(surfels: Surfels) -> int:
    return len(surfels.points) // _SAMPLES + 1


def align(
    source: Surfels,
    targets: Sequence[Target],
    start: np.ndarray,
    prior: Belief,
    steps: Steps = NEAR,
    free: np.ndarray | None = None,
) -> Belief:
    """The pose that best fits all targets and the prior. free: (6, k) twists on which the targets have no say."""
    pose, stride, weight = start, stride_of(source), np.linalg.inv(prior.covariance)
    inverses, T_prior = [invert(target.pose) for target in targets], invert(prior.pose)
    for width, reach in steps:
        found = [
            residuals(T @ pose, source, target.surfels, stride, width, reach)
            for T, target in zip(inverses, targets, strict=True)
        ]
        system, open_ = normal_equations(found, len(source.points) / stride, free)
        hessian = system[:6, :6] + weight
        twist = -np.linalg.solve(hessian, system[:6, -1] + weight @ twist_of(T_prior @ pose))
        pose = pose @ motion_of(twist)
        if width == WIDTH and max(abs(twist[:3]).max() / (50 * source.spacing), abs(twist[3:]).max()) < _SETTLED:
            break
    covariance = np.linalg.inv(hessian)
    return Belief(pose, (covariance + covariance.T) / 2, open_)


def normal_equations(
    found: Sequence[Residuals], samples: float, free: np.ndarray | None = None, more: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """[J r]^T W [J r] with nothing along the free directions, and those (6, k).

    more: (n, k) the residuals' slopes in further unknowns, which come after the twist.
    """
    rows, moments = np.concatenate([each.rows for each in found]), sum(each.moments for each in found)
    own, other, weights = rows[:, :6], rows[:, 6:12], rows[:, 13:]
    columns = np.hstack([(own + other) / 2, *([] if more is None else [more]), rows[:, 12:13]])
    matches = sum(each.matches for each in found)
    if matches < _FEWEST_MATCHES:
        return np.zeros((columns.shape[1],) * 2), np.eye(6)
    system = (columns * weights).T @ columns * (_INDEPENDENT_POINTS / max(samples, matches))
    # Noise in normals would pass for information along a blank wall. It is independent in the two frames, and cancels.
    crossed = (own * weights).T @ other
    shares, twists = eigh((crossed + crossed.T) / 2, metric := _motion_metric(np.asarray(moments)), check_finite=False)
    open_ = twists[:, shares < _OBSERVABLE]
    if free is not None:
        # A direction that was both given and found counts once.
        given = np.linalg.qr(twists.T @ metric @ free)[0]
        axes, lengths, _ = np.linalg.svd(np.hstack([given, np.eye(6)[:, shares < _OBSERVABLE]]), full_matrices=False)
        open_ = twists @ axes[:, lengths > 0.5]
    for twist in open_.T:
        along = system[:, :6] @ twist
        system -= np.outer(along, along) / (along[:6] @ twist + 1e-9)
    return system, open_


def support(source: Surfels, targets: Sequence[Target], pose: np.ndarray) -> Support:
    stride = stride_of(source)
    verdicts, behind, seen = np.zeros(-(-len(source.points) // stride), np.uint8), np.zeros(3), np.zeros(2)
    for surfels, target_pose in targets:
        T = invert(target_pose) @ pose
        said, colors = compare(T, source, surfels, stride)
        np.maximum(verdicts, said, out=verdicts)
        behind += np.bincount(compare(invert(T), surfels, source, stride_of(surfels))[0], minlength=3)
        if len(colors):
            change = colors[:, 3:] - colors[:, :3]
            change -= np.clip(np.median(change, axis=0), -_EXPOSURE, _EXPOSURE)
            seen += (np.abs(change) > _DISCOLOURED).any(axis=1).sum(), len(change)
    ahead = np.bincount(verdicts, minlength=3)
    violating = max(side[VIOLATING] / (side[VIOLATING] + side[MATCHED] + _DOUBT) for side in (ahead, behind))
    return Support(ahead[MATCHED] / len(verdicts), violating, seen[0] / (seen[1] + _DOUBT))


def _motion_metric(moments: np.ndarray) -> np.ndarray:
    """(6, 6) the weighted sum of squared motion that a twist gives points with these moments (4, 4)."""
    second, lever, metric = moments[:3, :3], skew(moments[:3, 3]), np.empty((6, 6))
    metric[:3, :3], metric[3:, 3:] = moments[3, 3] * np.eye(3), np.trace(second) * np.eye(3) - second
    metric[:3, 3:], metric[3:, :3] = -lever, lever
    return metric + 1e-9 * np.trace(metric) * np.eye(6)
