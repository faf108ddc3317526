"""Every setting of the registrar, as one typed tree. The defaults are the indoor preset."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

PRESETS = Path(__file__).parent / "presets"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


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


class VisionConfig(Settings):
    backbone: str = Field("vit_small_patch14_dinov2.lvd142m", description="A timm vision transformer.")
    layer: int = Field(6, ge=1, description="The block whose tokens are used, from 1. Later ones are not loaded.")
    tokens: int = Field(432, ge=16, le=16_384, description="Images are resized to about this many patches.")


class KPConvConfig(Settings):
    widths: tuple[PositiveInt, ...] = Field(
        (32, 64, 128), min_length=3, max_length=4, description="Channels of each stage. A fourth runs at half a voxel."
    )
    blocks: int = Field(1, ge=1, description="Residual blocks in each stage, after the strided one.")
    neighbours: int = Field(16, ge=4, le=64, description="Points under each convolution.")
    radius: float = Field(2.5, gt=0, description="Convolution radius, in the stage's voxels.")


class FusionConfig(Settings):
    hidden: int = Field(32, ge=1, description="Hidden width of TACGAF's gate and projection.")
    residual_clip: float = Field(0.1, gt=0, description="The first pose's residual is clipped here, in metres.")


class TransformerConfig(Settings):
    width: int = Field(64, ge=4, description="Channels inside the transformer; a multiple of four times the heads.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    blocks: int = Field(2, ge=1, description="Pairs of self- and cross-attention.")

    @model_validator(mode="after")
    def _divisible(self) -> TransformerConfig:
        if self.width % (4 * self.heads):
            raise ValueError("width is not a multiple of four times heads")
        return self


class MatchingConfig(Settings):
    patch_pairs: int = Field(256, ge=1, le=8192, description="Superpoint matches that go on to fine matching.")
    patch_size: int = Field(24, ge=4, le=128, description="Points in a superpoint's patch.")
    top_k: int = Field(3, ge=1, le=4, description="A fine match is among the best k of both its points.")
    sinkhorn_rounds: int = Field(5, ge=1, description="Rounds of optimal transport.")
    max_matches: int = Field(2000, ge=3, description="Matches that the network returns.")


class ModelConfig(Settings):
    width: int = Field(256, ge=64, description="Channels of the fused features.")
    vision: VisionConfig = VisionConfig()
    kpconv: KPConvConfig = KPConvConfig()
    fusion: FusionConfig = FusionConfig()
    transformer: TransformerConfig = TransformerConfig()
    matching: MatchingConfig = MatchingConfig()


class PoseConfig(Settings):
    matches: int = Field(1500, ge=3, le=10_000, description="The best matches that enter the consistency graph.")
    hypotheses: int = Field(200, ge=1, le=5000, description="Poses proposed from the consistency graph.")
    shortlist: int = Field(24, ge=2, le=500, description="Distinct poses that get a coarse refinement.")
    finalists: int = Field(6, ge=2, le=100, description="Distinct poses that get a dense refinement.")
    min_confidence: float = Field(0.9, ge=0, le=1, description="A pose is accepted from this confidence up.")


class Config(Settings):
    surface: SurfaceConfig = SurfaceConfig()
    model: ModelConfig = ModelConfig()
    pose: PoseConfig = PoseConfig()


def load_config(preset: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """A preset by name or YAML path, with overrides by dotted name: `{"pose.min_confidence": 0.99}`."""
    shipped = {path.stem: path for path in PRESETS.glob("*.yaml")}
    path = shipped.get(str(preset).lower(), Path(preset))
    if not path.is_file():
        raise ValueError(f"there is no preset '{preset}': choose {' or '.join(sorted(shipped))}, or give a YAML file")
    try:
        tree = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    for name, value in (overrides or {}).items():
        tree = _with_setting(tree, name.split("."), value)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'the file'}: {fault['msg']}" for fault in error.errors())
        raise ValueError(f"bad settings in {preset}: {'; '.join(faults)}") from error


def _with_setting(tree: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    branch = tree if isinstance(tree, dict) else {}
    return {**branch, keys[0]: _with_setting(branch.get(keys[0]), keys[1:], value)}
