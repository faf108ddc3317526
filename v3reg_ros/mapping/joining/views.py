"""Views in no order, made into one model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import compose, invert
from v3reg_ros.mapping.bend import is_depth_image
from v3reg_ros.mapping.cache import EncodingCache
from v3reg_ros.mapping.joining.claims import Claim
from v3reg_ros.mapping.joining.joiner import Joiner
from v3reg_ros.mapping.joining.trials import CONFIG, Progress, cache_for, no_progress, on_all_cores
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import KeyframeMap, Waypoint
from v3reg_ros.mapping.levelling import level_segment
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.errors import one_line

MOST_VIEWS = 2000
# A cloud whose middle lies this many times its own size from 0 is not in its sensor's frame.
_OFF_CENTRE = 5.0


@dataclass(frozen=True)
class Link:
    """A registration of two views. dropped: it was accepted, and the other links rule it out."""

    source: str
    target: str
    confidence: float
    overlap: float
    dropped: bool


@dataclass(frozen=True, eq=False)
class Alignment:
    """groups: each view's T_group_sensor (4, 4) by its name, the largest group first. A view may be alone in one.

    left_out: why each view that is not in the first group is not. One that could not be used is in none.
    map: group `i` is its segment `i`. pairs: how many registrations were tried.
    """

    groups: list[dict[str, np.ndarray]]
    left_out: dict[str, str]
    links: list[Link]
    map: KeyframeMap
    pairs: int


def align_views(
    registrar: Registrar, views: Mapping[str, Frame | Callable[[], Frame]], progress: Progress = no_progress
) -> Alignment:
    """views: frames by name, or functions that read them, so that they need not all be in memory.

    A group of depth images has its floor at z = 0, if that shows. Any other is in the frame of its first view.
    """
    check_count(len(views))
    keyframes, cache = KeyframeMap(CONFIG), cache_for(registrar)
    names: dict[Keyframe, str] = {}
    shifts, left_out = {}, {}
    read = on_all_cores(lambda view: _read(view, cache), views.values())
    for index, (name, made) in enumerate(zip(views, read, strict=True)):
        progress("Encoding", index + 1, len(views))
        if isinstance(made, str):
            left_out[name] = made
            continue
        keyframe, shifts[name] = made
        keyframe.stamp, keyframe.segment, keyframe.pose, names[keyframe] = float(index), len(names), shifts[name], name
        keyframes.add(keyframe)
        if keyframes.nbytes > keyframes.config.keyframe_bytes:
            keyframes.nbytes -= keyframes.evict(keyframe)
    if not names:
        raise ValueError(f"no view can be used. The first, {next(iter(left_out))}: {next(iter(left_out.values()))}")
    joiner = Joiner(keyframes, cache, progress)
    joiner.join()
    joiner.refine()
    groups = sorted(map(keyframes.segment, keyframes.segments()), key=lambda group: (-len(group), group[0].id))
    for number, group in enumerate(groups):
        for keyframe in group:
            keyframe.segment = number
    for number, group in enumerate(groups):
        _settle(keyframes, group, [shifts[names[each]] for each in group])
        left_out |= dict.fromkeys(map(names.__getitem__, group), _why_apart(joiner, number, names)) if number else {}
    poses = [{names[each]: each.pose @ invert(shifts[names[each]]) for each in group} for group in groups]
    return Alignment(poses, left_out, _links(joiner, names), keyframes, joiner.trials.count)


def check_count(count: int) -> None:
    if count > MOST_VIEWS:
        raise ValueError(
            f"{count:,} views is above the limit of {MOST_VIEWS:,}: give fewer, or map them as a recording"
        )
    if count < 2:
        raise ValueError(f"there {'is one view' if count else 'are no views'} to align: give two or more")


def _read(view: Frame | Callable[[], Frame], cache: EncodingCache) -> tuple[Keyframe, np.ndarray] | str:
    """Its keyframe, with T_sensor_keyframe (4, 4); or why it cannot be used."""
    try:
        seen = _centred(view if isinstance(view, Frame) else view())
        if seen.frame.semantics is not None:
            return "it has semantics, which a map cannot hold"
        encoding = cache.registrar.encode(seen.frame)
    except (OSError, ValueError) as error:
        return one_line(error)
    if not len(encoding.points):
        return "it has too few points"
    keyframe = Keyframe.of(seen.frame, encoding, 0.0)
    cache.put(keyframe, encoding)
    cache.surfels(keyframe)
    return keyframe, seen.T_base_sensor


def _centred(frame: Frame) -> Observation:
    """Keyframes measure ranges from 0, so a frame that lies elsewhere is moved there."""
    sample = frame.points[:: len(frame.points) // 512 + 1]
    if frame.views or not len(sample):
        return Observation(frame, 0.0).centred()
    centre = np.median(sample, axis=0).astype(np.float64) if frame.origin is None else frame.origin
    size = np.median(np.linalg.norm(sample - centre, axis=1))
    if frame.origin is None and np.linalg.norm(centre) < _OFF_CENTRE * size:
        return Observation(frame, 0.0)
    points, origin = (frame.points - centre).astype(np.float32), None if frame.origin is None else np.zeros(3)
    return Observation(replace(frame, points=points, origin=origin), 0.0, compose(np.eye(3), centre))


def _settle(keyframes: KeyframeMap, group: list[Keyframe], shifts: list[np.ndarray]) -> None:
    """Give a group its trajectory and its frame."""
    cameras = all(each.frame.views and is_depth_image(np.asarray(each.points), each.frame.origin) for each in group)
    T_base_sensor = T_BODY_OPTICAL if cameras else np.eye(4)
    motion = T_base_sensor @ shifts[0] @ invert(group[0].pose)
    for keyframe, shift in zip(group, shifts, strict=True):
        keyframe.pose = motion @ keyframe.pose
        # No known path leads from one view to the next, so each is a session of its own.
        keyframes.waypoints.append(Waypoint(keyframe.stamp, keyframe, invert(T_base_sensor @ shift), keyframe.id))
    if cameras:
        level_segment(keyframes, group[0].segment)


def _why_apart(joiner: Joiner, segment: int, names: Mapping[Keyframe, str]) -> str:
    claims = [each for each in joiner.trials.claims.values() if segment in each.segments and len(each.segments) == 2]
    if not claims:
        return "no other view was left to try"
    best = max(claims, key=lambda each: each.confidence)
    own, other = (best.source, best.target) if best.source.segment == segment else (best.target, best.source)
    cause = joiner.refusals[best].value if best in joiner.refusals else f"it was rejected ({best.reason})"
    cause = "that alone is too little" if best.accepted and best not in joiner.refusals else cause
    return (
        f"the best of {len(claims)} tries puts {names[own]} beside {names[other]} with confidence "
        f"{best.confidence:.2f}, but {cause}"
    )


def _links(joiner: Joiner, names: Mapping[Keyframe, str]) -> list[Link]:
    def link(claim: Claim, dropped: bool) -> Link:
        return Link(names[claim.source], names[claim.target], claim.confidence, claim.overlap, dropped)

    return [*(link(each, False) for each in joiner.confirmed()), *(link(each, True) for each in joiner.contradicted())]
