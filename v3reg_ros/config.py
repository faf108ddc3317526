"""Every setting of the registrar, as one typed tree. The defaults are the indoor preset."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import Field, ValidationError, model_validator

from v3reg_ros.model.config import ModelConfig
from v3reg_ros.runtime.settings import Settings

PRESETS = Path(__file__).parent / "presets"


class SurfaceConfig(Settings):
    voxel: float = Field(0.06, gt=0, description="Spacing of the matched points in metres, while their count fits.")
    min_points: int = Field(1200, ge=100, description="Below this many points the voxel shrinks, to an eighth at most.")
    max_points: int = Field(2400, ge=100, le=50_000, description="Above this many points the voxel grows.")
    max_range: float = Field(30.0, gt=0, description="Points further from the sensor, in metres, are ignored.")
    match_ground: bool = Field(True, description="Match the ground too. It always serves refinement.")

    @model_validator(mode="after")
    def _ordered(self) -> SurfaceConfig:
        if self.min_points > self.max_points:
            raise ValueError("min_points is above max_points")
        return self

    def like(self, voxel: float) -> SurfaceConfig:
        """For a frame beside one that has this voxel. A looser budget spares nearly all the search for another."""
        return self.model_copy(
            update={"voxel": voxel, "min_points": self.min_points // 2, "max_points": self.max_points * 3 // 2}
        )


class PoseConfig(Settings):
    matches: int = Field(450, ge=3, le=10_000, description="The best matches that enter the consistency graph.")
    consensus_poses: int = Field(28, ge=1, le=2000, description="Poses proposed from the consistency graph.")
    voted_poses: int = Field(64, ge=1, le=2000, description="Poses proposed by votes under aligned planes.")
    shortlist: int = Field(12, ge=2, le=500, description="Distinct poses that get a coarse refinement, at most.")
    coarse_steps: int = Field(6, ge=1, le=50, description="Gauss-Newton steps of the coarse refinement.")
    finalists: int = Field(4, ge=2, le=100, description="Distinct poses that get a dense refinement, at most.")
    rematch: int = Field(1, ge=0, le=10, description="Rounds of matching again under a likely pose that is not sure.")
    min_confidence: float = Field(0.93, ge=0, le=1, description="A pose is accepted from this confidence up.")
    calibration: str = Field("indoor", description="indoor, outdoor, or a file that `v3reg calibrate` wrote.")


class Config(Settings):
    surface: SurfaceConfig = SurfaceConfig()
    model: ModelConfig = ModelConfig()
    pose: PoseConfig = PoseConfig()


Schema = TypeVar("Schema", bound=Config)


def locate_preset(preset: str | Path) -> Path:
    """The YAML file of a preset, given by name or by path."""
    shipped = {path.stem: path for path in PRESETS.glob("*.yaml")}
    path = shipped.get(str(preset).lower(), Path(preset).expanduser())
    if not path.is_file():
        raise ValueError(f"there is no preset '{preset}': choose {' or '.join(sorted(shipped))}, or give a YAML file")
    return path


def locate_weights(preset: str | Path, weights: str | Path | None) -> Path | None:
    """The weights to load: the given file, none for "untrained", and by default those beside the preset's YAML."""
    if weights:
        return None if str(weights) == "untrained" else Path(weights).expanduser()
    beside = locate_preset(preset).with_suffix(".safetensors")
    return beside if beside.is_file() else None


def load_config(
    preset: str | Path,
    overrides: Mapping[str, Any] | None = None,
    schema: type[Schema] = Config,  # type: ignore[assignment]
    defaults: Mapping[str, Any] | None = None,
) -> Schema:
    """A preset by name or YAML path, with overrides by dotted name: `{"pose.min_confidence": 0.99}`.

    defaults: in place of the schema's, for what neither gives.
    """
    path = locate_preset(preset)
    try:
        tree = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if isinstance(tree, dict) and "training" not in schema.model_fields:
        tree.pop("training", None)
    for name, value in (overrides or {}).items():
        tree = _with_setting(tree, name.split("."), value)
    for name, value in (defaults or {}).items():
        tree = _with_default(tree, name.split("."), value)
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'the file'}: {fault['msg']}" for fault in error.errors())
        raise ValueError(f"bad settings in {preset}: {'; '.join(faults)}") from error


def _with_default(tree: Any, keys: list[str], value: Any) -> Any:
    if not (keys and isinstance(tree, dict)):
        return tree
    return {**tree, keys[0]: _with_default(tree.get(keys[0], {} if keys[1:] else value), keys[1:], value)}


def _with_setting(tree: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    branch = tree if isinstance(tree, dict) else {}
    return {**branch, keys[0]: _with_setting(branch.get(keys[0]), keys[1:], value)}
