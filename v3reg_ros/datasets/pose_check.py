"""Whether given poses fit their frames' own geometry, and if not, which usual mistake explains it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.clouds import thin
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert, rotation_angle, transform_points

_PAIRS, _PROBES = 12, 500
# As shares of the median range: how far a pair should have moved, how far is no overlap, and how near is on a surface.
_MOTION, _APART, _TOLERANCE = 0.3, 5.0, 0.05
# Shares of free-space violations. True poses give under 3%, people who walk by add more, and wrong axes give 20 to 80%.
_CLEAN, _WRONG = 0.05, 0.2
# With this share of points on the other frame's surface, and clean, no other reading of the poses is tried.
_AMPLE = 0.6

logger = logging.getLogger(__name__)


class _Fit(NamedTuple):
    """on: the share of points on the other frame's surface. violations: the share in its free space."""

    on: float
    violations: float

    def beats(self, other: _Fit) -> bool:
        cleaner = other.violations > max(_CLEAN, 3 * self.violations) and self.on > other.on
        return cleaner or self.violations < max(_CLEAN, other.violations / 2) and self.on > 1.2 * other.on + 0.05


@dataclass(frozen=True)
class _Scan:
    """A frame's points as seen from its sensor. spacing: the usual angle between neighbouring rays."""

    probes: np.ndarray
    surface: KDTree
    rays: KDTree
    ranges: np.ndarray
    spacing: float
    tolerance: float

    @classmethod
    def of(cls, points: np.ndarray) -> _Scan:
        ranges = np.linalg.norm(points, axis=1)
        tolerance, rays = _TOLERANCE * float(np.median(ranges)), KDTree(points / ranges[:, None])
        voxels = thin(points[ranges < 4 * np.median(ranges)], tolerance)
        probes = np.random.default_rng(0).permutation(voxels)[:_PROBES]
        spacing = float(np.median(rays.query(rays.data[:: len(points) // _PROBES + 1], k=9)[0][:, -1]))
        return cls(probes, KDTree(points), rays, ranges, spacing, tolerance)

    def count(self, points: np.ndarray) -> np.ndarray:
        """How many of the points (N, 3) lie on the surface, and how many in space that the sensor saw through."""
        ranges = np.linalg.norm(points, axis=1).clip(1e-9)
        on = self.surface.query(points, distance_upper_bound=self.tolerance)[0] < self.tolerance
        angles, beside = self.rays.query(points / ranges[:, None], k=4, distance_upper_bound=self.spacing)
        seen = self.ranges.take(beside, mode="clip").min(axis=1)
        return np.array([on.sum(), (~on & np.isfinite(angles[:, -1]) & (1.1 * ranges + self.tolerance < seen)).sum()])


_Pair = tuple[int, int, _Scan, _Scan]


def check_poses(name: str, poses: np.ndarray, load: Callable[[int], Frame], mend: str) -> None:
    """Refuse poses T_world_sensor (N, 4, 4) that contradict the frames that `load` gives by index.

    mend: what to do about poses of another frame than the sensor's.
    """
    pairs = list(_pairs(poses, load))
    if not pairs or (given := _fit(poses, pairs)).on > _AMPLE and given.violations < _CLEAN:
        return
    readings = dict(_other_readings(poses, pairs, mend))
    # In a bare corridor any shrunken motion fits well, so units are doubted only where the poses do not fit at all.
    if given.violations > _CLEAN or any(_motion(poses[i], poses[j], scan) > _APART for i, j, scan, _ in pairs):
        for unit, metres in (("millimetres", 1e-3), ("centimetres", 1e-2)):
            readings[f"in {unit}: give metres"] = scaled = poses.copy()
            scaled[:, :3, 3] *= metres
    better = {cause: fit for cause, other in readings.items() if (fit := _fit(other, pairs)).beats(given)}
    found = f"{given.on:.0%} of the points lie on a nearby frame's surface, and {given.violations:.0%} in free space"
    if better or given.violations > _WRONG:
        # Of readings that fit about as well, the first is the more usual mistake.
        enough = 0.97 * max((fit.on for fit in better.values()), default=0)
        causes = [f"They seem to be {it}" for it, fit in better.items() if fit.on > enough and fit.violations < _CLEAN]
        causes.append(f"Check that they are this recording's, on its clock, and sensor-to-world in metres; {mend}")
        raise ValueError(f"the poses of {name} do not fit its frames ({found}). {causes[0]}")
    if given.violations > 2 * _CLEAN:
        logger.warning("the poses of %s are rough, or much of its scene moves: %s", name, found)


def _pairs(poses: np.ndarray, load: Callable[[int], Frame]) -> Iterator[_Pair]:
    """Evenly spread frames, each with a later one that is far enough for a wrong pose to show."""
    for first in np.unique(np.linspace(0, len(poses) - 2, _PAIRS).astype(int)).tolist():
        if (scan := _scan(load(first))) is None:
            continue
        later = range(first + 1, len(poses))
        second = next((index for index in later if _motion(poses[first], poses[index], scan) > _MOTION), later[-1])
        if (other := _scan(load(second))) is not None:
            yield first, second, scan, other


def _motion(first: np.ndarray, second: np.ndarray, scan: _Scan) -> float:
    """About how far a scan's points move between two poses, as a share of their median range."""
    T = invert(first) @ second
    return rotation_angle(T) + float(np.linalg.norm(T[:3, 3])) * _TOLERANCE / scan.tolerance


def _scan(frame: Frame) -> _Scan | None:
    points = frame.points.astype(np.float64)
    return _Scan.of(points) if len(points) >= _PROBES else None


def _moved(poses: np.ndarray, pair: _Pair, count: int = _PROBES) -> Iterator[tuple[_Scan, np.ndarray]]:
    """Each frame of a pair, with the other's probes in its coordinates."""
    first, second, a, b = pair
    T_a_b = invert(poses[first]) @ poses[second]
    yield a, transform_points(T_a_b, b.probes[:count])
    yield b, transform_points(invert(T_a_b), a.probes[:count])


def _fit(poses: np.ndarray, pairs: list[_Pair]) -> _Fit:
    on, through = np.array([sum(scan.count(points) for scan, points in _moved(poses, pair)) for pair in pairs]).T
    probes = sum(len(a.probes) + len(b.probes) for _, _, a, b in pairs)
    return _Fit(float(on.sum() / probes), float(np.median(through / np.maximum(on + through, 1))))


def _mounting(poses: np.ndarray, pairs: list[_Pair]) -> np.ndarray:
    """The T_given_sensor (4, 4) near the identity under which the frames' surfaces lie closest."""

    def rigid(numbers: np.ndarray) -> np.ndarray:
        return np.vstack([np.column_stack([Rotation.from_rotvec(numbers[3:]).as_matrix(), numbers[:3]]), [0, 0, 0, 1]])

    def gaps(numbers: np.ndarray) -> np.ndarray:
        mounted = poses @ rigid(numbers)
        moved = (each for pair in pairs for each in _moved(mounted, pair, _PROBES // 5))
        found = [it.surface.query(at, distance_upper_bound=4 * it.tolerance)[0] / it.tolerance for it, at in moved]
        # The numbers themselves hold still what the motion leaves undecided.
        return np.concatenate([*found, np.abs(numbers)]).clip(max=4)

    return rigid(least_squares(gaps, np.zeros(6), loss="cauchy", max_nfev=15).x)


def _other_readings(poses: np.ndarray, pairs: list[_Pair], mend: str) -> Iterator[tuple[str, np.ndarray]]:
    """What the poses would be without each usual mistake."""
    yield "world-to-sensor: invert them", invert(poses)
    swapped = poses.copy()
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    swapped[:, :3, :3] = Rotation.from_quat(np.roll(quaternions, -1, axis=1)).as_matrix()
    yield "from quaternions that start with w: give qx qy qz qw", swapped
    for turn in Rotation.create_group("O").as_matrix().round():
        if np.trace(turn) < 3:
            T_given_sensor = np.eye(4)
            T_given_sensor[:3, :3] = turn
            axes = ", ".join("-" * int(axis.sum() < 0) + "xyz"[np.abs(axis).argmax()] for axis in turn.T)
            yield f"of another frame, whose {axes} are the sensor's x, y, z: {mend}", poses @ T_given_sensor
    yield f"of a frame that is turned or set apart from the sensor's: {mend}", poses @ _mounting(poses, pairs)
