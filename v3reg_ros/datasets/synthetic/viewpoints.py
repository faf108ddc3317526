"""Poses as a person or a vehicle would hold a sensor."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.sensors import Camera, Sensor
from v3reg_ros.datasets.synthetic.solids import Vector

_R_BODY_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def pose(sensor: Sensor, position: Vector, yaw: float, pitch: float = 0.0, roll: float = 0.0) -> np.ndarray:
    """T_world_sensor. Angles are radians: yaw from x towards y, pitch upwards."""
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_euler("ZYX", [yaw, -pitch, roll]).as_matrix(), position
    if isinstance(sensor, Camera):
        T[:3, :3] = T[:3, :3] @ _R_BODY_OPTICAL
    return T


def draw_pose(scene: Scene, sensor: Sensor, rng: Generator) -> np.ndarray:
    """A pose in free space. Outdoors it faces along the road; indoors a camera faces the scene's subject."""
    near = 0.2 * float(np.linalg.norm(scene.roam.mean(axis=0) - scene.subject[0]))
    for _ in range(1000):
        position = rng.uniform(*scene.roam)
        if scene.solids.clearance(position) < min(near, 0.4):
            continue
        if scene.outdoor:
            return pose(sensor, position, np.pi * (rng.random() < 0.15) + rng.normal(0, 0.1), *rng.normal(0, 0.012, 2))
        if not isinstance(sensor, Camera):
            return pose(sensor, position, rng.uniform(0, 2 * np.pi), *rng.normal(0, 0.02, 2))
        x, y, z = rng.uniform(*scene.subject) - position
        if np.hypot(x, y) > min(1.5 * near, 1.3):
            return pose(sensor, position, np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)), rng.normal(0, 0.07))
    raise ValueError(f"{scene.name} has no free place for a sensor: give a scene with room to move")
