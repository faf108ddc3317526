"""Markers that show the matches and the keyframes."""

import numpy as np
from geometry_msgs.msg import Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from v3reg_ros.evaluation.match_picture import BAD, GOOD, MATCHES_SHOWN
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap
from v3reg_ros.registration import Correspondences
from v3reg_ros.ros.messages.conversions import point_of

_BLUE, _WHITE = (64, 166, 255), (235, 240, 245)


def correspondence_markers(
    header: Header, matches: Correspondences, T_source: np.ndarray, T_target: np.ndarray, reach: float
) -> MarkerArray:
    """Matches that agree with the pose are dots, since both their ends coincide. The others are lines."""
    source, target = transform_points(T_source, matches.source), transform_points(T_target, matches.target)
    outliers = np.stack([source, target], axis=1)[~matches.inliers][: MATCHES_SHOWN // 4]
    return MarkerArray(
        markers=[
            _marker(header, "inliers", Marker.SPHERE_LIST, source[matches.inliers][:MATCHES_SHOWN], reach / 80, GOOD),
            _marker(header, "outliers", Marker.LINE_LIST, outliers, reach / 800, BAD),
        ]
    )


def keyframe_markers(header: Header, keyframes: KeyframeMap) -> MarkerArray:
    shown = keyframes.segment(MAP_SEGMENT)
    positions = {keyframe.id: keyframe.pose[:3, 3] for keyframe in shown}
    edges = np.array([(positions[edge.source], positions[edge.target]) for edge in keyframes.edges(positions)])
    reach = shown[0].median_range if shown else 1.0
    return MarkerArray(
        markers=[
            _marker(header, "keyframes", Marker.SPHERE_LIST, np.array(list(positions.values())), reach / 30, _BLUE),
            _marker(header, "edges", Marker.LINE_LIST, edges, reach / 300, _WHITE),
        ]
    )


def _marker(header: Header, name: str, kind: int, points: np.ndarray, size: float, color: tuple[int, ...]) -> Marker:
    red, green, blue = (channel / 255 for channel in color)
    depth = 0.0 if kind == Marker.LINE_LIST else size
    return Marker(
        header=header,
        ns=name,
        type=kind,
        action=Marker.ADD if len(points) else Marker.DELETE,
        scale=Vector3(x=size, y=depth, z=depth),
        color=ColorRGBA(r=red, g=green, b=blue, a=1.0),
        points=[point_of(point) for point in points.reshape(-1, 3)],
    )
