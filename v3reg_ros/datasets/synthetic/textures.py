"""Procedural textures. Each is (SIZE, SIZE, 3) in 0 to 1; those that repeat tile without a seam."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from scipy import fft

SIZE = 256
_V, _U = np.mgrid[:SIZE, :SIZE].astype(np.float32) / SIZE
_HUES = ((5, 10), (25, 12), (38, 12), (205, 15), (215, 15), (130, 100))
_LETTERS = list("aaeeiioouubcdfghklmnnprrsstt")


def random_color(rng: Generator, saturation: float = 0.6, value: tuple[float, float] = (0.3, 0.9)) -> np.ndarray:
    """An RGB colour, at most so saturated. As in made things, warm hues and blues are the most common."""
    hue = rng.normal(*_HUES[rng.integers(len(_HUES))]) % 360
    hsv = np.array([[[hue, saturation * rng.uniform(0.2, 1), rng.uniform(*value)]]], np.float32)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0]


def _noise(rng: Generator, slope: float, stretch: float = 1) -> np.ndarray:
    """Unit-variance noise whose amplitude falls as frequency ** -slope, drawn out along the rows."""
    frequency = np.hypot(fft.fftfreq(SIZE)[:, None], stretch * fft.rfftfreq(SIZE)).astype(np.float32)
    spectrum = rng.standard_normal((SIZE, SIZE + 2), np.float32).view(np.complex64)
    spectrum[0, 0] = 0
    field = fft.irfft2(spectrum * (frequency + np.float32(2 / SIZE)) ** -slope)
    return (field / field.std())[..., None]


def _courses(rng: Generator, rows: int, columns: int, stagger: float, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """A random value for each block of a bond, and the mask of its joints, `gap` texels wide."""
    row, v = np.divmod(_V * rows, 1)
    column, u = np.divmod(_U * columns + stagger * row, 1)
    values = rng.standard_normal((rows, columns), np.float32)[row.astype(int), column.astype(int) % columns]
    return values[..., None], ((u * SIZE < gap * columns) | (v * SIZE < gap * rows))[..., None]


def _canvas(color: np.ndarray | float) -> np.ndarray:
    return np.full((SIZE, SIZE, 3), color, np.float32)


def write(rng: Generator, image: np.ndarray, at: tuple[int, int], scale: float, color: np.ndarray) -> None:
    words = " ".join("".join(rng.choice(_LETTERS, rng.integers(2, 8))) for _ in range(int(1 + 2 / scale)))
    font, thickness = int(rng.integers(5)), int(1 + 1.6 * scale)
    cv2.putText(image, words.upper() if scale > 0.7 else words, at, font, scale, color.tolist(), thickness)


def _plain(rng: Generator) -> np.ndarray:
    return _canvas(0.96)


def _paint(rng: Generator) -> np.ndarray:
    return 0.96 + 0.008 * _noise(rng, 1.0)


def _wood(rng: Generator) -> np.ndarray:
    rings = np.sin(2 * np.pi * rng.integers(8, 20) * _V[..., None] + 4 * _noise(rng, 2.6, 4))
    return 0.86 + (0.035 * rings + 0.05 * _noise(rng, 1.0, 14)) * np.array([0.9, 1.1, 1.3], np.float32)


def _planks(rng: Generator) -> np.ndarray:
    tone, joint = _courses(rng, int(rng.integers(9, 16)), int(rng.integers(1, 4)), rng.uniform(0.3, 0.7), 1)
    return (0.86 + 0.04 * _noise(rng, 0.8, 12) + 0.055 * tone) * (1 - 0.25 * joint)


def _tiles(rng: Generator) -> np.ndarray:
    count = 2 * int(rng.integers(2, 5))
    tone, joint = _courses(rng, count, count, 0.5 * (rng.random() < 0.3), 1.5)
    return np.where(joint, 0.6, 0.9 + rng.uniform(0.01, 0.05) * tone + 0.025 * _noise(rng, 1.3))


def _brick(rng: Generator) -> np.ndarray:
    tone, joint = _courses(rng, 20, 7, 0.5, 2)
    return np.where(joint, 0.85, (0.7 + 0.07 * tone) * np.array([1.1, 0.85, 0.75])) + 0.04 * _noise(rng, 0.8)


def _fabric(rng: Generator) -> np.ndarray:
    return 0.86 + 0.04 * _noise(rng, 0.3) + 0.025 * _noise(rng, 1.8)


def _stone(rng: Generator) -> np.ndarray:
    return 0.85 + 0.06 * _noise(rng, 0.9)


def _pattern(rng: Generator) -> np.ndarray:
    """Stripes, checks or a printed repeat."""
    count = int(rng.integers(3, 9))
    u, v = (np.sin(2 * np.pi * count * axis)[..., None] for axis in (_U, _V))
    figure = (np.sign(u), (np.sign(u) + np.sign(v)) / 2, np.sign(u + v - 0.6), np.sign(u * v + 0.3))[rng.integers(4)]
    return (0.84 + figure * (0.04 + 0.14 * random_color(rng, 0.9))) * (1 + 0.03 * _noise(rng, 0.4))


def _rug(rng: Generator) -> np.ndarray:
    palette = np.stack([random_color(rng, 0.65, (0.25, 0.85)) for _ in range(5)])
    figure = np.digitize(_noise(rng, rng.uniform(1.8, 3))[..., 0], [-0.9, 0.2, 0.7, 1.3])
    if rng.random() < 0.7:
        figure = np.pad(figure[: SIZE // 2, : SIZE // 2], (0, SIZE // 2), "symmetric")
    edge = 0.5 - np.maximum(abs(_U - 0.5), abs(_V - 0.5))
    figure = np.where(edge < 0.1, rng.integers(5, size=18)[(edge * 35).astype(int)], figure)
    return palette[figure] * (1 + 0.06 * _noise(rng, 0.3))


def _foliage(rng: Generator) -> np.ndarray:
    return 0.7 + 0.19 * _noise(rng, 0.9) * np.array([1.2, 1, 0.8], np.float32)


def _abstract(rng: Generator) -> np.ndarray:
    palette = [random_color(rng, 0.9, (0.15, 1)).tolist() for _ in range(6)]
    image = _canvas(random_color(rng, 0.3, (0.7, 1)))
    for radius in np.geomspace(80, 8, rng.integers(8, 40)):
        centre, color = rng.integers(SIZE, size=2), palette[rng.integers(6)]
        if rng.random() < 0.4:
            cv2.circle(image, centre.tolist(), int(radius), color, -1)
        else:
            cv2.fillPoly(image, [(centre + rng.normal(0, radius, (3, 2))).astype(np.int32)], color)
    return image


def _landscape(rng: Generator) -> np.ndarray:
    clouds, grain = _noise(rng, 1.8, 3), _noise(rng, 1.1)
    image = np.array([0.5, 0.68, 0.92], np.float32) + 0.5 * _V[..., None] + 0.07 * clouds
    for layer in range(4):
        ridge = 0.4 + 0.14 * layer + 0.06 * _noise(rng, 1.9)[0, :, 0]
        color = (np.array([0.5, 0.6, 0.45]) + rng.normal(0, 0.04, 3)) * (1.1 - 0.17 * layer)
        image = np.where((ridge < _V)[..., None], color * (1 + 0.05 * (layer + 1) * grain), image)
    return image


def _poster(rng: Generator) -> np.ndarray:
    paper = random_color(rng, 0.8, (0.15, 1))
    image, ink = _canvas(paper), np.full(3, 0.08 if paper.mean() > 0.5 else 0.95)
    top, height = rng.integers(55, 80), rng.integers(80, 130)
    image[top : top + height, 16:-16] = _abstract(rng)[:height, 16:-16]
    write(rng, image, (14, 44), rng.uniform(0.9, 1.5), ink)
    for row in range(top + height + 20, SIZE - 8, 18):
        write(rng, image, (16, row), 0.5, ink)
    return image


def _page(rng: Generator) -> np.ndarray:
    image = _canvas(0.95)
    for row in range(30, SIZE - 20, 13):
        if rng.random() < 0.8:
            write(rng, image[:, : rng.integers(150, 235)], (22, row), 0.35, np.full(3, 0.25))
    top, left = rng.integers(20, 150, 2)
    image[top : top + 70, left : left + 85] = _abstract(rng)[:210:3, :255:3]
    return image


def _books(rng: Generator) -> np.ndarray:
    """A row of spines."""
    image, left = _canvas(0.08), 0
    while left < SIZE:
        width, color = int(rng.integers(6, 17)), random_color(rng, 0.85, (0.2, 0.95))
        spine = image[:, left + 1 : left + width]
        spine[:] = color
        for top in rng.integers(SIZE, size=3):
            title = spine[top : top + rng.integers(4, 40), 2:-2]
            title[rng.random(len(title)) < 0.7] = 0.9 if color.mean() < 0.5 else 0.15
        left += width
    return image


def _keys(rng: Generator) -> np.ndarray:
    tone, joint = _courses(rng, 5, 15, 0.3, 5)
    return np.where(joint, 0.3, 0.85 + 0.04 * tone)


def _facade(rng: Generator) -> np.ndarray:
    """Four storeys of four windows."""
    wall = random_color(rng, 0.4, (0.55, 0.95)) * np.array([1.05, 0.97, 0.88]) * (0.95 + 0.03 * _noise(rng, 1.0))
    u, v = (abs(axis * 4 % 1 - 0.5)[..., None] for axis in (_U, _V))
    edge = np.maximum(u - rng.uniform(0.15, 0.36), v - rng.uniform(0.2, 0.3))
    glass = np.array([0.2, 0.25, 0.3]) * (1 + 0.3 * _courses(rng, 4, 4, 0, 0)[0] + 0.2 * _noise(rng, 1.5))
    image = np.where(edge < 0.03, rng.choice([0.92, 0.92, 0.3]), wall * (1 - 0.15 * (v > 0.47)))
    return np.where((edge < 0) & (u > 0.012), glass, image)


TEXTURES: dict[str, Callable[[Generator], np.ndarray]] = {
    draw.__name__[1:]: draw
    for draw in (
        *(_plain, _paint, _wood, _planks, _tiles, _brick, _fabric, _stone, _pattern, _rug),
        *(_foliage, _abstract, _landscape, _poster, _page, _books, _keys, _facade),
    )
}
