"""A recipe: a preset, and how to train its network."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from v3reg_ros.config import Config
from v3reg_ros.runtime.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]


class AugmentationConfig(Settings):
    rotation: float = Field(360.0, ge=0, le=360, description="The largest turn of a view, in degrees.")
    scale: float = Field(0.1, ge=0, lt=1, description="A clip is scaled by 1 plus or minus up to this.")
    jitter: NonNegativeFloat = Field(0.1, description="The largest deviation of the points' noise, in voxels.")
    color: NonNegativeFloat = Field(1.0, description="Changes of exposure, contrast and hue; 0 is none.")
    mirror: Share = Field(0.5, description="The share of clips that are mirrored.")
    crop: Share = Field(0.0, description="The share of clips cut down to what the camera sees.")
    zoom: Share = Field(0.0, description="The share of views cut down to a part of their first image.")
    cameraless: Share = Field(0.0, description="The share of clips prepared without images, which is quicker.")


class DataConfig(Settings):
    generated: dict[str, PositiveInt] = Field({}, description="Clips of each kind of generated scene.")
    clips_per_recording: PositiveInt = Field(24, description="Each is another choice of views and augmentation.")
    validation_clips: PositiveInt = Field(
        8, description="Clips that are held aside: so many generated, and so many recorded."
    )
    views: int = Field(20, ge=2, le=256, description="Views in a clip.")
    cache: bool = Field(True, description="Prepare each clip once and keep it on disk. Otherwise new ones stream in.")
    new_clips: PositiveFloat = Field(1.0, description="Without the cache: the clips that arrive for each step.")
    pool: PositiveInt = Field(32, description="The latest clips, which stay in the device's memory and are drawn from.")
    fragment: PositiveInt = Field(1, description="Consecutive frames of a recording that are fused into each view.")
    augmentation: AugmentationConfig = AugmentationConfig()


class SamplingConfig(Settings):
    views: int = Field(3, ge=2, le=16, description="Views in a group. Each two of them that overlap are a pair.")
    overlap: tuple[Share, Share] = Field((0.02, 0.3), description="Pairs are drawn mostly from this band, never below.")
    unrelated: Share = Field(0.0, description="The share of a group's other pairs that are kept, to learn to refuse.")
    above_band: Share = Field(0.3, description="How likely a pair above the band is, against one in it.")
    recorded: Share = Field(0.5, description="The share of groups from recordings, where scenes are generated too.")
    drop_camera: Share = Field(0.25, description="The share of groups in which all views, or some, lose their images.")


class LossConfig(Settings):
    """The weight of each term. A term with 0 is not computed."""

    coarse_circle: NonNegativeFloat = Field(0.0, description="Overlap-aware circle loss on superpoints.")
    fine_circle: NonNegativeFloat = Field(0.0, description="Circle loss on points.")
    bce: NonNegativeFloat = Field(0.0, description="Binary cross-entropy of the assignments at both levels.")
    coarse_nll: NonNegativeFloat = Field(1.0, description="Negative log-likelihood of the superpoints' assignment.")
    fine_nll: NonNegativeFloat = Field(1.0, description="The same within patches.")
    contrast: NonNegativeFloat = Field(1.0, description="Each point against all points of the other view.")
    first_pose: NonNegativeFloat = Field(0.3, description="The likelihood of the geometry-only assignment.")
    balance: NonNegativeFloat = Field(0.01, description="The experts' divergence from equal use.")
    circle_scale: PositiveFloat = Field(24.0, description="The circle loss's gamma.")

    @model_validator(mode="after")
    def _any(self) -> LossConfig:
        if not any((self.coarse_circle, self.fine_circle, self.bce, self.coarse_nll, self.fine_nll, self.contrast)):
            raise ValueError("every matching loss has the weight 0")
        return self


class TrainingConfig(Settings):
    steps: PositiveInt = Field(2000, description="Optimiser steps.")
    batch: PositiveInt = Field(1, description="Groups that each process takes at once in a step.")
    rate: PositiveFloat = Field(7e-4, description="AdamW's peak learning rate. From the start, take three times it.")
    warm_up: NonNegativeInt = Field(60, description="Steps in which the rate rises. It then falls as a cosine.")
    weight_decay: NonNegativeFloat = Field(0.02, description="AdamW's, on the matrices.")
    backbone_from: NonNegativeInt | None = Field(None, description="Fine-tune the backbone from this step on.")
    backbone_rate: PositiveFloat = Field(1e-5, description="The backbone's peak learning rate.")
    adapter_rate: NonNegativeFloat = Field(0.0, description="The adapter's. With 0 it stays, which is far quicker.")
    precision: Literal["no", "bf16", "fp16"] = Field("no", description="Mixed precision. fp16 needs a GPU.")
    validate_every: PositiveInt = Field(1000, description="Steps between validations.")
    validation_pairs: PositiveInt = Field(64, description="Held-aside pairs in a validation.")
    checkpoint_every: PositiveInt = Field(250, description="Steps between checkpoints.")
    workers: NonNegativeInt = Field(0, description="Processes that prepare clips, beside each that trains.")
    seed: NonNegativeInt = Field(0, description="Draws the groups. The clips do not depend on it.")
    data: DataConfig = DataConfig()
    sampling: SamplingConfig = SamplingConfig()
    loss: LossConfig = LossConfig()


class Recipe(Config):
    training: TrainingConfig = TrainingConfig()
