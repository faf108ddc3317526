"""A run's whole state in one safetensors file, which is replaced atomically and never unpickled."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from v3reg_ros.model.weights import flatten_settings, read_tensors, write_tensors
from v3reg_ros.training.config import Recipe

_FORMAT = "v3reg-checkpoint 1"
# A run may be resumed with these changed, since they do not alter what it learns.
_FREE = (
    "pose.",
    "model.matching.local_poses",
    "training.workers",
    "training.checkpoint_every",
    "model.fusion.first_pose",
)


@dataclass
class Progress:
    """step: how many are done. history: each validation's step and figures. scaler: fp16's loss scale."""

    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(
    path: Path, recipe: Recipe, progress: Progress, parameters: dict[str, Tensor], optimizer: torch.optim.Optimizer
) -> None:
    state = optimizer.state_dict()["state"]
    moments = {f"optimizer/{index}/{name}": value for index in state for name, value in state[index].items()}
    facts = {"recipe": recipe.model_dump(mode="json"), "progress": asdict(progress)}
    write_tensors(path, parameters | moments, _FORMAT, facts)


def stored_recipe(path: Path) -> Recipe:
    return _recipe(read_tensors(path, _FORMAT)[1])


def _recipe(facts: dict[str, Any]) -> Recipe:
    """Release 0.1.0 stored a setting that is gone."""
    tree = {name: value for name, value in facts["recipe"].items() if name not in ("cuda_graphs", "pose")}
    return Recipe.model_validate(tree)


@torch.no_grad()
def load_checkpoint(
    path: Path, recipe: Recipe, parameters: dict[str, Tensor], optimizer: torch.optim.Optimizer
) -> Progress:
    tensors, facts = read_tensors(path, _FORMAT)
    stored = dict(flatten_settings(_recipe(facts).model_dump(mode="json")))
    given = dict(flatten_settings(recipe.model_dump(mode="json")))
    for name in sorted(stored.keys() | given.keys()):
        if stored.get(name) != given.get(name) and not name.startswith(_FREE):
            raise ValueError(
                f"{path.parent} holds a run with {name} = {stored.get(name)}, not {given.get(name)}: "
                "give the same settings to resume it, or another folder"
            )
    for name, parameter in parameters.items():
        parameter.copy_(tensors.pop(name))
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        _, index, name = key.split("/")
        state[int(index)][name] = value.clone()
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
    return Progress(**facts["progress"])
