"""A generated town with a ring road, scanned from a moving car."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from v3reg_ros.datasets.synthetic import Lidar, pose
from v3reg_ros.datasets.synthetic.mesh import Hits, Mesh
from v3reg_ros.datasets.synthetic.solids import PLAIN, Builder, Material

STRETCH, SCAN_TIME = 10.0, 0.1
# A sweep's poses are interpolated between so many true ones.
_KNOTS = 5


class Town:
    """The road bends both ways and climbs by up to 5%. It has houses, trees, parked cars, and cars that drive on it."""

    def __init__(self, lap: float, lidar: Lidar, seed: int = 0) -> None:
        self.lap, self.lidar = lap, lidar
        angle = np.linspace(0, 2 * np.pi, 20_001)
        radius = 1 + 0.16 * np.sin(3 * angle) + 0.05 * np.sin(5 * angle + 1)
        plan = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        way = np.cumsum([0, *np.linalg.norm(np.diff(plan, axis=0), axis=1)])
        self._way = way * lap / way[-1]
        height = 0.05 * lap / (4 * np.pi) * np.sin(4 * np.pi * way / way[-1])
        self._centre = np.vstack([plan.T * lap / way[-1], height])
        b = Builder(np.random.default_rng(seed))
        for distance in np.arange(0, lap, STRETCH):
            _stretch(self._on_road(b, distance))
        self._mesh = Mesh(b.solids())
        self._traffic = b.rng.uniform((0, 6), (lap, 13), (int(lap / 40), 2))
        azimuth, elevation = np.meshgrid(np.arange(lidar.steps) * 2 * np.pi / lidar.steps, lidar.elevations)
        flat = np.cos(elevation)
        self._rays = np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)]).astype(np.float32)

    def pose_at(self, seconds: float) -> np.ndarray:
        """The car speeds up from rest, and then varies between 7 and 13 m/s."""
        seconds = max(seconds, 0)
        distance = 10 * (seconds - 3 * (1 - np.exp(-seconds / 3))) + 24 * (1 - np.cos(seconds / 8))
        position, yaw, pitch = self._road(distance)
        rock = 0.006 * np.sin(seconds * np.array([2.9, 2.1]))
        return pose(self.lidar, position + (0, 0, 1.8), yaw, pitch + rock[0], rock[1])

    def scan(self, seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """The points (N, 3) of a sweep that ends at this time, and each one's seconds (N,) after it, from -0.1 to 0.

        Each column of rays is cast from where the LiDAR is at its own time.
        """
        knots, columns = np.linspace(-SCAN_TIME, 0, _KNOTS), np.arange(self.lidar.steps) / self.lidar.steps
        poses = np.array([self.pose_at(seconds + knot)[:3].ravel() for knot in knots])
        T = np.array([np.interp((columns - 1) * SCAN_TIME, knots, each) for each in poses.T]).reshape(3, 4, 1, -1)
        origins, rays = np.moveaxis(T[:, 3], 0, -1), np.moveaxis((T[:, :3] * self._rays).sum(axis=1), 0, -1)
        distance, face, _ = self._mesh.tracer.cast(origins, rays)
        solid = self._mesh.solid[face]
        if cars := self._cars(seconds):
            to_car = cars.tracer.cast(origins, rays)[0]
            distance, solid = np.minimum(distance, to_car), np.where(to_car < distance, 0, solid)
        unused = np.zeros(0)
        hits = Hits(self._rays, np.where(distance < np.inf, distance, 0), solid, unused, unused, unused, unused)
        points = self.lidar.measure(hits, self._mesh.solids.porosity, np.random.default_rng(round(seconds * 1e3)))
        steps = np.rint(np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) * len(columns)).astype(int)
        return points.astype(np.float32), (columns[steps] - 1) * SCAN_TIME

    def _cars(self, seconds: float) -> Mesh | None:
        """Those in range that drive, every second one the other way."""
        b, here, count = Builder(np.random.default_rng(0)), self.pose_at(seconds)[:3, 3], 0
        for index, (start, speed) in enumerate(self._traffic):
            way = 1 if index % 2 else -1
            distance = start + way * speed * seconds
            if np.linalg.norm(self._road(distance)[0] - here) < self.lidar.max_range:
                _car(self._on_road(b, distance).at(0, -3.0 * way))
                count += 1
        return Mesh(b.solids()) if count else None

    def _road(self, distance: float) -> tuple[np.ndarray, float, float]:
        along = (distance + np.array([-1, 0, 1])) % self.lap
        behind, here, ahead = np.column_stack([np.interp(along, self._way, axis) for axis in self._centre])
        x, y, z = ahead - behind
        return here, np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))

    def _on_road(self, b: Builder, distance: float) -> Builder:
        """x runs along the road's surface."""
        position, yaw, pitch = self._road(distance)
        return b.at(*position, yaw - np.pi / 2, pitch).at(0, 0, 0, np.pi / 2)


def _stretch(b: Builder) -> None:
    rng, plain = b.rng, Material(PLAIN, (0.6,) * 3, 1)
    b.box((0, 0, -1), (1.5 * STRETCH, 50, 1), plain)
    for side in (b, b.at(0, 0, 0, np.pi)):
        if rng.random() < 0.65:
            plot = side.at(0, rng.uniform(14, 19), 0, rng.normal(0, 0.1))
            plot.box((0, 0, -1), rng.uniform((6, 6, 4), (10, 10, 12)), plain)
        for x, y, radius in rng.uniform((-5, 8, 1.2), (5, 12, 2.6), (rng.poisson(0.9), 3)):
            side.cylinder((x, y, -0.5), 0.35, 4, plain)
            side.sphere((x, y, 2.8), (2 * radius,) * 3, replace(plain, porosity=0.2))
        if rng.random() < 0.3:
            side.cylinder((rng.uniform(-5, 5), 7.2, -0.5), 0.17, 7, plain)
        if rng.random() < 0.3:
            _car(side.at(rng.uniform(-2, 2), 5.6))


def _car(b: Builder) -> None:
    paint = Material(PLAIN, (0.6,) * 3, 1)
    b.box((0, 0, 0.2), (4.3, 1.75, 0.7), paint)
    b.box((-0.3, 0, 0.9), (2.1, 1.6, 0.55), paint)
