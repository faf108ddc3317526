"""The pose stage from top to bottom."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.config import PoseConfig
from v3reg_ros.pose.calibration import Calibration, Coefficients
from v3reg_ros.pose.constants import DENSE_POINTS, PROMISING
from v3reg_ros.pose.judgement import Verdict, judge, judge_tracked
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.search import Ranking, examine, propose, rematch, settle, shortlist
from v3reg_ros.pose.verifier import blend
from v3reg_ros.registration import Reason
from v3reg_ros.runtime.stopwatch import Stopwatch


@dataclass(frozen=True)
class Estimator:
    """voxel: the preset's, in metres."""

    config: PoseConfig
    calibration: Calibration
    voxel: float

    def estimate(self, pair: Pair, prior: np.ndarray | None, watch: Stopwatch, rank: Ranking | None = None) -> Verdict:
        """The best pose that the matches, and a prior (4, 4), lead to. rank: in place of the calibration's."""
        config, fitted, verifiers = self.config, self.coefficients(pair), self.calibration.verifiers
        rank = rank or (lambda step, _, evidence: blend(verifiers[step].scores(evidence.tables)))

        def decide(finalists: np.ndarray) -> Verdict:
            with watch.stage("refine"):
                found = examine(finalists, pair, max(500, DENSE_POINTS // len(finalists)))
            with watch.stage("judge"):
                scores = verifiers["final"].scores(found.evidence.tables)
                return judge(found, scores, pair, fitted, config.min_confidence, self.voxel)

        with watch.stage("propose"):
            proposed = propose(pair, config)
        with watch.stage("shortlist"):
            finalists = shortlist(proposed, pair, rank, config, prior)
        verdict = decide(finalists)
        for _ in range(config.rematch):
            if verdict.reason is Reason.ACCEPTED or verdict.confidence < PROMISING:
                break
            with watch.stage("rematch"):
                finalists = shortlist(rematch(pair, verdict.ranked, config), pair, rank, config)
            # The earlier finalists stay, or a pose would gain confidence by losing its runners-up.
            verdict = decide(np.concatenate([verdict.ranked[: config.finalists], finalists]))
        return verdict

    def follow(self, pair: Pair, prior: np.ndarray, watch: Stopwatch) -> Verdict:
        """The pose that a prior (4, 4) refines to, with no matches."""
        points = min(DENSE_POINTS, len(pair.source.dense.points) // 2)
        with watch.stage("refine"):
            found = examine(settle(prior[None], pair, points // 2, 4), pair, points)
        with watch.stage("judge"):
            scores = self.calibration.verifiers["final"].scores(found.evidence.tables)
            return judge_tracked(found, scores, self.coefficients(pair), self.config.min_confidence)

    def coefficients(self, pair: Pair) -> Coefficients:
        return self.calibration.coefficients[pair.kind]
