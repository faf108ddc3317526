"""Markers and pictures that show the matches and the keyframes."""

import cv2
import numpy as np
from geometry_msgs.msg import Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from v3reg_ros.frame import View
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.transforms import transform_points
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap
from v3reg_ros.mapping.query import Fix
from v3reg_ros.registration import Correspondences
from v3reg_ros.ros.conversions import point_of

_GREEN, _RED, _BLUE, _WHITE = (60, 220, 120), (240, 90, 70), (64, 166, 255), (235, 240, 245)
_MATCHES_SHOWN = 200


def correspondence_markers(
    header: Header, matches: Correspondences, T_source: np.ndarray, T_target: np.ndarray, reach: float
) -> MarkerArray:
    """Matches that agree with the pose are dots, since both their ends coincide. The others are lines."""
    source, target = transform_points(T_source, matches.source), transform_points(T_target, matches.target)
    outliers = np.stack([source, target], axis=1)[~matches.inliers][: _MATCHES_SHOWN // 4]
    return MarkerArray(
        markers=[
            _marker(
                header, "inliers", Marker.SPHERE_LIST, source[matches.inliers][:_MATCHES_SHOWN], reach / 80, _GREEN
            ),
            _marker(header, "outliers", Marker.LINE_LIST, outliers, reach / 800, _RED),
        ]
    )


def keyframe_markers(header: Header, keyframes: KeyframeMap) -> MarkerArray:
    shown = keyframes.segment(MAP_SEGMENT)
    positions = {keyframe.id: keyframe.pose[:3, 3] for keyframe in shown}
    edges = np.array([(positions[edge.source], positions[edge.target]) for edge in keyframes.edges(positions)])
    reach = shown[0].reach if shown else 1.0
    return MarkerArray(
        markers=[
            _marker(header, "keyframes", Marker.SPHERE_LIST, np.array(list(positions.values())), reach / 30, _BLUE),
            _marker(header, "edges", Marker.LINE_LIST, edges, reach / 300, _WHITE),
        ]
    )


def match_picture(view: View, fix: Fix) -> np.ndarray:
    """The frame's image beside its keyframe's, or above it when they are wide, with the best matches joined."""
    views, matches = (view, fix.keyframe.frame.unpack().views[0]), fix.registration.correspondences
    height, width = np.max([each.image.shape[:2] for each in views], axis=0)
    shift = np.array([0, height] if width > 2 * height else [width, 0])
    picture = np.zeros((height + shift[1], width + shift[0], 3), np.uint8)
    ends, seen = [], np.ones(len(matches), bool)
    for each, points, (left, top) in zip(views, (matches.source, matches.target), (0 * shift, shift), strict=True):
        picture[top : top + each.image.shape[0], left : left + each.image.shape[1]] = each.image
        pixels, inside = project(transform_points(each.T_camera_sensor, points), each.intrinsics, each.image.shape)
        ends.append(pixels + (left, top))
        seen &= inside
    lines = np.stack(ends, axis=1)[seen][:_MATCHES_SHOWN].round().astype(np.int32)
    inliers = matches.inliers[seen][:_MATCHES_SHOWN]
    for chosen, color in ((~inliers, _RED), (inliers, _GREEN)):
        cv2.polylines(picture, list(lines[chosen]), False, color, 1, cv2.LINE_AA)
    return picture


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
