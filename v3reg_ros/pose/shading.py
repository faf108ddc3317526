"""Brightness and colour at each point, and how brightness changes along the surface."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from v3reg_ros.geometry.projection import Projector, sample

_PIXELS = 110_000
_OCTAVES = 6
_SURROUND = 1.5  # octaves
# Added before the logarithm, so that noise in the dark does not pass for texture.
_BLACK = 20.0
_COLOR_PIXELS = 5000
# Of log RGB, so that exposure and white balance only add to them.
_TONE_AND_HUE = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 0, -1], [0.5, -1, 0.5]], np.float32)
_RANGE_NOISE = 0.02  # of the range
_LEAST_CONTRAST = 3.0  # grey levels


def shows_anything(image: np.ndarray) -> bool:
    """Whether an image (H, W, 3) holds more than a flat tone and pixel noise."""
    step = max(1, min(image.shape[:2]) // 60)
    thumbnail = cv2.resize(image[::step, ::step], (16, 12), interpolation=cv2.INTER_AREA)
    return bool(thumbnail.std(axis=(0, 1)).max() > _LEAST_CONTRAST)


@dataclass(frozen=True)
class Picture:
    """What is kept of an image. grey: (1, H, W) log brightness."""

    projector: Projector
    grey: Tensor

    def brightness(self, points: Tensor) -> Tensor:
        """(...) at points (..., 3)."""
        return sample(self.grey, self.projector.locate(points)[0])[0]

    def shows(self, points: Tensor, tolerance: float) -> Tensor:
        """Whether points (..., 3) are in the image, and on the surface that it shows."""
        distance, seen = self.projector.ranges(points)
        inside = self.projector.locate(points)[0].abs().amax(-1) < 1
        return inside & ((distance - seen).abs() < tolerance + _RANGE_NOISE * distance)


@dataclass(frozen=True)
class Shading:
    """One image as a pyramid of log brightness, which turns a change of exposure into an offset.

    octaves: (3, H, W) each, with its two slopes. color: (3, h, w) tone and hue. All are on the host.
    """

    projector: Projector
    octaves: tuple[Tensor, ...]
    color: Tensor

    @classmethod
    def build(cls, image: np.ndarray, projector: Projector) -> Shading:
        image = _shrunk(image, _PIXELS)
        level, octaves = _logarithm(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)), []
        for _ in range(_OCTAVES):
            height, width = level.shape
            octave = np.empty((3, height, width), np.float32)
            cv2.GaussianBlur(level, (5, 5), 0.9, octave[0], borderType=cv2.BORDER_REPLICATE)
            for slope, axis, pixels in ((octave[1], (1, 0), width), (octave[2], (0, 1), height)):
                cv2.Sobel(octave[0], -1, *axis, slope, ksize=1, scale=pixels / 4, borderType=cv2.BORDER_REPLICATE)
            octaves.append(torch.from_numpy(octave))
            level = cv2.resize(octave[0], ((width + 1) // 2, (height + 1) // 2), interpolation=cv2.INTER_AREA)
        color = _TONE_AND_HUE @ _logarithm(_shrunk(image, _COLOR_PIXELS)).transpose(0, 2, 1)
        return cls(projector, tuple(octaves), torch.from_numpy(color.transpose(1, 0, 2).copy()))

    @property
    def picture(self) -> Picture:
        return Picture(self.projector, self.octaves[0][:1].clone())

    def at(self, points: Tensor, blur: float) -> tuple[Tensor, Tensor]:
        """Detail, its gradient and colour (7, N) at points (N, 3), and how central each is (N,), or 0 if unseen.

        Detail is brightness blurred over `blur` metres, less its surroundings: no vignette, little shadow.
        """
        coordinates, depth, centrality = self.projector.project(points)
        matrix = self.projector.matrix[:, :3]
        focal = torch.linalg.cross(matrix[0], matrix[2]).norm() * (self.octaves[0].shape[2] / 2)
        octave = (blur * focal / depth).log2()
        levels = torch.arange(_OCTAVES, device=points.device)[:, None]

        def share(position: Tensor) -> Tensor:
            return (1 - (position - levels).abs()).relu()

        octave = octave.clamp(0, _OCTAVES - 2)
        weights = share(octave) - share((octave + _SURROUND).clamp_max(_OCTAVES - 1))
        value, du, dv = (torch.stack([sample(image, coordinates) for image in self.octaves]) * weights[:, None]).sum(0)
        along_ray = -(du * coordinates[:, 0] + dv * coordinates[:, 1])
        gradient = matrix.T @ torch.stack([du, dv, along_ray]) / depth
        return torch.cat([value[None], gradient, sample(self.color, coordinates)]), centrality


def _shrunk(image: np.ndarray, pixels: int) -> np.ndarray:
    """By a whole factor, which OpenCV does several times faster."""
    factor = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / pixels))
    size = (max(2, image.shape[1] // factor), max(2, image.shape[0] // factor))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _logarithm(image: np.ndarray) -> np.ndarray:
    return cv2.LUT(image, np.log(np.arange(256, dtype=np.float32) + _BLACK))


def shade(points: Tensor, normals: Tensor, views: Sequence[Shading], blur: float) -> Tensor:
    """(8, N): the gradient of detail along the surface, detail, 1 and colour, where a camera sees. Zero elsewhere."""
    result, best = points.new_zeros(7, len(points)), points.new_zeros(len(points))
    for view in views:
        values, centrality = view.at(points, blur)
        result, best = torch.where(centrality > best, values, result), torch.maximum(best, centrality)
    gradient = result[1:4] - normals.T * (result[1:4] * normals.T).sum(0)
    return torch.cat([gradient, result[:1], best[None].sign(), result[4:]])
