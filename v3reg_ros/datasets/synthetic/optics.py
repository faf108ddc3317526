"""What a colour camera does to an image. Images are (H, W, 3) float32 RGB, display-referred, with white at 1."""

import cv2
import numpy as np
from numpy.random import Generator


def misalign(image: np.ndarray, depth: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Shift, scale and shear against the depth image, as calibration, timing and a rolling shutter do; and parallax."""
    height, width = depth.shape
    x, y = np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    dx, dy, zoom, shear, squash, parallax = (
        amount * width / 320 * rng.normal(0, (0.9, 0.7, 0.6, 0.6, 0.4, 0.6))
    ).tolist()
    nearness = cv2.dilate(np.where(depth > 0, 1 / np.maximum(depth, 0.5), 0), np.ones((3, 3)))
    columns = (x + 1) * ((width - 1) / 2) + dx + zoom * x + shear * y + parallax * cv2.blur(nearness, (5, 5))
    rows = np.broadcast_to((y + 1) * ((height - 1) / 2) + dy + (zoom + squash) * y, depth.shape)
    return cv2.remap(image, columns, np.ascontiguousarray(rows), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def smear(image: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Motion blur along a line: slight in most frames, and long in a few."""
    length = min(amount * rng.exponential(1.0) ** 1.5, 12) * image.shape[1] / 320
    if length < 1:
        return image
    angle, radius = rng.normal(0, 0.8), int(length / 2 + 1)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    line = np.clip(length / 2 + 0.5 - abs(along), 0, 1) * np.clip(1 - abs(across), 0, 1)
    return cv2.filter2D(image, -1, line / line.sum())


def meter(image: np.ndarray, amount: float, grey: float, rng: Generator) -> np.ndarray:
    """Automatic exposure and white balance, which follow what is in view, then a tone curve and a saturation."""
    mean = np.minimum(image[::8, ::8], 1.5).mean(axis=(0, 1)) + 0.02
    gains = (grey / mean.mean()) ** min(0.9 * amount**0.25, 1) * (mean.mean() / mean * (1.03, 1, 0.96)) ** min(
        0.3 * amount, 1
    )
    gains = gains * np.exp(amount * (rng.normal(0, 0.13) + rng.normal(0, 0.035) * np.array([1, 0, -1.2])))
    saturation = np.exp(amount * rng.normal(0, 0.15))
    mixing = (saturation * np.eye(3) + (1 - saturation) / 3) * gains
    image = cv2.pow(np.maximum(cv2.transform(image, mixing) * 2, 1e-4), np.exp(amount * rng.normal(0, 0.07))) / 2
    # Highlights roll off before they clip.
    over = np.clip(image - 0.7, 0, 0.8)
    return image - 0.5 * over * over


def deepen(image: np.ndarray, amount: float) -> np.ndarray:
    """More contrast about mid-grey, with shadows that sink into black."""
    return cv2.pow(np.maximum((image - 0.05 * amount) / (0.55 - 0.05 * amount), 1e-4), 1 + 0.15 * amount) * 0.55


def bloom(image: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Light that spills from what is overexposed."""
    small = cv2.resize(image, None, fx=0.125, fy=0.125, interpolation=cv2.INTER_AREA)
    spill = cv2.GaussianBlur(np.clip(small - 0.85, 0, 1), (0, 0), rng.uniform(0.02, 0.07) * small.shape[1])
    return image + cv2.resize(0.5 * amount * spill, image.shape[1::-1])


def sharpen(color: np.ndarray, amount: float) -> np.ndarray:
    """An unsharp mask, on a uint8 image."""
    return cv2.addWeighted(color, 1 + amount, cv2.GaussianBlur(color, (0, 0), 1.1), -amount, 0)


def compress(color: np.ndarray, amount: float) -> np.ndarray:
    """A uint8 image, through JPEG and back."""
    encoded = cv2.imencode(".jpg", color[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, max(int(100 - 20 * amount), 5)])[1]
    return cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
