"""An RGB-D camera and a LiDAR with a camera, and their faults."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from v3reg_ros.datasets.synthetic import optics, ranging
from v3reg_ros.datasets.synthetic.mesh import Hits
from v3reg_ros.datasets.synthetic.ranging import blotches
from v3reg_ros.geometry.camera import as_intrinsics
from v3reg_ros.geometry.se3 import invert

# Below this cosine of incidence, too little of the pattern comes back.
GRAZING = 0.17
# In metres. Beyond it, the bias of depth grows only in proportion.
_MOST_BIASED = 6.0
# Lowest and highest beam, in degrees, of the common spinning LiDARs.
_FIELDS = {16: (-15.0, 15.0), 32: (-30.7, 10.7), 64: (-24.8, 2.0)}


def _check_amounts(**amounts: float) -> None:
    for name, amount in amounts.items():
        if not 0 <= amount < np.inf:
            raise ValueError(f"{name} is {amount}: give 0 to switch it off, 1 for the usual amount, or more")


@dataclass(frozen=True)
class Camera:
    """A pinhole colour camera with aligned depth. Each fault is a multiple of its usual amount; 0 is off.

    focal: pixels; by default 525 at a width of 640, and in proportion.
    exposure: the change in brightness and white balance from frame to frame.
    technology: "structured", "stereo" or "time_of_flight", which sets the kind of depth noise.
    depth_scale: multiplies all depth. depth_bias: times its square is added to it.
    depth_step: metres; depth is rounded to a multiple of it.
    margin: the share of the image, at its right and top, that the depth camera does not cover.
    dropout: holes on dark, shiny and far surfaces, and beside near things.
    metering: automatic exposure and white balance, and a tone curve. It aims for a mean brightness of `grey`.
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
    technology: str = "structured"
    depth_scale: float = 1.0
    depth_bias: float = 0.0
    depth_step: float = 0.0
    margin: float = 0.0
    distortion: float = 0.0
    edge_blur: float = 0.0
    dropout: float = 0.0
    misalignment: float = 0.0
    motion_blur: float = 0.0
    metering: float = 0.0
    grey: float = 0.53
    contrast: float = 0.0
    glare: float = 0.0
    sharpening: float = 0.0
    compression: float = 0.0

    def __post_init__(self) -> None:
        if not all(isinstance(side, int | np.integer) and 16 <= side <= 8192 for side in self.shape):
            raise ValueError(f"the image is {self.width}x{self.height}: give whole sides from 16 to 8192 pixels")
        if not 0 <= self.min_range < self.max_range:
            raise ValueError(f"the range is {self.min_range} to {self.max_range} m: give 0 <= min_range < max_range")
        if self.technology not in ranging.NOISE:
            raise ValueError(f"the technology is {self.technology!r}: choose from {', '.join(ranging.NOISE)}")
        if not 0 < self.depth_scale < np.inf:
            raise ValueError(f"depth_scale is {self.depth_scale}: give a positive factor, or 1 for none")
        if not 0 < self.grey < 1:
            raise ValueError(f"grey is {self.grey}: give a mean brightness between 0 and 1")
        as_intrinsics(self.intrinsics, self.shape, "the camera")
        _check_amounts(**{name: getattr(self, name) for name in _FAULTS})

    @classmethod
    def ideal(cls, width: int = 320, height: int = 240, focal: float | None = None) -> Camera:
        """A camera with every fault off."""
        faults: dict[str, Any] = dict.fromkeys(_FAULTS, 0.0)
        return cls(width, height, focal, **faults)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def intrinsics(self) -> np.ndarray:
        focal = self.width * 525 / 640 if self.focal is None else self.focal
        return np.array([[focal, 0, (self.width - 1) / 2], [0, focal, (self.height - 1) / 2], [0, 0, 1]])

    def in_range(self, depth: np.ndarray) -> np.ndarray:
        return (depth > self.min_range) & (depth < self.max_range)

    def develop(self, image: np.ndarray, depth: np.ndarray, rng: Generator) -> np.ndarray:
        """The uint8 image that this camera makes of the light (H, W, 3) that reaches it from `depth` (H, W)."""
        if self.misalignment:
            image = optics.misalign(image, depth, self.misalignment, rng)
        if self.motion_blur:
            image = optics.smear(image, self.motion_blur, rng)
        if self.metering:
            image = optics.meter(image, self.metering, self.grey, rng)
        if self.contrast:
            image = optics.deepen(image, self.contrast)
        if self.glare:
            image = optics.bloom(image, self.glare, rng)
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
        color = np.clip(image + 0.5, 0, 255).astype(np.uint8)
        if self.sharpening:
            color = optics.sharpen(color, self.sharpening)
        return optics.compress(color, self.compression) if self.compression else color

    def measure(self, hits: Hits, strength: np.ndarray, rng: Generator) -> np.ndarray:
        """Depth (H, W) in float32 metres, 0 where there is none. strength: (H, W) of each pixel's return, 0 to 1."""
        depth, valid, flying = hits.distance, self.in_range(hits.distance), self.technology == "time_of_flight"
        if self.edge_blur:
            depth = ranging.blur_edges(depth, self.edge_blur, flying, rng)
        if self.holes:
            ragged, disparity = blotches(rng, self.shape, 60), ranging.disparity_of(depth)
            # Disparity is linear across a plane, so its second difference finds edges and not slopes.
            step = abs(cv2.Laplacian(disparity, -1, borderType=cv2.BORDER_REPLICATE)) > 0.06 * disparity
            valid &= ~step | (ragged > 1.5 * self.holes - 1)
            valid &= hits.incidence > self.holes * (GRAZING + 0.03 * ragged)
            valid &= blotches(rng, self.shape, 24) + 0.4 * ragged < 2 + 0.7 / self.holes
        valid &= strength > 0
        if self.dropout:
            valid &= ranging.returned(depth, strength, self.dropout, not flying, rng)
        if self.margin:
            valid[: int(self.margin * self.height)] = False
            valid[:, int(max(1 - self.margin, 0) * self.width) :] = False
        if self.distortion:
            depth = ranging.distort(depth, self.distortion, rng)
        if self.depth_noise:
            depth = ranging.NOISE[self.technology](depth, self.depth_noise, rng)
        depth = depth * (self.depth_scale + self.depth_bias * np.minimum(depth, _MOST_BIASED))
        if self.depth_step:
            depth = np.round(depth / self.depth_step) * self.depth_step
        return np.where(valid & (depth > 0), depth, 0).astype(np.float32)


