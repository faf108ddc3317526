"""Smooth sequences: a walk round a room, and a drive along a street."""

import numpy as np

from v3reg_ros.datasets.sequence import Sequence
from v3reg_ros.datasets.synthetic.kinds import make_scene, stream
from v3reg_ros.datasets.synthetic.rendering import record
from v3reg_ros.datasets.synthetic.rooms import WALL_ZONE
from v3reg_ros.datasets.synthetic.sensors import Camera, Lidar, Sensor
from v3reg_ros.datasets.synthetic.solids import Builder
from v3reg_ros.datasets.synthetic.streets import street
from v3reg_ros.datasets.synthetic.viewpoints import pose

_LAP_SECONDS = 20.0
# Turning by a radian takes a vehicle as long as driving this far.
_METRES_PER_RADIAN = 6.0


def sway(rng: np.random.Generator, phase: np.ndarray, channels: int) -> np.ndarray:
    """Smooth wobbles (channels, N) within -1 to 1, which repeat when `phase` (N,) has gone a whole turn."""
    harmonics = rng.integers(2, 8, (channels, 3, 1))
    return np.sin(harmonics * phase + rng.uniform(0, 2 * np.pi, harmonics.shape)).mean(axis=1)


def room_sequence(
    frames: int = 100,
    seed: int = 0,
    rate: float = 10.0,
    sensor: Sensor | None = None,
    loop: bool = False,
    person: bool = False,
    kind: str = "room",
) -> Sequence:
    """A hand-held walk round a room or hall, looking across it.

    A lap takes 20 s. With `loop`, it takes all the frames instead, so the last is a step short of the first.
    """
    if kind not in ("room", "hall"):
        raise ValueError(f"there is no walk through a {kind!r}: choose room or hall")
    times = _times(frames, rate)
    scene, rng, sensor = make_scene(kind, seed), stream(seed, "walk"), sensor or Camera()
    phase = rng.uniform(0, 2 * np.pi) + 2 * np.pi * times / (frames / rate if loop else _LAP_SECONDS)
    # Every lap differs a little, as it would on foot.
    x, y, z, yaw, pitch, roll = sway(rng, phase if loop else 0.93 * phase, 6)
    radii = np.minimum(scene.subject[1, :2] - WALL_ZONE - 0.2, 1.6)
    positions = np.stack([radii[0] * np.cos(phase) + 0.08 * x, radii[1] * np.sin(phase) + 0.08 * y, 1.5 + 0.1 * z], 1)
    downwards = 0.28 if isinstance(sensor, Camera) else 0
    angles = np.stack([phase + np.pi + 0.15 * yaw, 0.1 * pitch - downwards, 0.06 * roll], 1)
    return record(
        scene, [pose(sensor, p, *a) for p, a in zip(positions, angles, strict=True)], sensor, seed, person, rate
    )


def street_sequence(
    frames: int = 50,
    seed: int = 0,
    rate: float = 10.0,
    sensor: Sensor | None = None,
    loop: bool = False,
    person: bool = False,
    speed: float = 8.0,
) -> Sequence:
    """A drive at `speed` metres a second. With `loop`, it slows, turns round, comes back and turns again."""
    if not 0 < speed < np.inf:
        raise ValueError(f"the speed is {speed}: give positive metres a second")
    times, rng, sensor = _times(frames, rate), stream(seed, "drive"), sensor or Lidar()
    length = speed * frames / rate
    if loop:
        phase = 2 * np.pi * times * rate / frames
        x, y, heading = _there_and_back(length, frames)
    else:
        x = speed * times
        phase, start = x / 40, rng.uniform(0, 2 * np.pi)
        y, heading = 1.2 * np.sin(x / 18 + start), np.arctan(1.2 / 18 * np.cos(x / 18 + start))
    scene = street(Builder(stream(seed, "street")), f"street-{seed}", max(x.max(), 60.0))
    z, pitch, roll = sway(rng, phase, 3)
    positions, angles = np.stack([x, y, 1.73 + 0.03 * z], 1), np.stack([heading, 0.012 * pitch, 0.012 * roll], 1)
    return record(
        scene, [pose(sensor, p, *a) for p, a in zip(positions, angles, strict=True)], sensor, seed, person, rate
    )


def _there_and_back(length: float, frames: int) -> list[np.ndarray]:
    """x, y and heading round a long ellipse, in the time that `length` metres of straight road would take."""
    angle = np.linspace(0, 2 * np.pi, 4096)
    along, across = max((length - 2 * np.pi * _METRES_PER_RADIAN) / 4, 3), 1.8
    x, y = along * (1 - np.cos(angle)), -across * np.sin(angle)
    heading = np.unwrap(np.arctan2(-across * np.cos(angle), along * np.sin(angle)))
    effort = np.cumsum([0, *(np.hypot(np.diff(x), np.diff(y)) + _METRES_PER_RADIAN * np.diff(heading))])
    return [np.interp(np.arange(frames) / frames * effort[-1], effort, values) for values in (x, y, heading)]


def _times(frames: int, rate: float) -> np.ndarray:
    if frames < 1 or not 0 < rate < np.inf:
        raise ValueError(f"{frames} frames at {rate} Hz: give at least one frame and a positive rate")
    return np.arange(frames) / rate
