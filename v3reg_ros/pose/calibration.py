"""The fitted coefficients that rank poses, and give a confidence and a covariance. `v3reg calibrate` writes them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field, ValidationError
from torch import Tensor

from v3reg_ros.runtime.settings import Settings

SHIPPED = Path(__file__).parent / "calibrations"


class Linear(Settings):
    """A weighted sum of cues, by name."""

    weights: dict[str, float]
    bias: float = 0.0

    def __call__(self, cues: Mapping[str, Tensor]) -> Tensor:
        values = torch.stack([cues[name] for name in self.weights], dim=-1)
        return values @ values.new_tensor(list(self.weights.values())) + self.bias


class Noise(Settings):
    """The covariance is `scale * area ** -shrink` times the inverse information, plus floors in voxels and radians."""

    scale: float
    shrink: float
    translation: float
    rotation: float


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
    """camera: for two frames with usable images. blind: without. bare: where a sensor's position is unknown."""

    version: Literal[1]
    camera: Coefficients
    blind: Coefficients
    bare: Coefficients


def load_calibration(name: str) -> Calibration:
    """A shipped calibration by name, or a JSON file by path."""
    path = {path.stem: path for path in SHIPPED.glob("*.json")}.get(name, Path(name).expanduser())
    if not path.is_file():
        raise ValueError(f"there is no calibration '{name}': choose indoor or outdoor, or give a JSON file")
    try:
        return Calibration.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise ValueError(f"{path} is not a calibration of version 1: write one with `v3reg calibrate`") from error
