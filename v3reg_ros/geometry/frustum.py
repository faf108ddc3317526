"""The depth camera that a cloud came from, found from the cloud alone.

The image's four borders cut the scene along planes through the camera. Those are faces of the cloud's convex hull.
"""

import itertools
import math

import cv2
import numpy as np
from scipy.spatial import ConvexHull, QhullError

from v3reg_ros.geometry.vectors import add, at, cross, dot, put, sub, unit
from v3reg_ros.geometry.working_frame import at_most
from v3reg_ros.runtime.kernels import Doubles2, Floats2, kernel

_FACES = 14
_ONE_FACE = math.cos(math.radians(4))
_CELLS = 28
# Of the angle from the image's middle to its corner.
_NARROWEST, _WIDEST = math.cos(math.radians(27)), math.cos(math.radians(70))
_HIDDEN = 0.25  # of the depth


def find_camera(cloud: np.ndarray, also: np.ndarray) -> tuple[np.ndarray, float]:
    """Where a cloud (N, 3) best fills a rectangular image with nothing hidden, and how well, up to 1.

    also: (3,) one more place to try.
    """
    places = np.vstack([also, _apexes(at_most(20_000, cloud))])
    places = places[np.argsort(-_filling(places, at_most(1200, cloud), _CELLS // 2, 4), kind="stable")[:8]]
    scores = _filling(places, at_most(8000, cloud), _CELLS, 18)
    return places[scores.argmax()], float(scores.max())


def image_axes(rays: np.ndarray) -> np.ndarray | None:
    """A rotation (3, 3) into the axes of the smallest image that holds some rays (N, 3), with x along its long side.

    None if no pinhole camera sees them all.
    """
    rays = rays / np.maximum(np.linalg.norm(rays, axis=1, keepdims=True), 1e-9)
    z = np.array(unit(rays.mean(0, dtype=np.float64)))
    if (rays @ z).min() < _WIDEST / 2:
        return None
    x = np.array(unit(np.cross(z, np.eye(3)[np.abs(z).argmin()])))
    for _ in range(2):
        R = np.stack([x, np.cross(z, x), z])
        turned = rays @ R.T
        box = cv2.boxPoints(cv2.minAreaRect((turned[:, :2] / turned[:, 2:].clip(0.1)).astype(np.float32)))
        corners = np.array([unit((*corner, 1.0)) for corner in box]) @ R
        z, side = np.array(unit(corners.sum(0))), max(box[1] - box[0], box[2] - box[1], key=np.linalg.norm) @ R[:2]
        x = np.array(unit(side - z * (side @ z)))
    return np.stack([x, np.cross(z, x), z])


def _apexes(cloud: np.ndarray) -> np.ndarray:
    """(P, 3) where any three of the hull's largest faces meet."""
    try:
        hull = ConvexHull(cloud)
    except (QhullError, ValueError):  # A flat cloud, or an empty one.
        return np.zeros((0, 3))
    a, b, c = hull.points[hull.simplices].swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
    order = np.argsort(-areas)[:300]
    planes, areas = hull.equations[order], areas[order]
    alike = planes[:, :3] @ planes[:, :3].T > _ONE_FACE
    faces: list[np.ndarray] = []
    while len(faces) < _FACES and areas.any():
        members = alike[(alike @ areas).argmax()]
        faces.append(planes[(areas * members).argmax()])
        areas = areas * ~members
    triples = np.array(list(itertools.combinations(faces, 3))).reshape(-1, 3, 4)
    triples = triples[np.abs(np.linalg.det(triples[..., :3])) > 0.05]
    return np.linalg.solve(triples[..., :3], -triples[..., 3:])[..., 0]


@kernel
def _filling(places: Doubles2, points: Floats2, cells: int, rolls: int) -> np.ndarray:
    """(P,) from each place (P, 3), the share of an image's cells that hold points, less the share of those hidden."""
    scores, rays, nearest = np.full(len(places), -1.0), np.empty((len(points), 3)), np.empty((cells + 1, cells + 1))
    for p in range(len(places)):
        z = (0.0, 0.0, 0.0)
        for i in range(len(points)):
            z = add(z, unit(sub(at(points, i), at(places, p))))
        z = unit(z)
        x = unit(cross(z, (0.6, 0.48, 0.64)))
        y, widest = cross(z, x), 1.0
        for i in range(len(points)):
            ray = sub(at(points, i), at(places, p))
            depth = max(dot(ray, z), 1e-6)
            put(rays[i], (dot(ray, x) / depth, dot(ray, y) / depth, depth))
            widest = min(widest, dot(unit(ray), z))
        for roll in range(rolls if _WIDEST < widest < _NARROWEST else 0):
            c, s = math.cos(roll / rolls * math.pi / 2), math.sin(roll / rolls * math.pi / 2)
            left, right, low, high = np.inf, -np.inf, np.inf, -np.inf
            for i in range(len(points)):
                u, v = c * rays[i, 0] + s * rays[i, 1], c * rays[i, 1] - s * rays[i, 0]
                left, right, low, high = min(left, u), max(right, u), min(low, v), max(high, v)
            nearest[:], score = np.inf, 0.0
            for counting in (False, True):
                for i in range(len(points)):
                    u, v = c * rays[i, 0] + s * rays[i, 1], c * rays[i, 1] - s * rays[i, 0]
                    cell = int((u - left) / (right - left + 1e-6) * cells), int((v - low) / (high - low + 1e-6) * cells)
                    score += (nearest[cell] == np.inf) / cells**2
                    score -= (counting and rays[i, 2] * (1 - _HIDDEN) > nearest[cell]) / len(points)
                    nearest[cell] = min(nearest[cell], rays[i, 2])
            scores[p] = max(scores[p], score)
    return scores
