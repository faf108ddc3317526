"""Finding one frame in the map, with no knowledge of where it was taken."""

from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.query import Fix, Query
from v3reg_ros.mapping.retrieval import describe

# A rejected pose that is at least this likely says which keyframe to ask next.
_LEAD_CONFIDENCE = 0.2
_WITNESS_SEPARATION = 3.0


def relocalize(query: Query, keyframes: KeyframeMap, attempt: int = 0) -> Fix | None:
    """Register with the keyframes that look most alike, until one gives a pose that no other contradicts.

    attempt: how many searches have failed in a row. The last candidate moves down the ranking with it,
        so a sensor that stands still is in the end compared with every keyframe.
    """
    config = keyframes.config
    ranked = keyframes.most_alike(describe(query.frame, query.encoding))
    firm, rest = ranked[: config.candidates - 1], ranked[config.candidates - 1 :]
    candidates = firm + rest[attempt % max(len(rest), 1) :][:1]
    found: list[Fix] = []
    for keyframe in candidates:
        if any(fix.keyframe is keyframe for fix in found):
            continue
        fix = query.register(keyframe)
        fixes = [fix]
        if fix.registration.confidence >= _LEAD_CONFIDENCE:
            others = [other for other in keyframes.segment(keyframe.segment) if other is not keyframe]
            fixes += [
                query.register(witness, fix.pose)
                for witness in keyframes.nearest(fix.pose, others, _WITNESS_SEPARATION)[:1]
            ]
        found += [fix for fix in fixes if fix.holds(config.search_confidence)]
        if len(found) > 1:
            break
    if not found:
        return None
    best = min(found, key=lambda fix: (fix.keyframe.segment, -fix.registration.overlap))
    rivals = (fix for fix in found if fix.keyframe.segment == best.keyframe.segment)
    return best if all(query.agree(best, rival) for rival in rivals) else None
