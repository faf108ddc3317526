"""Finding one frame in the map, with no knowledge of where it was taken."""

from collections.abc import Iterable

from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.query import Fix, Query
from v3reg_ros.mapping.retrieval import describe

# A rejected pose that is at least this likely says which keyframe to ask next.
_PROMISING = 0.2
_WITNESS_SEPARATION = 3.0
# The search stops early when this many keyframes accept one pose.
_CONFIRMED = 3
_SECOND_OPINIONS = 3


def relocalize(query: Query, keyframes: KeyframeMap, attempt: int = 0) -> Fix | None:
    """Register with the keyframes that look most alike, until one gives a pose that no other contradicts.

    attempt: how many searches have failed in a row. The last candidate moves down the ranking with it,
        so a sensor that stands still is in the end compared with every keyframe.
    """
    config = keyframes.config
    ranked = keyframes.most_similar(describe(query.frame, query.encoding))
    firm, rest = ranked[: config.candidates - 1], ranked[config.candidates - 1 :]
    candidates = firm + rest[attempt % max(len(rest), 1) :][:1]
    accepted: dict[Keyframe, Fix] = {}
    found: list[Fix] = []
    for keyframe in candidates:
        if keyframe in accepted:
            continue
        fixes = [fix := query.register(keyframe)]
        if fix.registration.confidence >= _PROMISING:
            others = [
                each for each in keyframes.segment(keyframe.segment) if each is not keyframe and each not in accepted
            ]
            witnesses = keyframes.nearest(fix.pose, others, _WITNESS_SEPARATION)[:1]
            fixes += [query.register(witness, fix.pose) for witness in witnesses]
        accepted |= {fix.keyframe: fix for fix in fixes if fix.holds()}
        # Neighbouring keyframes share their mistakes, so several unsure ones do not make a sure one.
        found = [fix for fix in accepted.values() if fix.holds(config.search_confidence)]
        if len(found) > 1 or found and _support(found[0], accepted.values(), query) >= _CONFIRMED:
            break
    if not found:
        return None
    best = min(found, key=lambda fix: (fix.keyframe.segment, -fix.registration.overlap))
    contenders = sum(fix.keyframe.segment == best.keyframe.segment for fix in found)
    return best if _support(best, found, query) == contenders else None


def is_outdone(fix: Fix, query: Query, keyframes: KeyframeMap) -> bool:
    """Whether a keyframe that looks like the frame puts it elsewhere, as surely as the fix or as a search needs.

    A sensor that was carried off may now face a symmetric alias of what it saw last.
    """
    ranked = keyframes.most_similar(describe(query.frame, query.encoding))
    others = [each for each in ranked if each.segment == fix.keyframe.segment and each is not fix.keyframe]
    for keyframe in others[:_SECOND_OPINIONS]:
        if (other := query.register(keyframe)).holds(
            min(fix.registration.confidence, keyframes.config.search_confidence)
        ):
            return not query.agree(fix, other)
    return False


def _support(fix: Fix, fixes: Iterable[Fix], query: Query) -> int:
    """How many of the fixes give the same pose."""
    return sum(other.keyframe.segment == fix.keyframe.segment and query.agree(fix, other) for other in fixes)