_FAULTS = (
    *(
        "depth_noise",
        "holes",
        "blur",
        "vignetting",
        "exposure",
        "pixel_noise",
        "depth_step",
        "margin",
        "distortion",
        "edge_blur",
    ),
    *("dropout", "misalignment", "motion_blur", "metering", "contrast", "glare", "sharpening", "compression"),
)


def draw_camera(rng: Generator, scale: float = 1.0) -> Camera:
    """A random camera with a real sensor's faults; one in six is nearly clean. `scale` multiplies its image's sides."""
    width, height = (round(scale * side) for side in ((320, 240), (320, 240), (352, 198), (336, 224))[rng.integers(4)])
    field = rng.uniform(52, 72) if rng.random() < 0.6 else rng.uniform(72, 95)
    clean = rng.random() < 1 / 6

    def amount(low: float, high: float, chance: float = 1.0) -> float:
        return rng.uniform(low, high) * (rng.random() < chance) * (0.15 if clean else 1)

    return Camera(
        width,
        height,
        width / 2 / math.tan(math.radians(field) / 2),
        min_range=rng.uniform(0.15, 0.4),
        max_range=10.0 if clean else rng.uniform(4.5, 10),
        depth_noise=amount(0.4, 1.5),
        holes=amount(0.2, 1.2, 0.75),
        blur=rng.uniform(0.55, 0.95),
        vignetting=amount(0, 1.8),
        exposure=amount(0.2, 0.8),
        pixel_noise=amount(0.3, 2.2),
        technology=str(rng.choice(list(ranging.NOISE), p=(0.5, 0.25, 0.25))),
        depth_scale=1 + amount(-0.012, 0.012),
        depth_bias=amount(-0.01, 0.01, 0.5),
        depth_step=rng.uniform(0.005, 0.04) if rng.random() < (0.4 if clean else 0.1) else 0.001,
        margin=amount(0.02, 0.09, 0.25),
        distortion=amount(0.2, 1.5),
        edge_blur=amount(0.4, 1.6) * (not clean),
        dropout=amount(0.2, 2.0, 0.8),
        misalignment=amount(0.2, 2.0),
        motion_blur=amount(0.3, 2.0, 0.55),
        metering=max(amount(0.5, 1.3), 0.4),
        grey=rng.uniform(0.55, 0.75) if clean else rng.triangular(0.42, 0.52, 0.7),
        contrast=amount(0, 2.2),
        glare=amount(0.3, 1.5),
        sharpening=amount(0.2, 1.2, 0.7),
        compression=amount(0.3, 2.2, 0.75),
    )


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
