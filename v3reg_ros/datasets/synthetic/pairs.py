"""Pairs of views with exact truth: one at a time, or many from one set of renders."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from v3reg_ros.datasets.sequence import Sample, Sequence
from v3reg_ros.datasets.synthetic.kinds import stream
from v3reg_ros.datasets.synthetic.overlap import Glimpse
from v3reg_ros.datasets.synthetic.rendering import fit_sensor, record
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.sensors import Camera, Lidar, Sensor
from v3reg_ros.datasets.synthetic.tours import tour_poses
from v3reg_ros.datasets.synthetic.viewpoints import draw_pose
from v3reg_ros.geometry.se3 import invert

Band = tuple[float, float]
_MAX_VIEWS_TRIED = 120
# As a share of the diagonal of the space where a sensor may be.
_MIN_BASELINE = 0.1


@dataclass(frozen=True, eq=False)
class Pair:
    """Two samples of one scene. `overlap` is estimated for depth cameras, and NaN for LiDARs."""

    source: Sample
    target: Sample
    T_target_source: np.ndarray
    overlap: float


@dataclass(frozen=True, eq=False)
class Views:
    """Unordered views of one scene. `samples[i]` renders view i, each time that it is asked for.

    poses: (N, 4, 4) T_world_sensor.
    """

    samples: Sequence
    poses: np.ndarray
    estimate_overlaps: Callable[[], np.ndarray]

    @cached_property
    def overlaps(self) -> np.ndarray:
        """(N, N), symmetric, estimated when first read; NaN for a LiDAR, whose pairs go by distance."""
        return self.estimate_overlaps()

    def pairs(self, overlap: Band | None = None, distance: Band | None = None) -> list[tuple[int, int]]:
        """The index pairs i < j whose overlap and distance apart, in metres, are within the given bands."""
        chosen = np.triu(np.ones((len(self.poses),) * 2, bool), 1)
        if overlap is not None:
            if np.isnan(self.overlaps).any():
                raise ValueError("LiDAR views have no overlap estimate: choose their pairs by distance")
            chosen &= _within(self.overlaps, overlap, "overlap", 1)
        if distance is not None:
            positions = self.poses[:, :3, 3]
            chosen &= _within(np.linalg.norm(positions - positions[:, None], axis=2), distance, "distance", np.inf)
        return [(source, target) for source, target in np.argwhere(chosen).tolist()]

    def T_target_source(self, source: int, target: int) -> np.ndarray:
        return invert(self.poses[target]) @ self.poses[source]

    def pair(self, source: int, target: int) -> Pair:
        overlap = float(self.overlaps[source, target])
        return Pair(self.samples[source], self.samples[target], self.T_target_source(source, target), overlap)


def draw_views(scene: Scene, count: int, seed: int = 0, sensor: Sensor | None = None, person: bool = False) -> Views:
    """Views from all over a scene, or a cluster of them in a furnished one. Nothing is rendered yet."""
    if count < 1:
        raise ValueError(f"{count} views were asked for: give at least 1")
    sensor = fit_sensor(scene, sensor)
    poses = list(itertools.islice(_poses(scene, sensor, seed), count))
    return Views(record(scene, poses, sensor, seed, person), np.array(poses), partial(_overlaps, scene, poses, sensor))


def _overlaps(scene: Scene, poses: list[np.ndarray], sensor: Sensor) -> np.ndarray:
    if not isinstance(sensor, Camera):
        return np.full((len(poses), len(poses)), np.nan)
    overlaps, glimpses = np.eye(len(poses)), [Glimpse.take(scene, T, sensor) for T in poses]
    for i, j in itertools.combinations(range(len(poses)), 2):
        overlaps[i, j] = overlaps[j, i] = glimpses[i].overlap(glimpses[j])
    return overlaps


def draw_pair(
    scene: Scene, seed: int = 0, overlap: Band = (0.02, 0.3), camera: Camera | None = None, person: bool = False
) -> Pair:
    """Two RGB-D views, from places of their own, whose estimated overlap is within a band."""
    fitted = fit_sensor(scene, camera or Camera())
    if not isinstance(fitted, Camera):
        raise ValueError(f"the camera is a {type(camera).__name__}: give a Camera, or use draw_lidar_pair")
    camera = fitted
    baseline = _MIN_BASELINE * np.linalg.norm(scene.roam[1] - scene.roam[0])
    seen: list[Glimpse] = []
    for T in itertools.islice(_poses(scene, camera, seed), _MAX_VIEWS_TRIED):
        new = Glimpse.take(scene, T, camera)
        for old in seen:
            apart = np.linalg.norm((T - old.T_world_camera)[:3, 3]) > baseline
            if apart and _within(shared := new.overlap(old), overlap, "overlap", 1):
                return _pair(scene, [T, old.T_world_camera], shared, camera, seed, person)
        seen.append(new)
    raise ValueError(f"no two of {len(seen)} views of {scene.name} overlap by {overlap}: widen the band")


def draw_lidar_pair(
    scene: Scene, seed: int = 0, distance: Band = (5.0, 30.0), lidar: Lidar | None = None, person: bool = False
) -> Pair:
    """Two scans, each with its camera's image, whose distance apart in metres is within a band."""
    lidar = lidar or Lidar()
    views = draw_views(scene, _MAX_VIEWS_TRIED, seed, lidar, person)
    candidates = views.pairs(distance=distance)
    if not candidates:
        raise ValueError(f"no two of {len(views.poses)} views of {scene.name} are {distance} m apart: widen the band")
    return views.pair(*candidates[0])


def _pair(scene: Scene, poses: list[np.ndarray], overlap: float, camera: Camera, seed: int, person: bool) -> Pair:
    overlaps = np.array([[1, overlap], [overlap, 1]])
    return Views(record(scene, poses, camera, seed, person), np.array(poses), overlaps.copy).pair(0, 1)


def _poses(scene: Scene, sensor: Sensor, seed: int) -> Iterator[np.ndarray]:
    rng = stream(seed, scene.name, "poses")
    if scene.tour and isinstance(sensor, Camera):
        yield from tour_poses(scene, scene.tour, sensor, rng)
    while True:
        yield draw_pose(scene, sensor, rng)


def _within(values: np.ndarray | float, band: Band, name: str, limit: float) -> np.ndarray:
    if np.shape(band) != (2,) or not 0 <= band[0] <= band[1] <= limit:
        raise ValueError(f"the {name} band is {band}: give (low, high), from 0 to {limit}")
    return np.logical_and(band[0] <= values, values <= band[1])
