"""The pose stage from top to bottom."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.config import PoseConfig
from v3reg_ros.pose.calibration import Calibration, Coefficients
from v3reg_ros.pose.judgement import Verdict, judge, judge_tracked
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.search import Candidates, Ranking, examine, follow, propose, rematch, shortlist
from v3reg_ros.registration import Reason
from v3reg_ros.runtime.stopwatch import Stopwatch

_PROMISING = 0.03  # confidence


@dataclass(frozen=True)
class Estimator:
    """voxel: the preset's, in metres."""

    config: PoseConfig
    calibration: Calibration
    voxel: float

    def estimate(self, pair: Pair, prior: Tensor | None, watch: Stopwatch) -> Verdict:
        """The best pose that the matches, and a prior (4, 4), lead to."""
        fitted = self.coefficients(pair)
        return self.search(pair, prior, watch, lambda step, _, cues: getattr(fitted, step)(cues))[1]

    def search(self, pair: Pair, prior: Tensor | None, watch: Stopwatch, rank: Ranking) -> tuple[Candidates, Verdict]:
        """The same under a ranking that may take notes, with the last round's candidates."""

        def decide(finalists: Tensor) -> tuple[Candidates, Verdict]:
            with watch.stage("refine"):
                found = examine(finalists, pair, 2 * self.config.finalists)
            with watch.stage("judge"):
                return found, judge(found, pair, self.coefficients(pair), self.config.min_confidence, self.voxel)

        with watch.stage("propose"):
            proposed = propose(pair, self.config)
        with watch.stage("shortlist"):
            finalists = shortlist(proposed, pair, rank, self.config, prior)
        found, verdict = decide(finalists)
        for _ in range(self.config.rematch):
            if verdict.reason is Reason.ACCEPTED or verdict.confidence < _PROMISING:
                break
            with watch.stage("rematch"):
                finalists = shortlist(rematch(pair, verdict.ranked, self.config), pair, rank, self.config)
            # The earlier finalists stay, or a pose would gain confidence by losing its rivals.
            found, verdict = decide(torch.cat([verdict.ranked[: self.config.finalists], finalists]))
        return found, verdict

    def follow(self, pair: Pair, prior: Tensor, watch: Stopwatch) -> Verdict:
        """The pose that a prior (4, 4) refines to, with no matches."""
        with watch.stage("refine"):
            found = follow(prior, pair)
        with watch.stage("judge"):
            return judge_tracked(found, pair, self.coefficients(pair), self.config.min_confidence)

    def coefficients(self, pair: Pair) -> Coefficients:
        return getattr(self.calibration, pair.kind)
