"""Joining a map's segments: the best evidence first, and only where the keyframes on both sides allow it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from enum import Enum

import numpy as np

from v3reg_ros.mapping.cache import EncodingCache
from v3reg_ros.mapping.correction import absorb
from v3reg_ros.mapping.joining.claims import Claim, Proposal, conflict_of, proposals_of
from v3reg_ros.mapping.joining.trials import Progress, Trial, Trials
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.local_map import MOST_CONFLICT, overlapping
from v3reg_ros.mapping.refinement import refine

_ROUNDS = 24
# Evidence, as `Proposal` counts it: enough to join at once; enough once the search is over and has found no better;
# worth more registrations; and the lead over another place that settles which is right.
_SURE, _LIKELY, _PROMISING, _LEAD = (-math.log(doubt) for doubt in (0.005, 0.1, 0.9, 0.05))
# With less than sure evidence, the keyframes must conflict less.
_LEAST_CONFLICT = 0.1
# Confidences: of a claim that counts at all, and of one that is precise enough for an edge.
_COUNTS, _PRECISE = 0.03, 0.5
# Below this overlap, a pose may slide by decimetres, and its confidence has not been measured.
_LEAST_OVERLAP = 0.02
# Up to this one, nothing else bears a pose out, so it must be as sure as a search of a map needs.
_THIN = 0.05
_FOLLOW_UPS, _TOGETHER = 2, 3
# Keyframes over so many edges apart may have drifted beyond the reach of dense refinement.
_FAR_HOPS = 3
_LOOPS_AT_ONCE = 8
# A thin overlap's covariance is too small for a bent depth image. It gets a second try with this many times as much.
_LOOSENED = 16.0


class Refusal(Enum):
    """Why a claim joined nothing."""

    CONFLICT = "there it would stand in space that other views saw to be empty, or differ from them in colour"
    AMBIGUOUS = "it fits another place about as well"
    UNCONFIRMED = "no second pair of keyframes confirms it"


class Joiner:
    """witnesses: how many pairs must agree to join segments that each have more keyframes than that.

    refusals: of the claims that had enough evidence.
    """

    def __init__(self, keyframes: KeyframeMap, cache: EncodingCache, progress: Progress, witnesses: int = 1) -> None:
        self._map, self._cache, self._progress, self._witnesses = keyframes, cache, progress, witnesses
        self._parts = {keyframe: keyframe.segment for keyframe in keyframes.keyframes.values()}
        self.trials = Trials(list(self._parts), cache)
        self.refusals: dict[Claim, Refusal] = {}
        self._proposals: dict[tuple, list[Proposal]] = {}
        self._refused: set[tuple] = set()
        self._followed: set[tuple] = set()

    def join(self) -> None:
        parts = len(self._map.segments())
        for _ in range(_ROUNDS):
            self._progress("Matching", parts - len(self._map.segments()), parts - 1)
            if not self.trials.run(self.trials.by_looks()):
                break
            self._assemble(_SURE)
        self._assemble(_LIKELY)
        self._progress("Matching", parts - 1, parts - 1)
        self._close_loops()
        self._audit()

    def refine(self) -> None:
        """Dense refinement of each segment that was joined."""
        for segment in sorted(self._map.segments()):
            own = self._map.segment(segment)
            if len({self._parts[each] for each in own}) > 1:
                for step, _ in enumerate(refine(self._map, own)):
                    self._progress("Refining", min(step, 6 * len(own) - 1), 6 * len(own))
                self._progress("Refining", 1, 1)

    def confirmed(self) -> list[Claim]:
        """The registrations that the graph bears out."""
        inner = (
            each for each in self.trials.claims.values() if each.confidence >= _PRECISE and len(each.segments) == 1
        )
        return [each for each in inner if each.agrees(np.eye(4), each.source.segment)]

    def contradicted(self) -> list[Claim]:
        """The accepted registrations that the other edges of their segment rule out."""
        inner = (each for each in self.trials.claims.values() if each.accepted and len(each.segments) == 1)
        return [each for each in inner if not each.agrees(np.eye(4), each.source.segment)]

    def _assemble(self, needed: float) -> None:
        while found := self._next(needed):
            state, proposal, rivals = found
            if not self._decide(proposal, rivals, needed):
                self._refused.add(state)

    def _next(self, needed: float) -> tuple[tuple, Proposal, list[Proposal]] | None:
        """The best proposal that has not been judged as things stand, with the state that it would be judged in."""
        members, between = defaultdict(list), defaultdict(list)
        for keyframe in self._parts:
            members[keyframe.segment].append(keyframe.id)
        sure = self._map.config.search_confidence
        for claim in self.trials.claims.values():
            counts = claim.overlap >= _LEAST_OVERLAP and claim.confidence >= (
                _COUNTS if claim.overlap >= _THIN else sure
            )
            if counts and claim.source.segment != claim.target.segment:
                between[claim.segments].append(claim)
        least, open_ = _LIKELY / 2 if needed > _LIKELY else _PROMISING, []
        for segments, claims in between.items():
            key = frozenset((members[each][0], len(members[each])) for each in segments), *claims
            if key not in self._proposals:
                self._proposals[key] = proposals_of(claims)
            for rank, proposal in enumerate(proposals := self._proposals[key]):
                if proposal.evidence >= least and (key, rank, needed) not in self._refused:
                    open_.append(((key, rank, needed), proposal, proposals[:rank] + proposals[rank + 1 :]))
        return max(open_, key=lambda each: each[1].evidence, default=None)

    def _decide(self, proposal: Proposal, rivals: list[Proposal], needed: float) -> bool:
        """Join its segments or gather more evidence, and say whether either was done."""
        best, evidence, conflict = proposal.claims[0], proposal.evidence, self._conflict(proposal)
        moved, _ = self._sides(best)
        pairs = sum(each.confidence >= _PRECISE and not each.together for each in proposal.claims)
        confirmed = self._witnesses == 1 or pairs >= self._witnesses or len(moved) <= self._witnesses
        if conflict <= MOST_CONFLICT and not (evidence >= _SURE and confirmed) and self._follow_up(proposal):
            return True
        if evidence < needed:
            return False
        serious = (each for each in rivals if each.evidence > max(evidence - _LEAD, _LIKELY / 2))
        if conflict > (MOST_CONFLICT if evidence >= _SURE else _LEAST_CONFLICT):
            self.refusals[best] = Refusal.CONFLICT
        elif any(self._conflict(each) < max(2 * conflict, _LEAST_CONFLICT) for each in serious):
            self.refusals[best] = Refusal.AMBIGUOUS
        elif not confirmed:
            self.refusals[best] = Refusal.UNCONFIRMED
        else:
            self._map.close_loop(best.edge)
            for claim in proposal.claims[1:]:
                if claim.confidence >= _PRECISE and not claim.together:
                    self._absorb(claim)
            return True
        return False

    def _sides(self, claim: Claim) -> list[list[Keyframe]]:
        """Its two segments, the smaller first."""
        return sorted((self._map.segment(each.segment) for each in (claim.source, claim.target)), key=len)

    def _conflict(self, proposal: Proposal) -> float:
        moved, others = self._sides(best := proposal.claims[0])
        return conflict_of(self._cache, moved, best.motion(moved[0].segment), others)

    def _follow_up(self, proposal: Proposal) -> bool:
        """Register what else would overlap if it were right: pair by pair, and then with the placed views together."""
        moved, others = self._sides(best := proposal.claims[0])
        if (key := (best, len(moved), len(others))) in self._followed:
            return False
        self._followed.add(key)
        own = best.source if best.source in moved else best.target
        motion, count = best.motion(own.segment), self.trials.count
        near = [self._map.keyframes[name] for name in self._map.around([own.id], most=2 * _FOLLOW_UPS)]
        in_view = {each: overlapping(self._cache.surfels(each), motion @ each.pose, others) for each in near}
        known = {frozenset((each.source, each.target)) for each in proposal.claims}
        trials: list[Trial] = [
            (each, seen[rank], motion @ each.pose)
            for rank in range(_TOGETHER)
            for each, seen in in_view.items()
            if rank < len(seen) and frozenset((each, seen[rank])) not in known
        ]
        self.trials.run(trials[:_FOLLOW_UPS])
        if proposal.evidence < _LIKELY and len(in_view[own]) > 1 and own.frame.origin is not None:
            self.trials.run_together(own, in_view[own][:_TOGETHER], motion @ own.pose)
        return self.trials.count > count

    def _absorb(self, claim: Claim) -> bool:
        loose = replace(claim.edge, covariance=_LOOSENED * claim.edge.covariance)
        return absorb(self._map, [claim.edge]) or absorb(self._map, [loose])

    def _close_loops(self) -> None:
        """Register keyframes that overlap, came from different parts, and are far apart along the graph."""
        trials: list[Trial] = []
        for done, (keyframe, part) in enumerate(self._parts.items(), 1):
            near = set(self._map.around([keyframe.id], _FAR_HOPS))
            far = [each for each in self._map.segment(keyframe.segment) if each.id not in near]
            far = [each for each in far if self._parts[each] != part]
            seen = overlapping(self._cache.surfels(keyframe), keyframe.pose, far) if far else []
            trials += [(keyframe, each, keyframe.pose) for each in seen[:1]]
            if len(trials) == _LOOPS_AT_ONCE or done == len(self._parts):
                for claim in self.trials.run(trials):
                    if claim.accepted and claim.agrees(np.eye(4), claim.source.segment):
                        self._absorb(claim)
                trials = []
                self._progress("Closing loops", done, len(self._parts))

    def _audit(self) -> None:
        """Judge again each edge that no loop confirms, now that all other keyframes and claims have their say."""
        for edge in self._map.edges(self._map.keyframes):
            source, target = self._map.keyframes[edge.source], self._map.keyframes[edge.target]
            if self._parts[source] != self._parts[target] and self._cut(source, target):
                self._assemble(_LIKELY)

    def _cut(self, source: Keyframe, target: Keyframe) -> bool:
        """Split a segment at an edge, if that is all that holds it together."""
        links = self._map.links
        if target.id not in links[source.id] or links[source.id].keys() & links[target.id].keys():
            return False
        edge, _ = links[source.id].pop(target.id), links[target.id].pop(source.id)
        if target.id in (side := self._map.around([source.id])):
            self._map.relink(edge)
            return False
        # The side with the oldest keyframe keeps the segment's number, and so its frame.
        side, number = max(side, self._map.around([target.id]), key=min), max(self._map.segments()) + 1
        for name in side:
            self._map.keyframes[name].segment = number
        return True
