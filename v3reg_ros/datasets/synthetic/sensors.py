"""An RGB-D camera and a LiDAR with a camera, and their faults."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from v3reg_ros.datasets.synthetic.raycast import Hits
from v3reg_ros.geometry.camera import as_intrinsics
from v3reg_ros.geometry.se3 import invert

# A structured-light camera: 580 pixels of focal length times a 75 mm baseline, matched to an eighth of a pixel.
_DISPARITY_AT_1M = 43.5
_DISPARITY_STEP = 1 / 8
# Below this cosine of incidence, too little of the pattern comes back.
GRAZING = 0.17
# Lowest and highest beam, in degrees, of the common spinning LiDARs.
_FIELDS = {16: (-15.0, 15.0), 32: (-30.7, 10.7), 64: (-24.8, 2.0)}


def _check_amounts(**amounts: float) -> None:
    for name, amount in amounts.items():
        if not 0 <= amount < np.inf:
            raise ValueError(f"{name} is {amount}: give 0 to switch it off, 1 for the usual amount, or more")


def _blotches(rng: Generator, shape: tuple[int, ...], count: int) -> np.ndarray:
    """Smooth noise of about unit variance, `count` blotches across."""
    coarse = rng.standard_normal((max(count * shape[0] // shape[1], 2), count), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


@dataclass(frozen=True)
class Camera:
    """A pinhole colour camera with aligned depth. Each fault is a multiple of its usual amount; 0 is off.

    focal: pixels; by default 525 at a width of 640, and in proportion.
    exposure: the change in brightness and white balance from frame to frame.
    """

    width: int = 320
    height: int = 240
    focal: float | None = None
    min_range: float = 0.2
    max_range: float = 7.0
    depth_noise: float = 1.0
    holes: float = 1.0
    blur: float = 1.0
    vignetting: float = 1.0
    exposure: float = 1.0
    pixel_noise: float = 1.0

    def __post_init__(self) -> None:
        if not all(isinstance(side, int | np.integer) and 16 <= side <= 8192 for side in self.shape):
            raise ValueError(f"the image is {self.width}x{self.height}: give whole sides from 16 to 8192 pixels")
        if not 0 <= self.min_range < self.max_range:
            raise ValueError(f"the range is {self.min_range} to {self.max_range} m: give 0 <= min_range < max_range")
        as_intrinsics(self.intrinsics, self.shape, "the camera")
        _check_amounts(**{name: getattr(self, name) for name in _FAULTS})

    @classmethod
    def ideal(cls, width: int = 320, height: int = 240, focal: float | None = None) -> Camera:
        """A camera with every fault off."""
        return cls(width, height, focal, **dict.fromkeys(_FAULTS, 0.0))

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def intrinsics(self) -> np.ndarray:
        focal = self.width * 525 / 640 if self.focal is None else self.focal
        return np.array([[focal, 0, (self.width - 1) / 2], [0, focal, (self.height - 1) / 2], [0, 0, 1]])

    def in_range(self, depth: np.ndarray) -> np.ndarray:
        return (depth > self.min_range) & (depth < self.max_range)

    def develop(self, image: np.ndarray, rng: Generator) -> np.ndarray:
        """The uint8 image that this camera makes of the light (H, W, 3) that reaches it."""
        if self.blur:
            # Now and then the camera is moving, and one direction blurs more.
            sigma = self.blur * (0.55 + rng.exponential(0.15, 2) * self.width / 320)
            image = cv2.GaussianBlur(image, (0, 0), sigmaX=sigma[0], sigmaY=sigma[1])
        x, y = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in (self.width, self.height))
        falloff = 255 / (1 + 0.1 * self.vignetting * (x + y[:, None]))
        gains = np.exp(self.exposure * (rng.normal(0, 0.09) + rng.normal(0, 0.025, 3))).tolist()
        image = image * cv2.merge([falloff * gain for gain in gains])
        if self.pixel_noise:
            image += 2 * self.pixel_noise * rng.standard_normal(image.shape, np.float32)
        return np.clip(image + 0.5, 0, 255).astype(np.uint8)

    def measure(self, hits: Hits, rng: Generator) -> np.ndarray:
        """Depth (H, W) in float32 metres, 0 where there is none."""
        depth, valid = hits.distance, self.in_range(hits.distance)
        disparity = _DISPARITY_AT_1M / np.where(depth > 0, depth, np.inf)
        if self.holes:
            ragged = _blotches(rng, self.shape, 60)
            # Disparity is linear across a plane, so its second difference finds edges and not slopes.
            step = abs(cv2.Laplacian(disparity, -1, borderType=cv2.BORDER_REPLICATE)) > 0.06 * disparity
            valid &= ~step | (ragged > 1.5 * self.holes - 1)
            valid &= hits.incidence > self.holes * (GRAZING + 0.03 * ragged)
            valid &= _blotches(rng, self.shape, 24) + 0.4 * ragged < 2 + 0.7 / self.holes
        if self.depth_noise:
            error = 0.045 * _blotches(rng, self.shape, 110) + 0.02 * _blotches(rng, self.shape, 8)
            step_size = self.depth_noise * _DISPARITY_STEP
            steps = np.round((disparity + self.depth_noise * error) / step_size)
            valid &= steps > 0
            depth = _DISPARITY_AT_1M / (np.maximum(steps, 1) * step_size)
        return np.where(valid, depth, 0).astype(np.float32)


_FAULTS = ("depth_noise", "holes", "blur", "vignetting", "exposure", "pixel_noise")


@dataclass(frozen=True)
class Lidar:
    """A spinning LiDAR (x forward, z up) with a forward camera. `range_noise` and `dropout` scale like a camera's.

    steps: rays of each beam in one turn.
    """

    beams: int = 64
    steps: int = 1024
    max_range: float = 80.0
    range_noise: float = 1.0
    dropout: float = 1.0
    camera: Camera = Camera(640, 192, focal=370.0)

    def __post_init__(self) -> None:
        if self.beams not in _FIELDS:
            raise ValueError(f"the LiDAR has {self.beams} beams: give 16, 32 or 64")
        if not 16 <= self.steps <= 16384 or not self.max_range > 0:
            raise ValueError(f"{self.steps} steps to {self.max_range} m: give 16 to 16384 steps and a positive range")
        _check_amounts(range_noise=self.range_noise, dropout=self.dropout)

    @property
    def elevations(self) -> np.ndarray:
        return np.radians(np.linspace(*_FIELDS[self.beams], self.beams))

    @property
    def T_camera_lidar(self) -> np.ndarray:
        """The camera sits 27 cm ahead of the LiDAR, 6 cm to its left and 8 cm below."""
        return invert(np.array([[0, 0, 1, 0.27], [-1, 0, 0, 0.06], [0, -1, 0, -0.08], [0, 0, 0, 1]]))

    def measure(self, hits: Hits, porosity: np.ndarray, rng: Generator) -> np.ndarray:
        """The returns (N, 3), as offsets from the LiDAR along the world's axes. porosity: each solid's."""
        lost = self.dropout * (0.02 + 0.3 * (hits.distance / self.max_range) ** 2)
        valid = (hits.distance > 0) & (hits.distance < self.max_range) & (rng.random(lost.shape) >= lost)
        error = rng.normal(0, 0.015, valid.sum()) + rng.exponential(porosity[hits.solid[valid]])
        return (hits.rays[:, valid] * (hits.distance[valid] + self.range_noise * error)).T


Sensor = Camera | Lidar
