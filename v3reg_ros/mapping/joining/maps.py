"""Several saved maps as one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.joining.joiner import Joiner
from v3reg_ros.mapping.joining.trials import CONFIG, Progress, cache_for, no_progress
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap, Waypoint
from v3reg_ros.mapping.map_file import refresh_descriptors
from v3reg_ros.mapping.sessions import sessions_of
from v3reg_ros.registrar import Registrar

# Every pair's similarity is held in memory.
MOST_KEYFRAMES = 10_000


def merge_maps(registrar: Registrar, maps: Mapping[str, KeyframeMap], progress: Progress = no_progress) -> KeyframeMap:
    """A new map in the frame of the first. maps: by the names that errors use; they stay as they are.

    A ValueError names any that shares no place with the first, directly or through others.
    """
    check_maps(maps)
    merged = KeyframeMap(CONFIG)
    firsts = {name: _append(merged, each, registrar) for name, each in maps.items()}
    # One look-alike pair of keyframes must not put a whole map in the wrong place.
    joiner = Joiner(merged, cache_for(registrar), progress, witnesses=2)
    joiner.join()
    if apart := [name for name, first in firsts.items() if first.segment != MAP_SEGMENT]:
        segments = {firsts[name].segment for name in apart}
        near = [each for each in joiner.refusals if each.segments & segments and MAP_SEGMENT in each.segments]
        cause = "no keyframes of theirs show the same place"
        if near:
            cause = f"one place looks alike, but {joiner.refusals[max(near, key=lambda each: each.confidence)].value}"
        raise ValueError(
            f"{', '.join(apart)} {'shares' if len(apart) == 1 else 'share'} nothing with {next(iter(maps))} "
            f"({cause}): record a few metres of one path in both"
        )
    joiner.refine()
    # Gravity or the floor may have tilted the whole.
    motion = next(iter(maps.values())).segment(MAP_SEGMENT)[0].pose @ invert(next(iter(firsts.values())).pose)
    for keyframe in merged.segment(MAP_SEGMENT):
        keyframe.pose = motion @ keyframe.pose
    merged.session = len(sessions_of(list(merged.waypoints)))
    return merged


def check_maps(maps: Mapping[str, KeyframeMap]) -> None:
    if not maps or not all(each.segment(MAP_SEGMENT) for each in maps.values()):
        raise ValueError("a map is empty: give maps that hold keyframes")
    if (count := sum(map(len, maps.values()))) > MOST_KEYFRAMES:
        raise ValueError(f"the maps hold {count:,} keyframes, above the limit of {MOST_KEYFRAMES:,}: give fewer")
    seen: dict[tuple, str] = {}
    for name, each in maps.items():
        if (first := seen.setdefault((each.identity, each.loaded), name)) != name:
            raise ValueError(f"{first} and {name} are the same map: give each once")


def _append(merged: KeyframeMap, given: KeyframeMap, registrar: Registrar) -> Keyframe:
    """Add copies of a map's keyframes as new segments and sessions, and return the first of its own segment."""
    own, first_segment = KeyframeMap(given.config), max(merged.segments(), default=-1) + 1
    copies = {}
    for name, keyframe in given.keyframes.items():
        # Heights were measured in the frame that it is about to leave.
        level = replace(keyframe.level, height=None) if keyframe.level and first_segment else keyframe.level
        copies[name] = replace(keyframe, id=-1, segment=first_segment + keyframe.segment, level=level)
        merged.add(copies[name])
        own.add(copies[name])
    refresh_descriptors(own, registrar)
    for edge in given.edges(given.keyframes):
        merged.link(replace(edge, source=copies[edge.source].id, target=copies[edge.target].id))
    first_session = merged.waypoints[-1].session + 1 if merged.waypoints else 0
    for number, session in enumerate(sessions_of(list(given.waypoints)), first_session):
        merged.waypoints.extend(
            Waypoint(it.stamp, copies[it.keyframe.id], it.T_keyframe_base, number) for it in session
        )
    return copies[given.segment(MAP_SEGMENT)[0].id]
