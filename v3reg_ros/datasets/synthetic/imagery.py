"""Textures by name and seed, cut from an asset pack's photographs or drawn by formula."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from v3reg_ros.datasets.synthetic.assets import Assets
from v3reg_ros.datasets.synthetic.ranging import blotches
from v3reg_ros.datasets.synthetic.textures import SIZE, TEXTURES, random_color, write


def draw_texture(name: str, seed: int, assets: Assets | None) -> np.ndarray:
    """(H, W, 3) uint8 RGB. For a pack's "photo" or "texture", the seed is its number."""
    if name in TEXTURES:
        return _drawn(name, seed)
    assert assets is not None
    if name in ("photo", "texture"):
        return assets.image(name, seed)
    return np.ascontiguousarray(_FROM_PHOTOS[name](np.random.default_rng(seed), assets))


@lru_cache(maxsize=256)
def _drawn(name: str, seed: int) -> np.ndarray:
    drawn = (np.clip(TEXTURES[name](np.random.default_rng(seed)), 0, 1) * 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(drawn, (SIZE, SIZE, 3)))


def _crop(rng: Generator, assets: Assets, sides: tuple[float, float], size: int) -> np.ndarray:
    """A square of a photo, whose side is within `sides` of the photo's height, with its colours changed."""
    photo = assets.image("photo", int(rng.integers(assets.photo_count)))
    side = int(rng.uniform(*sides) * len(photo))
    top, left = rng.integers(np.array(photo.shape[:2]) - side + 1)
    crop = photo[top : top + side, left : left + side][:, :: rng.choice((-1, 1))]
    hsv = cv2.cvtColor(cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(rng.integers(256) * (rng.random() < 0.3))
    hsv[..., 1] = cv2.convertScaleAbs(hsv[..., 1], alpha=rng.uniform(0.3, 1.4))
    hsv[..., 2] = cv2.convertScaleAbs(hsv[..., 2], alpha=rng.uniform(120, 175) / max(float(hsv[..., 2].mean()), 60))
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def _picture(rng: Generator, assets: Assets) -> np.ndarray:
    return _crop(rng, assets, (0.3, 1), 160)


def _view(rng: Generator, assets: Assets) -> np.ndarray:
    """Hazy shapes outside a window."""
    grey = cv2.cvtColor(_crop(rng, assets, (0.3, 1), 96), cv2.COLOR_RGB2GRAY)[..., None] / 255
    shadows = rng.uniform(20, 110) * np.array([rng.uniform(0.8, 1.1), 1, rng.uniform(0.7, 1.2)])
    return (shadows + grey * (255 - shadows)).astype(np.uint8)


def _scribble(rng: Generator, assets: Assets) -> np.ndarray:
    """A whiteboard."""
    image = cv2.resize(_grain(rng, assets), (320, 240)) // 2 + 130
    for _ in range(rng.integers(25)):
        ink, at = 255 * random_color(rng, 1, (0.1, 0.6)), rng.integers((280, 230))
        if rng.random() < 0.6:
            write(rng, image[:, : at[0] + rng.integers(20, 120)], tuple(at.tolist()), rng.uniform(0.25, 0.5), ink)
        else:
            line = at + rng.normal(0, 12, (rng.integers(2, 9), 2)).cumsum(axis=0)
            cv2.polylines(image, [line.astype(np.int32)], False, ink.tolist(), 1, cv2.LINE_AA)
    return image


def _creases(rng: Generator, assets: Assets) -> np.ndarray:
    """The light and shade of wrinkled cloth."""
    ridges = sum(abs(blotches(rng, (128, 128), count)) / count for count in (4, 9, 17))
    shade = cv2.Sobel(np.pad(ridges, (0, 128), "symmetric"), -1, 1, 0)
    return np.repeat(215 + 40 * np.tanh(shade / shade.std() * rng.uniform(0.2, 0.7))[..., None], 3, 2).astype(np.uint8)


def _label(rng: Generator, assets: Assets) -> np.ndarray:
    """A poster, a cover or a packet: a picture with lettering."""
    image, paper = _crop(rng, assets, (0.2, 0.8), 160), 255 * random_color(rng, 0.95, (0.2, 1))
    for _ in range(rng.integers(1, 4)):
        top, height = int(rng.integers(130)), int(rng.integers(12, 50))
        image[top : top + height] = paper
        write(rng, image, (6, top + int(0.8 * height)), height / 45, np.full(3, 20 if paper.mean() > 128 else 240))
    return image


def _mirrored(rng: Generator, assets: Assets) -> np.ndarray:
    """An ornament that repeats without a seam, for rugs and cloth."""
    quarter = _crop(rng, assets, (0.15, 0.6), 96)
    if rng.random() < 0.5:
        quarter = np.minimum(quarter, quarter.transpose(1, 0, 2))
    quarter = cv2.addWeighted(quarter, share := rng.uniform(0.25, 1), cv2.blur(quarter, (95, 95)), 1 - share, 0)
    return np.pad(quarter, ((0, 96), (0, 96), (0, 0)), "symmetric")


def _grain(rng: Generator, assets: Assets) -> np.ndarray:
    """A photograph's fine detail alone, faint and nearly white: marks, veins and wear."""
    crop = cv2.blur(_crop(rng, assets, (0.3, 1), 192).astype(np.float32), (int(rng.choice((1, 1, 25))), 1))
    detail = (crop - cv2.blur(crop, (15, 15))).mean(axis=2, keepdims=True)
    return np.repeat(220 + 30 * np.tanh(detail / (detail.std() + 1) * rng.uniform(0.1, 0.6)), 3, 2).astype(np.uint8)


def _spines(rng: Generator, assets: Assets) -> np.ndarray:
    """A row of books."""
    source, image, left = np.rot90(_label(rng, assets)), np.full((160, 256, 3), 15, np.uint8), 0
    while left < 250:
        width, start = min(int(rng.integers(5, 18)), 256 - left), int(rng.integers(140))
        share, cloth = rng.uniform(0.1, 0.8), 255 * random_color(rng, 0.9, (0.1, 1))
        top = int(rng.integers(35))
        image[top:, left + 1 : left + width] = share * source[top:, start + 1 : start + width] + (1 - share) * cloth
        left += width
    return image


_FROM_PHOTOS = {
    draw.__name__[1:]: draw for draw in (_picture, _view, _scribble, _creases, _label, _mirrored, _grain, _spines)
}
