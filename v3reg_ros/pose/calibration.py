"""The fitted coefficients that rank poses, and give a confidence and a covariance. `v3reg calibrate` writes them."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from v3reg_ros.runtime.settings import Settings

SHIPPED = Path(__file__).parent / "calibrations"
_NAMES_OF_VERSION_1 = {
    "camera": "with_image",
    "blind": "without_image",
    "bare": "without_origin",
    "alike": "similar",
    "tone": "luminance",
    "hue": "chroma",
    "violating": "violation",
    "marks": "patches",
    "twin": "alias",
    "lead": "margin",
    "sway": "predicted_rmse",
}


class Linear(Settings):
    """A weighted sum of features, by name."""

    weights: dict[str, float]
    bias: float = 0.0

    def __call__(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.array([features[name] for name in self.weights]).T.dot(list(self.weights.values())).T + self.bias

    def probability(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """With the sum as log odds."""
        return np.exp(-np.logaddexp(0, -self(features)))


class Noise(Settings):
    """The covariance is `scale * area ** -shrink` times the inverse information, plus floors in voxels and radians."""

    scale: float
    shrink: float
    translation: float
    rotation: float

    @property
    def values(self) -> np.ndarray:
        return np.array([self.scale, self.shrink, self.translation, self.rotation])


class Coefficients(Settings):
    """proposed, shortlisted, final: rank the poses at each step of the search.
    confidence: the log odds of each condition that the best pose must meet to be right.
    tracking: the log odds that a pose that was only refined is right.
    """

    proposed: Linear
    shortlisted: Linear
    final: Linear
    confidence: tuple[Linear, ...] = Field(min_length=1)
    tracking: Linear
    noise: Noise


class Calibration(Settings):
    """Coefficients for each of `pair.KINDS`. weights: the digest of the network that they were fitted for, if known."""

    version: Literal[2]
    weights: str | None
    with_image: Coefficients
    without_image: Coefficients
    without_origin: Coefficients


def load_calibration(name: str) -> Calibration:
    """A shipped calibration by name, or a JSON file by path."""
    path = {path.stem: path for path in SHIPPED.glob("*.json")}.get(name, Path(name).expanduser())
    if not path.is_file():
        raise ValueError(f"there is no calibration '{name}': choose indoor or outdoor, or give a JSON file")
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] == 1:
            renamed = re.sub("[a-z]+", lambda word: _NAMES_OF_VERSION_1.get(word[0], word[0]), json.dumps(stored))
            stored = json.loads(renamed) | {"version": 2, "weights": None}
        return Calibration.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a calibration of version 1 or 2: write one with `v3reg calibrate`") from error


def check_weights(name: str, calibration: Calibration, digest: str) -> None:
    """Refuse a user's calibration that was fitted for other weights. A shipped one serves until there is a refit."""
    if calibration.weights in (None, digest):
        return
    fault = f"the calibration '{name}' was fitted for other weights: refit it with `v3reg calibrate`"
    if name not in (path.stem for path in SHIPPED.glob("*.json")):
        raise ValueError(f"{fault}, or give the weights that it was fitted for")
    logging.getLogger("v3reg").warning("v3reg: %s", fault)
