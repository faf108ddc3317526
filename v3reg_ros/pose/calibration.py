"""All that the pose stage learns: the verifiers, the confidence and the covariance. `v3reg calibrate` writes it."""

from __future__ import annotations

import copy
import json
import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from v3reg_ros.pose.contact import ODDS
from v3reg_ros.pose.pair import KINDS
from v3reg_ros.pose.verifier import WIDTHS, Verifier
from v3reg_ros.runtime.outputs import written_whole
from v3reg_ros.runtime.settings import Settings

if TYPE_CHECKING:
    from v3reg_ros.config import Config

Features = dict[str, np.ndarray]

SHIPPED = Path(__file__).parent / "calibrations"
FORMAT = "v3reg-calibration 3"
_KINDS_OF_VERSION = {1: ("camera", "blind", "bare"), 2: KINDS}
_logger = logging.getLogger("v3reg")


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
    """The sizes of a covariance's terms; see `covariance.sized`.

    Noise gives `scale * area ** -shrink` times the inverse information, and floors in voxels and radians.
    The sensor's own errors give a `warp` of the surface and a `shift`, as shares of the range, and a `turn`.
    Their variance is `(1 - overlap) ** fade` times that.
    """

    scale: float
    shrink: float
    translation: float
    rotation: float
    warp: float
    shift: float
    turn: float
    fade: float


class Coefficients(Settings):
    """confidence: the log odds of each condition that the best pose must meet to be right.
    tracking: the log odds that a pose that was only refined is right.
    """

    confidence: tuple[Linear, ...] = Field(min_length=1)
    tracking: Linear
    noise: Noise


@dataclass(frozen=True, eq=False)
class Calibration:
    """verifiers: for each step of the search. coefficients: for each of `pair.KINDS`.
    weights: the digest of the network that they were fitted for.
    """

    verifiers: Mapping[str, Verifier]
    coefficients: Mapping[str, Coefficients]
    weights: str

    def without_odds(self) -> Calibration:
        """For another network, whose odds may have any scale. It reads only how that one's keys compare."""
        verifiers = copy.deepcopy(self.verifiers)
        for verifier in verifiers.values():
            verifier.get_parameter("branches.network.first.weight").data[:, ODDS] = 0
        return replace(self, verifiers=verifiers)

    @property
    def digest(self) -> str:
        tensors, facts = self._contents()
        checksum = zlib.crc32(facts.encode())
        for _, tensor in sorted(tensors.items()):
            checksum = zlib.crc32(tensor.numpy().tobytes(), checksum)
        return f"{checksum:08x}"

    def save(self, path: Path) -> None:
        tensors, facts = self._contents()
        with written_whole(path) as draft:
            draft.write_bytes(save(tensors, {"format": FORMAT, "facts": facts, "digest": self.digest}))

    def _contents(self) -> tuple[dict[str, torch.Tensor], str]:
        coefficients = {kind: it.model_dump(mode="json") for kind, it in self.coefficients.items()}
        return nn.ModuleDict(self.verifiers).state_dict(), json.dumps({"weights": self.weights, **coefficients})


def calibration_for(config: Config, digest: str) -> Calibration:
    """The one that the settings name, for a network's weights.

    One that was fitted for other weights is refused, unless its verifiers are the shipped ones. Those serve until
    there is a refit, without the network's odds.
    """
    name = config.pose.calibration
    calibration = load_calibration(name, "indoor" if config.surface.match_ground else "outdoor")
    if calibration.weights == digest:
        return calibration
    fault = f"the calibration '{name}' was fitted for other weights: refit it with `v3reg calibrate`"
    if (path := _locate(name)).parent != SHIPPED and not _is_json(path):
        raise ValueError(f"{fault}, or give the weights that it was fitted for")
    _logger.warning("v3reg: %s", fault)
    return calibration.without_odds()


def load_calibration(name: str, shipped: str = "indoor") -> Calibration:
    """A shipped calibration by name, or a file by path. shipped: the one that completes a file of version 1 or 2."""
    path = _locate(name)
    try:
        return _migrated(path, load_calibration(shipped)) if _is_json(path) else _read(path)
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a calibration of version 1, 2 or 3: write one with `v3reg calibrate`"
        ) from error


def _locate(name: str) -> Path:
    path = {path.stem: path for path in SHIPPED.glob("*.safetensors")}.get(name, Path(name).expanduser())
    if not path.is_file():
        raise ValueError(f"there is no calibration '{name}': choose indoor or outdoor, or give a file")
    return path


def _is_json(path: Path) -> bool:
    """A safetensors file starts with its header's length, whose upper bytes are zero."""
    with path.open("rb") as file:
        return b"\0" not in file.read(8)


def _read(path: Path) -> Calibration:
    with safe_open(path, "pt") as file:
        header, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if header["format"] != FORMAT:
        raise ValueError(f"it holds {header['format']}")
    # Building a module draws its weights, which must not move the caller's random numbers.
    with torch.random.fork_rng([]):
        verifiers, facts = {step: Verifier(step) for step in WIDTHS}, json.loads(header["facts"])
    nn.ModuleDict(verifiers).requires_grad_(False).load_state_dict(tensors)
    calibration = Calibration(verifiers, {it: Coefficients.model_validate(facts[it]) for it in KINDS}, facts["weights"])
    if calibration.digest != header["digest"]:
        raise ValueError("its numbers have changed")
    return calibration


def _migrated(path: Path, shipped: Calibration) -> Calibration:
    """Versions 1 and 2 weighed features that no longer exist. Their four numbers for noise mean what they did."""
    stored, coefficients = json.loads(path.read_bytes()), {}
    for kind, old in zip(KINDS, _KINDS_OF_VERSION[stored["version"]], strict=True):
        noise = Noise(**vars(shipped.coefficients[kind].noise) | stored[old]["noise"])
        coefficients[kind] = shipped.coefficients[kind].model_copy(update={"noise": noise})
    _logger.warning(
        "v3reg: %s is of version %d: its noise is kept, and the shipped verifier ranks poses and gives the confidence",
        *(path, stored["version"]),
    )
    return replace(shipped, coefficients=coefficients)
