"""Results as JSON, with the versions and the machine that gave them."""

import dataclasses
import json
import math
import os
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from v3reg_ros import __version__
from v3reg_ros.evaluation.rates import Rate
from v3reg_ros.runtime.outputs import written_whole

_LIBRARIES = ("numpy", "scipy", "timm", "open3d", "kiss-matcher", "rosbags")


def environment() -> dict[str, Any]:
    """What a figure depends on besides the data and the settings."""
    installed = {name: found.version for name in _LIBRARIES for found in list(metadata.distributions(name=name))[:1]}
    return {
        "versions": {
            "v3reg_ros": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "opencv": cv2.__version__,
            **installed,
        },
        "machine": {
            "architecture": platform.machine(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        },
    }


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON of dataclasses, arrays, paths and rates. What is not finite becomes null."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def write_results(path: Path, kind: str, version: int, results: Mapping[str, Any]) -> None:
    """A JSON file that names its format and carries the environment."""
    with written_whole(path) as draft:
        draft.write_text(to_json({"format": kind, "version": version, **environment(), **results}) + "\n")


def _plain(value: Any) -> Any:
    if isinstance(value, Rate):
        return {"value": value.value, "count": value.count, "total": value.total, "interval": list(value.interval)}
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
