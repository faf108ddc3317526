"""Two images with their matches joined."""

import cv2
import numpy as np

from v3reg_ros.frame import View
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import transform_points

GOOD, BAD = (60, 220, 120), (240, 90, 70)
MATCHES_SHOWN = 200


def draw_matches(views: tuple[View, View], source: np.ndarray, target: np.ndarray, good: np.ndarray) -> np.ndarray:
    """The source's image beside the target's, or above it when they are wide.

    source, target: (M, 3) matched points, best first. good: (M,) which to draw in green.
    """
    height, width = np.max([each.image.shape[:2] for each in views], axis=0)
    shift = np.array([0, height] if width > 2 * height else [width, 0])
    picture = np.zeros((height + shift[1], width + shift[0], 3), np.uint8)
    ends, seen = [], np.ones(len(good), bool)
    for each, points, (left, top) in zip(views, (source, target), (0 * shift, shift), strict=True):
        picture[top : top + each.image.shape[0], left : left + each.image.shape[1]] = each.image
        pixels, inside = project(transform_points(each.T_camera_sensor, points), each.intrinsics, each.image.shape)
        ends.append(pixels + (left, top))
        seen &= inside
    lines, good = np.stack(ends, axis=1)[seen][:MATCHES_SHOWN].round().astype(np.int32), good[seen][:MATCHES_SHOWN]
    for chosen, color in ((~good, BAD), (good, GOOD)):
        cv2.polylines(picture, list(lines[chosen]), False, color, 1, cv2.LINE_AA)
    return picture
