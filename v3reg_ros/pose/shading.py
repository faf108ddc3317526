"""Brightness at each point, and how it changes along the surface."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from v3reg_ros.geometry.projection import Projector, sample

_PIXELS = 80_000
_OCTAVES = 6
_SURROUND = 1.5  # octaves
# Added before the logarithm, so that noise in the dark does not pass for texture.
_BLACK = 20.0
_LEAST_CONTRAST = 3.0  # grey levels


def shows_anything(image: np.ndarray) -> bool:
    """Whether an image (H, W, 3) holds more than a flat tone and pixel noise."""
    step = max(1, min(image.shape[:2]) // 60)
    thumbnail = cv2.resize(image[::step, ::step], (16, 12), interpolation=cv2.INTER_AREA)
    return bool(thumbnail.std(axis=(0, 1)).max() > _LEAST_CONTRAST)


class Shading:
    """One image as a pyramid of log brightness, which turns a change of exposure into an offset."""

    def __init__(self, image: np.ndarray, projector: Projector) -> None:
        self.projector = projector
        shrink = min(1.0, math.sqrt(_PIXELS / (image.shape[0] * image.shape[1])))
        size = (max(2, round(image.shape[1] * shrink)), max(2, round(image.shape[0] * shrink)))
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        level = cv2.log(grey.astype(np.float32) + _BLACK)
        self.width = size[0]
        self.octaves = []
        for _ in range(_OCTAVES):
            level = cv2.GaussianBlur(level, (5, 5), 0.9, borderType=cv2.BORDER_REPLICATE)
            height, width = level.shape
            slopes = [
                cv2.Sobel(level, -1, *axis, ksize=1, scale=pixels / 4, borderType=cv2.BORDER_REPLICATE)
                for axis, pixels in (((1, 0), width), ((0, 1), height))
            ]
            self.octaves.append(torch.from_numpy(np.stack([level, *slopes])).to(projector.matrix.device))
            level = cv2.resize(level, ((width + 1) // 2, (height + 1) // 2), interpolation=cv2.INTER_AREA)

    def at(self, points: Tensor, blur: float) -> tuple[Tensor, Tensor]:
        """Detail and its gradient (4, N) at points (N, 3), and how central each is (N,), or 0 if unseen.

        Detail is brightness blurred over `blur` metres, less its surroundings: no vignette, little shadow.
        """
        coordinates, depth, visible = self.projector.project(points)
        matrix = self.projector.matrix[:, :3]
        focal = torch.linalg.cross(matrix[0], matrix[2]).norm() * self.width / 2
        octave = (blur * focal / depth).log2()
        levels = torch.arange(_OCTAVES, device=points.device)[:, None]

        def share(position: Tensor) -> Tensor:
            return (1 - (position - levels).abs()).relu()

        octave = octave.clamp(0, _OCTAVES - 2)
        weights = share(octave) - share((octave + _SURROUND).clamp_max(_OCTAVES - 1))
        value, du, dv = (torch.stack([sample(image, coordinates) for image in self.octaves]) * weights[:, None]).sum(0)
        along_ray = -(du * coordinates[:, 0] + dv * coordinates[:, 1])
        gradient = matrix.T @ torch.stack([du, dv, along_ray]) / depth
        return torch.cat([value[None], gradient]), visible * (1.01 - coordinates.abs().amax(1))


def shade(points: Tensor, normals: Tensor, views: Sequence[Shading], blur: float) -> Tensor:
    """(5, N): detail, its gradient along the surface, and 1 where a camera sees the point. Zero elsewhere."""
    result, best = points.new_zeros(4, len(points)), points.new_zeros(len(points))
    for view in views:
        values, centrality = view.at(points, blur)
        result, best = torch.where(centrality > best, values, result), torch.maximum(best, centrality)
    gradient = result[1:] - normals.T * (result[1:] * normals.T).sum(0)
    return torch.cat([result[:1], gradient, best[None].sign()])
