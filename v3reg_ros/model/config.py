"""The network's size and switches."""

from __future__ import annotations

from pydantic import Field, PositiveInt, model_validator

from v3reg_ros.settings import Settings


class VisionConfig(Settings):
    backbone: str = Field("vit_small_patch14_dinov2.lvd142m", description="A timm vision transformer.")
    layer: int = Field(6, ge=1, description="The block whose tokens are used, from 1. Later ones are not loaded.")
    tokens: int = Field(192, ge=16, le=16_384, description="Images are resized to about this many patches.")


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
