"""Finding the sensor in the map with no knowledge of where it is, and believing that only when later frames agree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from v3reg_ros.mapping.alignment import Support
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.local_map import MOST_CONFLICT, LocalMap, checked
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.query import SAME_PLACE, Fix, Query

# A rejected pose that is at least this likely says which keyframe to ask next.
_PROMISING = 0.2
_SECOND_OPINIONS = 3
# A place is out of the running when the map explains this much less of the frame there than at another,
# or conflicts with it this much more.
_LESS_MATCHED, _MORE_CONFLICT = 0.3, 0.04
# Where less of a frame than this lies on the map, one piece of furniture may be all that fits: it takes a frame more.
_WELL_MATCHED = 0.6
_MOST_HYPOTHESES = 4


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A place at which each of the last `frames` has fitted. earlier: the frame before, with its fix there."""

    fix: Fix
    support: Support
    frames: int = 1
    earlier: tuple[Observation, Query, Fix] | None = None
    earlier_confidence: float = 0.0

    @property
    def confidence(self) -> float:
        """That of its surest frame."""
        return max(self.earlier_confidence, self.fix.registration.confidence)


class Relocalizer:
    """hypotheses: the places that the last frame may be at."""

    def __init__(self, keyframes: KeyframeMap) -> None:
        self._map, self._config = keyframes, keyframes.config
        self.hypotheses: list[Hypothesis] = []
        self._last: tuple[Observation, Query] | None = None
        self._attempts = 0

    def forget(self) -> None:
        self.hypotheses, self._last, self._attempts = [], None, 0

    def look(self, observation: Observation, query: Query) -> Hypothesis | None:
        """The one place that is left for the frame, if only one is. `is_confirmed` says whether to believe it."""
        followed = [each for hypothesis in self.hypotheses if (each := self._follow(hypothesis, observation, query))]
        self.hypotheses = _contenders(followed + self._search(query, followed))[:_MOST_HYPOTHESES]
        self._last, self._attempts = (observation, query), self._attempts + 1
        return self.hypotheses[0] if len(self.hypotheses) == 1 else None

    def is_confirmed(self, hypothesis: Hypothesis) -> bool:
        needed = self._config.confirmations
        enough = hypothesis.frames > needed + (needed and hypothesis.support.matched < _WELL_MATCHED)
        return enough and hypothesis.confidence >= self._config.search_confidence

    def _follow(self, hypothesis: Hypothesis, observation: Observation, query: Query) -> Hypothesis | None:
        assert self._last is not None
        (before, asked), last = self._last, hypothesis.fix
        if last.keyframe not in self._map or not len(query.encoding.points):
            return None
        motion, _ = observation.motion_since(before)
        guess = last.pose if motion is None else last.pose @ motion
        in_view = LocalMap(query, self._map, last.keyframe, guess).keyframes
        for keyframe in list(dict.fromkeys([*in_view[:1], last.keyframe, *in_view]))[:2]:
            if (fix := query.register(keyframe, guess)).holds() and is_reachable(
                fix, guess, observation.stamp - before.stamp
            ):
                fix, found = checked(query, self._map, fix)
                held = Hypothesis(fix, found, hypothesis.frames + 1, (before, asked, last), hypothesis.confidence)
                return held if found.conflict <= MOST_CONFLICT else None
        return None

    def _search(self, query: Query, known: Sequence[Hypothesis]) -> list[Hypothesis]:
        """Register with the keyframes that look most alike, at places other than the known ones.

        The last candidate moves down the ranking with each search, so a sensor that stands still is in the end
        compared with every keyframe.
        """
        if not len(query.encoding.points):
            return []
        config, found, count = self._config, list(known), self._config.candidates
        ranked, covered = self._map.most_similar(query.descriptor), _seen_from(query, self._map, known)
        for turn in range(min(count, _SECOND_OPINIONS) if known else count):
            ranked = [keyframe for keyframe in ranked if keyframe not in covered]
            if not ranked:
                break
            keyframe = ranked[self._attempts % len(ranked) if turn == count - 1 and not found else 0]
            fix, covered = query.register(keyframe), covered | {keyframe}
            if not fix.holds(config.search_confidence) and fix.registration.confidence >= _PROMISING:
                in_view = LocalMap(query, self._map, keyframe, fix.pose).keyframes
                if witness := next((each for each in in_view if each not in covered), None):
                    second, covered = query.register(witness, fix.pose), covered | {witness}
                    fix = max(fix, second, key=lambda each: (each.holds(), each.registration.confidence))
            if fix.holds() and not any(is_same_place(fix, each.fix) for each in found):
                hypothesis = Hypothesis(*checked(query, self._map, fix))
                if hypothesis.support.conflict <= MOST_CONFLICT:
                    found.append(hypothesis)
                    covered |= _seen_from(query, self._map, [hypothesis])
        return found[len(known) :]


def is_same_place(first: Fix, second: Fix) -> bool:
    return first.keyframe.segment == second.keyframe.segment and first.shift_from(second.pose) < SAME_PLACE


def is_reachable(fix: Fix, guess: np.ndarray, seconds: float) -> bool:
    """Whether a sensor gets from a pose to a fix in this time, by a way that is too short to lead to a look-alike."""
    return fix.shift_from(guess) < min(2 * SAME_PLACE + 1.5 * abs(seconds), 1.5)


def is_outdone(fix: Fix, support: Support, query: Query, keyframes: KeyframeMap) -> bool:
    """Whether a keyframe that looks like the frame puts it elsewhere, where it fits as well as at the fix.

    A sensor that was carried off may now face a look-alike of what it saw last.
    """
    own = Hypothesis(fix, support)
    covered = _seen_from(query, keyframes, [own])
    ranked = [each for each in keyframes.most_similar(query.descriptor) if each.segment == fix.keyframe.segment]
    for keyframe in (each for each in ranked[:_SECOND_OPINIONS] if each not in covered):
        if (other := query.register(keyframe)).holds() and not is_same_place(fix, other):
            rival = Hypothesis(*checked(query, keyframes, other))
            if rival.support.conflict <= MOST_CONFLICT and not _beats(own, rival):
                return True
    return False


def _seen_from(query: Query, keyframes: KeyframeMap, hypotheses: Iterable[Hypothesis]) -> set[Keyframe]:
    """The keyframes that would only give these places again."""
    covered: set[Keyframe] = set()
    for fix in (each.fix for each in hypotheses):
        covered |= {fix.keyframe, *LocalMap(query, keyframes, fix.keyframe, fix.pose).keyframes}
    return covered


def _beats(first: Hypothesis, second: Hypothesis) -> bool:
    a, b = first.support, second.support
    more, cleaner = a.matched - b.matched, b.conflict - a.conflict
    return more > _LESS_MATCHED and cleaner > -_MORE_CONFLICT / 2 or cleaner > _MORE_CONFLICT and more > -_LESS_MATCHED


def _contenders(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Those of the lowest segment that no other beats, each place once. Two segments may well hold the same place."""
    lowest = min((each.fix.keyframe.segment for each in hypotheses), default=0)
    kept: list[Hypothesis] = []
    for each in hypotheses:
        if each.fix.keyframe.segment == lowest and not any(is_same_place(each.fix, other.fix) for other in kept):
            kept.append(each)
    return [each for each in kept if not any(_beats(other, each) for other in kept)]
