"""Trained weights as a safetensors file that says which network it fits."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from v3reg_ros.model.config import ModelConfig
from v3reg_ros.model.network import V3Reg
from v3reg_ros.runtime.outputs import written_whole

FORMAT = "v3reg-weights 1"
# These change how the weights are used, and not what they mean.
_RUN_TIME = ("matching.", "vision.tokens", "fusion.residual_clip", "fusion.first_pose", "kpconv.neighbours")
_BACKBONE = "backbone."


def write_tensors(path: Path, tensors: Mapping[str, Tensor], kind: str, facts: Mapping[str, Any]) -> None:
    """Write a safetensors file whole or not at all. `kind` names the format and its version."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with written_whole(path) as draft:
        draft.write_bytes(save(stored, {"format": kind, "facts": json.dumps(facts), "digest": _digest(stored)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and facts of a file that `write_tensors` wrote as this kind."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}: give one that `v3reg train` wrote")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != kind:
                found = header.get("format", "an unknown format")
                raise ValueError(f"{path} holds {found}, not {kind}: give a file that this version of v3reg wrote")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if "digest" in header and header["digest"] != _digest(tensors):
                raise SafetensorError("its tensors have changed")
            return tensors, json.loads(header["facts"])
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: copy or make it again") from error


def save_weights(network: V3Reg, path: Path, backbone: nn.Module | None = None) -> None:
    """Give the backbone only if it was fine-tuned."""
    tensors = {**network.state_dict(), **(backbone.state_dict(prefix=_BACKBONE) if backbone else {})}
    write_tensors(path, tensors, FORMAT, {"model": network.config.model_dump(mode="json")})


def load_weights(network: V3Reg, path: Path, backbone: nn.Module | None = None) -> bool:
    """Fill the network, and the backbone if the file holds a fine-tuned one, which the result tells.

    On an error neither changes.
    """
    tensors, facts = read_tensors(path, FORMAT)
    stored = _settings(facts)
    for name, value in flatten_settings(network.config.model_dump(mode="json")):
        if stored.get(name) != value and not name.startswith(_RUN_TIME):
            raise ValueError(
                f"{path} was trained with model.{name} = {stored.get(name)}, but it is set to {value}: "
                "change the setting, train new weights, or choose the weights 'untrained'"
            )
    targets = network.state_dict()
    tuned = any(name.startswith(_BACKBONE) for name in tensors)
    if tuned:
        if backbone is None:
            raise ValueError(f"{path} holds a fine-tuned backbone too: give the backbone that it should fill")
        targets.update(backbone.state_dict(prefix=_BACKBONE))
    fits = {name: tensor.shape for name, tensor in tensors.items()} == {n: t.shape for n, t in targets.items()}
    if not fits or not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError(f"{path} is damaged: its tensors are not finite or do not fit its settings; train it again")
    for name, tensor in tensors.items():
        targets[name].copy_(tensor)
    return tuned


def shape_of(path: Path | None) -> dict[str, Any]:
    """The settings that a file's weights need, by dotted name. None need none."""
    stored = _settings(read_tensors(path, FORMAT)[1]) if path else {}
    return {f"model.{name}": value for name, value in stored.items() if not name.startswith(_RUN_TIME)}


def _settings(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Those that came after a file was written are as by default."""
    return dict(flatten_settings(ModelConfig().model_dump(mode="json"))) | dict(
        flatten_settings(facts.get("model", {}))
    )


def digest_of(network: V3Reg) -> str:
    """Names the network's weights."""
    return _digest(network.state_dict())


def _digest(tensors: Mapping[str, Tensor]) -> str:
    checksum = 0
    for _, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy(), checksum)
    return f"{checksum:08x}"


def flatten_settings(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting of a tree by its dotted name."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
