"""The keyframes, the edges between them, and the trajectory that hangs on them."""

from __future__ import annotations

import tempfile
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.mapping.array_file import ArrayFile
from v3reg_ros.mapping.correction import absorb
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.level import Level, flattened
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.retrieval import similarities
from v3reg_ros.mapping.settings import MappingConfig

MAP_SEGMENT = 0


@dataclass(frozen=True, eq=False, slots=True)
class Waypoint:
    """A pose of the robot's base, kept relative to a keyframe so that it follows the map's corrections.

    session: it differs between the runs that the map was made in.
    """

    stamp: float
    keyframe: Keyframe
    T_keyframe_base: np.ndarray
    session: int = 0


class KeyframeMap:
    """Keyframes in segments. Each segment is one connected graph.

    folder: where keyframes over the memory budget go, in a file with no name.
    changes: a count that rises whenever the keyframes or their edges change.
    loaded, revisions: the checksum of the file that it came from; those of all files that hold a past state of it.
    """

    def __init__(self, config: MappingConfig, folder: Path | None = None) -> None:
        self.config, self.folder = config, folder or Path(tempfile.gettempdir())
        self.identity = uuid.uuid4().hex
        self.changes = 0
        self.loaded: str | None = None
        self.revisions: set[str] = set()
        self.keyframes: dict[int, Keyframe] = {}
        # Every edge stands twice, under each of its ends as the source.
        self.links: dict[int, dict[int, Edge]] = {}
        self.waypoints: deque[Waypoint] = deque(maxlen=config.trajectory_length)
        self.nbytes = 0
        self.next_id = self.removed_edges = self.session = 0

    def __len__(self) -> int:
        return len(self.keyframes)

    def __contains__(self, keyframe: Keyframe) -> bool:
        return self.keyframes.get(keyframe.id) is keyframe

    def segment(self, number: int) -> list[Keyframe]:
        # The copy is made in one step, so diagnostics and drawings can ask without the lock.
        return [keyframe for keyframe in list(self.keyframes.values()) if keyframe.segment == number]

    def segments(self) -> set[int]:
        return {keyframe.segment for keyframe in list(self.keyframes.values())}

    def neighbours(self, keyframe: Keyframe) -> list[Keyframe]:
        return [self.keyframes[other] for other in self.links[keyframe.id]]

    def around(self, ids: Iterable[int], hops: float = np.inf, most: float = np.inf) -> list[int]:
        """These keyframes and those within so many edges of them, the nearest first."""
        reached = dict.fromkeys(ids, 0)
        for name in (queue := list(reached)):
            for other in self.links[name] if reached[name] < hops else ():
                if other not in reached and len(queue) < most:
                    reached[other] = reached[name] + 1
                    queue.append(other)
        return queue

    @property
    def is_level(self) -> bool:
        """Whether it began with gravity or a flat floor to go by. If not, a later level must not turn it."""
        return next((keyframe.level is not None for keyframe in self.keyframes.values()), True)

    def usable(self, level: Level | None) -> Level | None:
        """As much of a frame's level as holds in this map. Only one that began on a flat floor has heights."""
        first = next((keyframe.level for keyframe in self.keyframes.values()), level) if level else None
        if level is None or first is None:
            return None
        return replace(level, height=None) if first.height is None else level

    def edges(self, ids: Iterable[int]) -> list[Edge]:
        """Each edge of these keyframes once, from its newer end."""
        return [edge for source in ids for edge in self.links[source].values() if edge.target < source]

    def add(self, keyframe: Keyframe) -> None:
        """Take a keyframe in, giving it the next id unless it has one."""
        if keyframe.id < 0:
            keyframe.id = self.next_id
        self.next_id = max(self.next_id, keyframe.id + 1)
        self.keyframes[keyframe.id], self.links[keyframe.id] = keyframe, {}
        self.nbytes += keyframe.nbytes
        self.changes += 1

    def refill(self, keyframe: Keyframe, better: Keyframe) -> None:
        """Give a keyframe another's contents, and leave it its place in the map."""
        self.nbytes += better.nbytes - keyframe.nbytes
        for name in ("frame", "descriptor", "points", "colors", "median_range"):
            setattr(keyframe, name, getattr(better, name))
        self.changes += 1

    def evict(self, keyframe: Keyframe) -> int:
        """Move a keyframe's points and images to disk, and return the bytes that this frees. It stays in the map."""
        freed = keyframe.nbytes
        keyframe.move(self._overflow.append)
        return freed

    @cached_property
    def _overflow(self) -> ArrayFile:
        return ArrayFile.temporary(self.folder)

    def link(self, edge: Edge) -> None:
        """Record an edge without moving anything. Of two between the same keyframes, the surer stays."""
        known = self.links[edge.source].get(edge.target)
        if known is None or np.linalg.slogdet(edge.covariance)[1] < np.linalg.slogdet(known.covariance)[1]:
            self.relink(edge)

    def relink(self, edge: Edge) -> None:
        """Record an edge in place of any other between its keyframes, if both are still there."""
        if edge.source in self.links and edge.target in self.links:
            self.links[edge.source][edge.target], self.links[edge.target][edge.source] = edge, edge.reversed()
            self.changes += 1

    def unlink(self, edge: Edge) -> None:
        """Remove an edge, unless it is all that holds its segment together."""
        if (own := self.links[edge.source].pop(edge.target, None)) is None:
            return
        del self.links[edge.target][edge.source]
        if edge.target in self.around([edge.source]):
            self.changes, self.removed_edges = self.changes + 1, self.removed_edges + 1
        else:
            self.relink(own)

    def close_loop(self, edge: Edge) -> bool:
        """Add an edge and correct the map, unless the edge contradicts what the others allow."""
        source, target = self.keyframes[edge.source], self.keyframes[edge.target]
        if source.segment != target.segment:
            self._join(edge if source.segment > target.segment else edge.reversed())
            return True
        return absorb(self, [edge])

    def _join(self, edge: Edge) -> None:
        source, target = self.keyframes[edge.source], self.keyframes[edge.target]
        correction = target.pose @ edge.T_target_source @ invert(source.pose)
        for keyframe in self.segment(source.segment):
            keyframe.segment, keyframe.pose = target.segment, correction @ keyframe.pose
        self.link(edge)

    def separations(self, pose: np.ndarray, keyframes: Sequence[Keyframe]) -> np.ndarray:
        """How far a sensor pose is from each keyframe, where 1 is the motion that calls for a new keyframe."""
        poses = np.array([keyframe.pose for keyframe in keyframes]).reshape(-1, 4, 4)
        ranges = np.array([keyframe.median_range for keyframe in keyframes])
        distances = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) / ranges
        angles = np.degrees(np.arccos(np.clip(((poses[:, :3, :3] * pose[:3, :3]).sum(axis=(1, 2)) - 1) / 2, -1, 1)))
        return np.hypot(distances / self.config.keyframe_distance, angles / self.config.keyframe_angle)

    def nearest(self, pose: np.ndarray, keyframes: Sequence[Keyframe], within: float = np.inf) -> list[Keyframe]:
        """Those of the keyframes that are within a separation of a pose, the nearest first."""
        separations = self.separations(pose, keyframes)
        return [keyframes[index] for index in np.argsort(separations, kind="stable") if separations[index] <= within]

    def most_similar(self, descriptor: np.ndarray) -> list[Keyframe]:
        """All keyframes, those that look most like a descriptor first."""
        if not (keyframes := list(self.keyframes.values())):
            return []
        (similarity,) = similarities(descriptor[None], np.array([keyframe.descriptor for keyframe in keyframes]))
        return [keyframes[index] for index in np.argsort(-similarity, kind="stable")]

    def remove(self, keyframe: Keyframe, heir: Keyframe) -> None:
        """Drop a keyframe, handing its edges and waypoints to a neighbour."""
        edges = self.links.pop(keyframe.id)
        del self.keyframes[keyframe.id]
        self.nbytes -= keyframe.nbytes
        for other in edges:
            del self.links[other][keyframe.id]
        self.changes += 1
        T_heir_keyframe = invert(heir.pose) @ keyframe.pose
        to_heir = Edge(keyframe.id, heir.id, T_heir_keyframe, edges.pop(heir.id).covariance)
        for edge in edges.values():
            self.link(edge.reversed().then(to_heir))
        moved = (
            replace(each, keyframe=heir, T_keyframe_base=T_heir_keyframe @ each.T_keyframe_base)
            if each.keyframe is keyframe
            else each
            for each in self.waypoints
        )
        self.waypoints = deque(moved, self.waypoints.maxlen)

    def anchor(self, keyframe: Keyframe, T_base_sensor: np.ndarray) -> None:
        """Hang the waypoint of a new keyframe's own frame on it, so that it follows that keyframe."""
        for index, waypoint in enumerate(reversed(self.waypoints), 1):
            if waypoint.stamp == keyframe.stamp and waypoint.keyframe.segment == keyframe.segment:
                T_keyframe_base = invert(T_base_sensor)
                self.waypoints[-index] = replace(waypoint, keyframe=keyframe, T_keyframe_base=T_keyframe_base)
                return

    def insert(self, waypoint: Waypoint, before: float) -> None:
        """Put a pose that was found late ahead of the last one with a given stamp."""
        later = [self.waypoints.pop()]
        while later[-1].stamp != before and self.waypoints:
            later.append(self.waypoints.pop())
        self.waypoints.extend([replace(waypoint, session=self.session), *reversed(later)])
        self.changes += 1

    def trajectory(self, most: int | None = None, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Stamps (N,) and corrected poses T_map_base (N, 4, 4) in the map's own segment, thinned to `most`."""
        waypoints = list(self.waypoints)[first:]
        if most:
            waypoints = waypoints[:: -(len(waypoints) // most + 1)][::-1]
        waypoints = [waypoint for waypoint in waypoints if waypoint.keyframe.segment == MAP_SEGMENT]
        poses = np.array([waypoint.keyframe.pose @ waypoint.T_keyframe_base for waypoint in waypoints])
        poses = poses.reshape(-1, 4, 4)
        return np.array([waypoint.stamp for waypoint in waypoints]), flattened(poses) if self.config.planar else poses

    def cloud(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most about `most` points (N, 3) of the map's own segment, and their colours."""
        keyframes = self.segment(MAP_SEGMENT)
        stride = sum(len(keyframe.points) for keyframe in keyframes) // most + 1
        points = [transform_points(keyframe.pose, np.asarray(keyframe.points)[::stride]) for keyframe in keyframes]
        colors = [np.asarray(keyframe.colors)[::stride].copy() for keyframe in keyframes]
        return np.vstack([np.empty((0, 3), np.float32), *points]), np.vstack([np.empty((0, 3), np.uint8), *colors])
