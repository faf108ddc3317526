"""Brightness and colour at each point, and how brightness changes along the surface."""

from __future__ import annotations

import itertools
import math
from typing import Annotated, NamedTuple

import cv2
import numpy as np

from v3reg_ros.geometry.projection import Projector, corners, projected
from v3reg_ros.geometry.vectors import Vector, add, at, clamp, cross, dot, norm, put, rows_of, scale, sub
from v3reg_ros.runtime.kernels import Doubles2, Floats, Floats2, Ints2, inlined, kernel

_PIXELS, _COLOR_PIXELS = 110_000, 5000
# Averaging all the pixels of a larger image would cost more than the rest of tracking.
_LARGE_IMAGE = 1_500_000
_OCTAVES, _KEPT_OCTAVES = 6, 4
_SURROUND = 1.5  # octaves
# The offset keeps noise in the dark from passing for texture.
_LOGARITHM = np.log(np.arange(256, dtype=np.float32) + 20)
# Of log RGB, so that exposure and white balance only add to them.
_LUMINANCE_AND_CHROMA = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 0, -1], [0.5, -1, 0.5]], np.float32)
_LEAST_CONTRAST = 3.0  # grey levels

# intensity: log brightness, band-passed, so with no vignette and little shadow. gradient: its own, along the surface.
# color: luminance, and two axes of chroma. centrality: in the image that gave them; 0 if none did.
SHADE = np.dtype([("intensity", "f4"), ("gradient", "f4", 3), ("color", "f4", 3), ("centrality", "f4")])
Shades = Annotated[np.ndarray, 1, SHADE]


def shows_anything(image: np.ndarray) -> bool:
    """Whether an image (H, W, 3) holds more than a flat tone and pixel noise."""
    thumbnail = cv2.resize(
        cv2.resize(image, (80, 60), interpolation=cv2.INTER_NEAREST), (16, 12), None, 0, 0, cv2.INTER_AREA
    )
    return bool(cv2.meanStdDev(thumbnail)[1].max() > _LEAST_CONTRAST)


class Picture(NamedTuple):
    """What is kept of an image. grey: (P,) log brightness in its first octaves. levels: as in `Shading`."""

    camera: Projector
    grey: Floats
    levels: Ints2


class Shading(NamedTuple):
    """One image as a pyramid of log brightness, which turns a change of exposure into an offset.

    pixels: (P, 3) every level, row by row. Each octave has brightness and its two slopes. The last level is colour.
    levels: (L, 3) where each starts, its height and its width.
    """

    pixels: Floats2
    levels: Ints2

    @classmethod
    def build(cls, image: np.ndarray) -> Shading:
        image = _shrunk(image, _PIXELS)
        color = cv2.transform(cv2.LUT(_shrunk(image, _COLOR_PIXELS), _LOGARITHM), _LUMINANCE_AND_CHROMA)
        shapes = [(-(-image.shape[0] >> octave), -(-image.shape[1] >> octave)) for octave in range(_OCTAVES)]
        starts = [0, *itertools.accumulate(height * width for height, width in shapes)]
        levels = np.array([(start, *shape) for start, shape in zip(starts, [*shapes, color.shape[:2]], strict=True)])
        pyramid = cls(np.empty((starts[-1] + color.size // 3, 3), np.float32), levels)
        pyramid.pixels[starts[-1] :] = color.reshape(-1, 3)
        level = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), _LOGARITHM)
        for start, shape in zip(starts, shapes, strict=False):
            level = cv2.resize(level, shape[::-1], interpolation=cv2.INTER_AREA) if start else level
            level = cv2.GaussianBlur(level, (5, 5), 0.9, borderType=cv2.BORDER_REPLICATE)
            _with_slopes(level, pyramid, start)
        return pyramid

    def picture(self, camera: Projector) -> Picture:
        return Picture(camera, self.pixels[: self.levels[_KEPT_OCTAVES, 0], 0].copy(), self.levels[:_KEPT_OCTAVES])


def shade(points: np.ndarray, normals: np.ndarray, views: list[tuple[Shading, Projector]], blur: float) -> np.ndarray:
    """The `SHADE` of each point (N, 3), from the view that sees it nearest its centre. blur: in metres."""
    shades = np.zeros(len(points), SHADE)
    for view, camera in views:
        shades = _shaded(shades, view, camera.matrix, *projected(camera, points), normals, blur)
    return shades


@kernel
def _shaded(
    earlier: Shades,
    view: Shading,
    matrix: Doubles2,
    x: Floats,
    y: Floats,
    depth: Floats,
    centrality: Floats,
    normals: Floats2,
    blur: float,
) -> np.ndarray:
    shades, (across, down, ahead) = earlier.copy(), rows_of(matrix)
    pixels, levels = view.pixels, view.levels
    focal = norm(cross(across, ahead)) * levels[0, 2] / 2
    for i in range(len(shades)):
        if centrality[i] <= shades[i].centrality:
            continue
        octave = clamp(math.log2(blur * focal / depth[i]), 0.0, _OCTAVES - 2.0)
        surround, band = min(octave + _SURROUND, _OCTAVES - 1), (0.0, 0.0, 0.0)
        for level in range(int(octave), math.ceil(surround) + 1):
            weight = max(1 - abs(octave - level), 0) - max(1 - abs(surround - level), 0)
            band = add(band, scale(_bilinear(pixels, at(levels, level), x[i], y[i]), weight))
        value, du, dv = band
        gradient = sub(add(scale(across, du), scale(down, dv)), scale(ahead, du * x[i] + dv * y[i]))
        along = sub(gradient, scale(at(normals, i), dot(gradient, at(normals, i))))
        shades[i].intensity, shades[i].centrality = value, centrality[i]
        put(shades[i].gradient, scale(along, 1 / depth[i]))
        put(shades[i].color, _bilinear(pixels, at(levels, _OCTAVES), x[i], y[i]))
    return shades


@inlined
def _bilinear(pixels: np.ndarray, level: Vector, x: float, y: float) -> Vector:
    (start, height, width), total = level, (0.0, 0.0, 0.0)
    indices, weights = corners(x, y, height, width)
    for corner in range(4):
        total = add(total, scale(at(pixels, np.uint32(start + indices[corner])), weights[corner]))
    return total


@kernel
def _with_slopes(level: Floats2, pyramid: Shading, start: int) -> None:
    """Fill a level of the pyramid with each pixel, and its central differences over image coordinates."""
    height, width = level.shape
    across, down = np.float32(width / 4), np.float32(height / 4)
    for row in range(height):
        above, own, below = level[max(row - 1, 0)], level[row], level[min(row + 1, height - 1)]
        pixels = pyramid.pixels[start + row * width :]
        for u in range(width):
            left, right = own[np.uint32(max(u - 1, 0))], own[np.uint32(min(u + 1, width - 1))]
            pixels[u, 0], pixels[u, 1], pixels[u, 2] = own[u], (right - left) * across, (below[u] - above[u]) * down


def _shrunk(image: np.ndarray, pixels: int) -> np.ndarray:
    """By a whole factor, which OpenCV does several times faster."""
    factor = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / pixels))
    size = (max(2, image.shape[1] // factor), max(2, image.shape[0] // factor))
    if image.shape[0] * image.shape[1] > _LARGE_IMAGE:
        image = cv2.resize(image, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
