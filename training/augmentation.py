"""Changes to frames that leave every point on its pixel and every pose true."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from v3reg_ros.frame import Frame, View
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.training.config import AugmentationConfig


@dataclass(frozen=True)
class Posed:
    frame: Frame
    T_world_sensor: np.ndarray


def augment(clip: list[Posed], config: AugmentationConfig, voxel: float, rng: Generator) -> list[Posed]:
    """Scale, mirroring and cropping are drawn once for the clip. Noise and colour are drawn for each view."""
    scale = 1 + rng.uniform(-config.scale, config.scale)
    mirror, crop, cameraless = rng.random(3) < (config.mirror, config.crop, config.cameraless)
    noise = rng.uniform(0, config.jitter) * voxel
    changed = []
    for posed in clip:
        posed = reshape(posed, scale, mirror)
        frame = _cropped(posed.frame) if crop else posed.frame
        frame = _zoomed(frame, rng) if config.zoom and rng.random() < config.zoom else frame
        views = () if cameraless and not crop else frame.views
        views = tuple(replace(view, image=recolor(view.image, config.color, rng)) for view in views)
        points = frame.points + noise * rng.standard_normal(frame.points.shape, np.float32)
        changed.append(Posed(replace(frame, points=points, views=views), posed.T_world_sensor))
    return changed


def reshape(posed: Posed, scale: float, mirror: bool) -> Posed:
    """The same view of a world that is scaled and, if asked, mirrored."""
    stretch = np.array([-scale if mirror else scale, scale, scale, 1])

    def moved(T: np.ndarray) -> np.ndarray:
        return stretch[:, None] * T / stretch

    def seen(view: View) -> View:
        K = view.intrinsics.copy()
        if mirror:
            K[0, 1:] = -K[0, 1], view.image.shape[1] - 1 - K[0, 2]
        return View(view.image[:, ::-1].copy() if mirror else view.image, K, moved(view.T_camera_sensor))

    frame = posed.frame
    origin = None if frame.origin is None else frame.origin * stretch[:3]
    points = frame.points * stretch[:3].astype(frame.points.dtype)
    return Posed(Frame(points, tuple(map(seen, frame.views)), origin, frame.semantics), moved(posed.T_world_sensor))


def recolor(image: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """An RGB image (H, W, 3) uint8 as another camera, or other light, might show it."""
    gamma, gain, saturation = np.exp(amount * rng.normal(0, (0.12, 0.12, 0.15)))
    balance = np.exp(amount * rng.normal(0, 0.03, 3))
    mixing = (saturation * np.eye(3) + (1 - saturation) / 3) * (gain * balance)
    tones = (255 * np.linspace(0, 1, 256) ** gamma).astype(np.float32)
    return (tones[image] @ mixing.astype(np.float32) + 0.5).clip(0, 255).astype(np.uint8)


def random_rotation(degrees: float, rng: Generator) -> np.ndarray:
    """(4, 4) a turn about a random axis."""
    axis = rng.standard_normal(3)
    T = np.eye(4)
    T[:3, :3] = Rotation.from_rotvec(axis / np.linalg.norm(axis) * np.radians(rng.uniform(0, degrees))).as_matrix()
    return T


def _zoomed(frame: Frame, rng: Generator) -> Frame:
    if not frame.views:
        return frame
    view, shape = frame.views[0], np.array(frame.views[0].image.shape[:2])
    height, width = size = np.maximum(shape * rng.uniform(0.55, 0.9), 16).astype(int)
    top, left = rng.integers(shape - size + 1)
    K = view.intrinsics - [[0, 0, left], [0, 0, top], [0, 0, 0]]
    part = View(view.image[top : top + height, left : left + width], K, view.T_camera_sensor)
    return _cropped(replace(frame, views=(part, *frame.views[1:])))


def _cropped(frame: Frame) -> Frame:
    if not frame.views:
        return frame
    view = frame.views[0]
    _, inside = project(transform_points(view.T_camera_sensor, frame.points), view.intrinsics, view.image.shape)
    return replace(
        frame, points=frame.points[inside], semantics=None if frame.semantics is None else frame.semantics[inside]
    )
