"""Views of a furnished scene that cluster, so that many pairs of them overlap a little."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from v3reg_ros.datasets.synthetic.scene import Scene, Tour
from v3reg_ros.datasets.synthetic.sensors import Camera
from v3reg_ros.datasets.synthetic.viewpoints import pose

# Where a view is probed, as shares of half its width and height.
_PROBES = np.stack(np.meshgrid(np.linspace(-0.95, 0.95, 8), np.linspace(-0.95, 0.95, 6)), axis=2).reshape(-1, 2)
# After this many failures in a row, any view from a free place will do.
_PATIENCE = 150


def tour_poses(scene: Scene, tour: Tour, camera: Camera, rng: Generator) -> Iterator[np.ndarray]:
    """Each view after the first turns on the spot from an earlier one, or sees a part of it from somewhere else."""
    half = np.array([camera.width, camera.height]) / (2 * camera.intrinsics[0, 0])
    probes, field = np.column_stack([_PROBES * half, np.ones(len(_PROBES))]), 2 * np.arctan(half)
    level_share = rng.choice((1, 0.5), p=(0.7, 0.3)) * (rng.random() < tour.robot)
    mast, tilt = rng.uniform(0.3, 1.5), rng.normal(0, 0.12) * (rng.random() < 0.3)
    tumbling, areas = rng.random() < 0.2, np.prod(np.diff(tour.spaces[..., :2], axis=1)[:, 0], axis=1)
    seen: list[tuple[np.ndarray, float, np.ndarray]] = []
    failures = 0
    while failures < 10 * _PATIENCE:
        if failures % 15 == 0:
            level, move = rng.random() < level_share, rng.random() if seen and failures < _PATIENCE else 1
        failures += 1
        space = tour.spaces[rng.choice(len(areas), p=areas / areas.sum())]
        position = rng.uniform(*space)
        if tour.subject is None:
            position[2] = mast if level else np.clip(rng.normal(1.4, 0.28), *space[:, 2])
        yaw, pitch = rng.uniform(0, 2 * np.pi), rng.normal(-0.25, 0.22 + 0.25 * tumbling)
        if move < 0.85:
            origin, heading, points = seen[rng.integers(len(seen))]
            target = points[rng.integers(len(points))]
        if move < 0.25 and not tour.half_field:
            position = origin + rng.normal(0, 0.12 * tour.distance, 3) * (1, 1, 0.4 * (not level))
            yaw = heading + rng.choice((-1, 1)) * rng.uniform(0.45, 1) * field[0]
        elif move < 0.85 or tour.subject is not None:
            if tour.subject is not None and (move > 0.6 or tour.half_field):
                target = rng.uniform(*tour.subject)
            x, y, z = way = target - position
            if move < 0.85 and not tour.half_field and scene.mesh.tracer.cast(position, way[None])[0][0] < 0.93:
                continue
            aside = rng.uniform(-0.45, 0.45, 2) * field * (1 if tour.subject is None else 0.6)
            yaw, towards = np.arctan2(y, x) + aside[0], np.arctan2(z, np.hypot(x, y))
            pitch = np.clip(pitch, towards - 0.45 * field[1], towards + 0.45 * field[1])
            pitch = pitch if tour.subject is None else towards + aside[1]
        roll = rng.uniform(-1.05, 1.05) if rng.random() < 0.03 + 0.4 * tumbling else rng.normal(0, 0.08)
        if level:
            pitch, roll = tilt + rng.normal(0, 0.008), rng.normal(0, 0.008)
        T = pose(camera, position, yaw, np.clip(pitch, -1.5, 1.5), roll)
        rays = probes @ T[:3, :3].T
        depth, face, _ = scene.mesh.tracer.cast(position, rays)
        measured = camera.in_range(depth) & (face >= 0) & ~scene.solids.ghost[scene.mesh.solid[face]]
        good = measured.mean() > (0.87 if tour.half_field else 0.6) and depth.min() > 0.3 * min(tour.distance, 1)
        good = good and np.median(depth) > tour.distance * rng.uniform(0.7, 1.4)
        if measured.any() and (good or failures > _PATIENCE) and _free(scene, tour, position):
            seen.append((position, yaw, position + rays[measured] * depth[measured, None]))
            failures = 0
            yield T
    raise ValueError(f"{scene.name} has no free place from which the camera measures anything: widen its range")


def _free(scene: Scene, tour: Tour, position: np.ndarray) -> bool:
    inside = ((tour.spaces[:, 0] - 0.1 < position) & (position < tour.spaces[:, 1] + 0.1)).all(axis=1).any()
    return bool(tour.half_field or (inside and scene.solids.clearance(position) > 0.1))
