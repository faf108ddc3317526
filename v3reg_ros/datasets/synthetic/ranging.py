"""What a depth camera does to true depth. Depth is (H, W) float32 metres, 0 where there is none."""

import cv2
import numpy as np
from numpy.random import Generator

# A structured-light camera: 580 pixels of focal length times a 75 mm baseline, matched to an eighth of a pixel.
DISPARITY_AT_1M = 43.5
_DISPARITY_STEP = 1 / 8


def blotches(rng: Generator, shape: tuple[int, ...], count: int) -> np.ndarray:
    """Smooth noise of about unit variance, `count` blotches across."""
    coarse = rng.standard_normal((max(count * shape[0] // shape[1], 2), count), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def disparity_of(depth: np.ndarray) -> np.ndarray:
    return DISPARITY_AT_1M / np.where(depth > 0, depth, np.inf)


def structured(depth: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Correlated noise in disparity, then its steps."""
    error = 0.045 * blotches(rng, depth.shape, 110) + 0.02 * blotches(rng, depth.shape, 8)
    step_size = amount * _DISPARITY_STEP
    steps = np.round((disparity_of(depth) + amount * error) / step_size)
    return np.where(steps > 0, DISPARITY_AT_1M / (np.maximum(steps, 1) * step_size), 0)


def stereo(depth: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Blobs at several sizes, which grow with the square of range: about 3 mm at 1 m."""
    error = sum(share * blotches(rng, depth.shape, count) for share, count in ((1.5, 80), (2.2, 34), (1.5, 12)))
    return depth / np.maximum(1 + 0.001 * amount * error * depth, 0.5)


def time_of_flight(depth: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Noise in each pixel, and corners that are rounded outwards by light that bounces twice."""
    side = 2 * (depth.shape[1] // 24) + 1
    hollow = depth - cv2.blur(depth, (side, side))
    rounding = cv2.blur(np.where(abs(hollow) < 0.05 * depth, np.maximum(hollow, 0), 0), (side, side))
    rounding = rounding - 0.3 * np.where(abs(hollow) < 0.02 * depth, hollow, 0)
    noise = (0.0012 + 0.0005 * depth * depth) * rng.standard_normal(depth.shape, np.float32)
    return np.where(depth > 0, depth + amount * (noise + np.clip(rounding, -0.004, 0.015)), 0)


NOISE = {"structured": structured, "stereo": stereo, "time_of_flight": time_of_flight}


def blur_edges(depth: np.ndarray, amount: float, flying: bool, rng: Generator) -> np.ndarray:
    """Outlines wobble. Then either near things grow by a matching window, or pixels fly between near and far."""
    rows, columns = np.indices(depth.shape, np.float32)
    pixels = amount * depth.shape[1] / 320
    columns, rows = (axis + 0.6 * pixels * blotches(rng, depth.shape, 70) for axis in (columns, rows))
    disparity = disparity_of(depth)
    moved = cv2.remap(disparity, columns, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    if flying:
        mixed = cv2.GaussianBlur(disparity, (0, 0), 0.6 * pixels + 0.1)
        moved = np.where(blotches(rng, depth.shape, 120) > -0.3, mixed, moved)
    else:
        side = max(round(1 + 1.3 * pixels), 1)
        moved = cv2.dilate(cv2.medianBlur(moved, 3), np.ones((side, side)))
    changed = abs(moved - disparity) > (0.02 if flying else 0.05) * disparity
    # Away from edges, detail finer than the window is lost.
    soft = cv2.GaussianBlur(disparity, (0, 0), pixels + 0.1)
    result = np.where(changed, moved, np.where(abs(soft - disparity) < 0.01 * disparity, soft, disparity))
    return np.where(result > 0.5, DISPARITY_AT_1M / np.maximum(result, 0.5), 0)


def distort(depth: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """A smooth error that grows with the square of range: about 2 cm at 3 m."""
    x, y = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in depth.shape[::-1])
    field = (
        0.0013 * blotches(rng, depth.shape, 4) + rng.normal(0, 0.002) * (x + y[:, None] - 0.5) + rng.normal(0, 0.001)
    )
    return depth * (1 + amount * field * np.minimum(depth, 8))


def returned(depth: np.ndarray, strength: np.ndarray, amount: float, shadows: bool, rng: Generator) -> np.ndarray:
    """The mask of pixels that send enough light back. strength: (H, W) 1 for a white, matt surface that faces it.

    With `shadows`, near things hide a band beside them from the projector or the second camera.
    """
    speckle = 0.5 * blotches(rng, depth.shape, 22) + 0.35 * blotches(rng, depth.shape, 70)
    valid = strength * np.exp(speckle) > 0.005 * amount * (2 + depth * depth)
    if shadows:
        seen_at = np.arange(depth.shape[1]) - disparity_of(depth) * (min(amount, 1.2) * depth.shape[1] / 800)
        valid &= seen_at < np.minimum.accumulate(seen_at[:, ::-1], axis=1)[:, ::-1] + 0.5
    return valid
