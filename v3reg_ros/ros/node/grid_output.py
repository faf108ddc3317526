"""The occupancy grid on `map`, latched as Nav2's static layer wants it. It is built only while someone listens."""

from __future__ import annotations

import array
import time

import numpy as np
from nav_msgs.msg import MapMetaData, OccupancyGrid
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header

from v3reg_ros.geometry.se3 import compose
from v3reg_ros.mapping.grid import GridBuilder
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT
from v3reg_ros.mapping.levelling import MOST_TILT, tilt_of
from v3reg_ros.mapping.sessions import paths_of
from v3reg_ros.mapping.tracker import Tracker
from v3reg_ros.ros.messages.conversions import pose_of
from v3reg_ros.ros.settings import NodeConfig

TOPIC = "map"
# Keyframes in one turn, so that a large map neither holds a core nor delays the node's end.
_AT_ONCE = 50
# Once there is a grid, each turn is followed by so many times its CPU time of rest.
_REST = 9
# Poses of the path, which are gathered in Python.
_MOST_POSES = 10_000


class GridOutput:
    def __init__(self, node: Node, config: NodeConfig) -> None:
        self._node, self._config = node, config
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._publisher = node.create_publisher(OccupancyGrid, TOPIC, latched) if config.grid.publish else None
        self._builder, self._identity = GridBuilder(config.grid), ""
        self._published: tuple | None = None
        self._due = 0.0
        self._is_served = self._is_tilted = False

    @property
    def warning(self) -> str | None:
        if self._is_served:
            return f"another node publishes {TOPIC}, so this one does not: stop it, or set grid.publish to false"
        return "the map's floor tilts, which smears its grid: run v3reg merge --level" if self._is_tilted else None

    def close(self) -> None:
        if self._publisher:
            self._node.destroy_publisher(self._publisher)

    def show(self, tracker: Tracker) -> None:
        """Take a turn at catching up with the map, if one is due."""
        if not (publisher := self._publisher):
            return
        # A map server's grid was chosen by someone, and two would take turns in the costmap.
        self._is_served = self._node.count_publishers(publisher.topic_name) > 1
        version = tracker.map.identity, tracker.map.changes, tracker.map.loaded
        wanted = publisher.get_subscription_count() and not self._is_served
        if not wanted or version == self._published or time.monotonic() < self._due:
            return
        started = time.thread_time()
        if message := self._advance(tracker):
            publisher.publish(message)
            self._published = version
        rest = _REST * (time.thread_time() - started) if self._published else 0.0
        self._due = time.monotonic() + max(rest, self._config.grid.period if message else 0.0)

    def _advance(self, tracker: Tracker) -> OccupancyGrid | None:
        """The grid, if this turn has brought it up to date."""
        with tracker.lock:
            keyframes = tracker.map
            own, waypoints = keyframes.segment(MAP_SEGMENT), list(keyframes.waypoints)
        if not own:
            return None
        if keyframes.identity != self._identity:
            self._builder, self._identity = GridBuilder(self._config.grid), keyframes.identity
            self._published = None
            self._is_tilted = keyframes.loaded is not None and tilt_of(own) > MOST_TILT
        if not self._builder.update(own, _AT_ONCE):
            return None
        waypoints = waypoints[:: -(len(waypoints) // _MOST_POSES + 1)][::-1]
        grid, now = self._builder.grid(paths_of(waypoints)), self._node.get_clock().now().to_msg()
        rows, columns = grid.cells.shape
        origin = pose_of(compose(np.eye(3), grid.origin))
        info = MapMetaData(map_load_time=now, resolution=grid.resolution, width=columns, height=rows, origin=origin)
        message = OccupancyGrid(header=Header(stamp=now, frame_id=self._config.map_frame), info=info)
        message.data = array.array("b", grid.cells.tobytes())
        return message
