"""The keyframes, the edges between them, and the trajectory that hangs on them."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from v3reg_ros.geometry.se3 import invert, transform_points
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.pose_graph import Edge, absorb
from v3reg_ros.mapping.settings import MappingConfig

MAP_SEGMENT = 0


@dataclass(eq=False, slots=True)
class Waypoint:
    """A pose of the robot's base, kept relative to a keyframe so that it follows the map's corrections."""

    stamp: float
    keyframe: Keyframe
    T_keyframe_base: np.ndarray


class KeyframeMap:
    """Keyframes in segments. Each segment is one connected graph."""

    def __init__(self, config: MappingConfig) -> None:
        self.config = config
        self.identity = uuid.uuid4().hex
        self.keyframes: dict[int, Keyframe] = {}
        # Every edge stands twice, under each of its ends as the source.
        self.links: dict[int, dict[int, Edge]] = {}
        self.waypoints: deque[Waypoint] = deque(maxlen=config.trajectory_length)
        self.nbytes = 0
        self._next_id = 0

    def __len__(self) -> int:
        return len(self.keyframes)

    def __contains__(self, keyframe: Keyframe) -> bool:
        return self.keyframes.get(keyframe.id) is keyframe

    def segment(self, number: int) -> list[Keyframe]:
        return [keyframe for keyframe in self.keyframes.values() if keyframe.segment == number]

    def segments(self) -> set[int]:
        # The copy is made in one step, so diagnostics can ask without the lock.
        return {keyframe.segment for keyframe in list(self.keyframes.values())}

    def neighbours(self, keyframe: Keyframe) -> list[Keyframe]:
        return [self.keyframes[other] for other in self.links[keyframe.id]]

    def edges(self, ids: Iterable[int]) -> list[Edge]:
        """Each edge of these keyframes once, from its newer end."""
        return [edge for source in ids for edge in self.links[source].values() if edge.target < source]

    def add(self, keyframe: Keyframe) -> None:
        """Take a keyframe in, giving it the next id unless it has one."""
        if keyframe.id < 0:
            keyframe.id = self._next_id
        self._next_id = max(self._next_id, keyframe.id + 1)
        self.keyframes[keyframe.id], self.links[keyframe.id] = keyframe, {}
        self.nbytes += keyframe.nbytes

    def link(self, edge: Edge) -> None:
        """Record an edge without moving anything. Of two between the same keyframes, the surer stays."""
        known = self.links[edge.source].get(edge.target)
        if known is None or np.linalg.slogdet(edge.covariance)[1] < np.linalg.slogdet(known.covariance)[1]:
            self.links[edge.source][edge.target], self.links[edge.target][edge.source] = edge, edge.reversed()

    def close_loop(self, edge: Edge) -> bool:
        """Add an edge and correct the map, unless the edge contradicts what the others allow."""
        source, target = self.keyframes[edge.source], self.keyframes[edge.target]
        if source.segment != target.segment:
            self._join(edge if source.segment > target.segment else edge.reversed())
            return True
        solved = absorb({keyframe.id: keyframe.pose for keyframe in self.segment(source.segment)}, self.links, edge)
        if solved is None:
            return False
        for name, pose in solved.items():
            self.keyframes[name].pose = pose
        self.link(edge)
        return True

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

    def most_alike(self, descriptor: np.ndarray) -> list[Keyframe]:
        """All keyframes, those that look most like a descriptor first."""
        keyframes = list(self.keyframes.values())
        likeness = np.array([keyframe.descriptor for keyframe in keyframes]).reshape(-1, len(descriptor)) @ descriptor
        return [keyframes[index] for index in np.argsort(-likeness, kind="stable")]

    def most_redundant(self, spared: Collection[Keyframe]) -> tuple[Keyframe, Keyframe | None] | None:
        """The keyframe that the map would miss least, and the neighbour that would stand in for it."""
        best, least = None, np.inf
        origin = min(self.keyframes)
        for keyframe in self.keyframes.values():
            if keyframe in spared or keyframe.id == origin:
                continue
            neighbours = self.neighbours(keyframe)
            if not neighbours:
                return keyframe, None
            separations = self.separations(keyframe.pose, neighbours)
            if separations.min() <= least:
                best, least = (keyframe, neighbours[int(separations.argmin())]), separations.min()
        return best

    def remove(self, keyframe: Keyframe, heir: Keyframe | None) -> None:
        """Drop a keyframe, handing its edges and waypoints to a neighbour. Only a lone keyframe has none."""
        edges = self.links.pop(keyframe.id)
        del self.keyframes[keyframe.id]
        self.nbytes -= keyframe.nbytes
        for other in edges:
            del self.links[other][keyframe.id]
        if heir is None:
            kept = (waypoint for waypoint in self.waypoints if waypoint.keyframe is not keyframe)
            self.waypoints = deque(kept, maxlen=self.waypoints.maxlen)
            return
        T_heir_keyframe = invert(heir.pose) @ keyframe.pose
        to_heir = Edge(keyframe.id, heir.id, T_heir_keyframe, edges.pop(heir.id).covariance)
        for edge in edges.values():
            self.link(edge.reversed().then(to_heir))
        for waypoint in self.waypoints:
            if waypoint.keyframe is keyframe:
                waypoint.keyframe, waypoint.T_keyframe_base = heir, T_heir_keyframe @ waypoint.T_keyframe_base

    def trajectory(self, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Stamps (N,) and corrected poses T_map_base (N, 4, 4) in the map's own segment, thinned to `most`."""
        waypoints = list(self.waypoints)
        if most:
            waypoints = waypoints[:: -(len(waypoints) // most + 1)][::-1]
        waypoints = [waypoint for waypoint in waypoints if waypoint.keyframe.segment == MAP_SEGMENT]
        poses = np.array([waypoint.keyframe.pose @ waypoint.T_keyframe_base for waypoint in waypoints])
        return np.array([waypoint.stamp for waypoint in waypoints]), poses.reshape(-1, 4, 4)

    def cloud(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most about `most` points (N, 3) of the map's own segment, and their colours."""
        keyframes = self.segment(MAP_SEGMENT)
        stride = sum(len(keyframe.points) for keyframe in keyframes) // most + 1
        points = [transform_points(keyframe.pose, keyframe.points[::stride]) for keyframe in keyframes]
        colors = [keyframe.colors[::stride] for keyframe in keyframes]
        return np.vstack([np.empty((0, 3), np.float32), *points]), np.vstack([np.empty((0, 3), np.uint8), *colors])
