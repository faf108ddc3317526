"""The network's size and switches."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, PositiveInt, model_validator

from v3reg_ros.runtime.settings import Settings


class VisionConfig(Settings):
    backbone: str = Field("vit_small_patch14_dinov2.lvd142m", description="A timm vision transformer.")
    layer: int = Field(6, ge=1, description="The block whose tokens are used, from 1. Later ones are not loaded.")
    tokens: int = Field(192, ge=16, le=16_384, description="Images are resized to about this many patches.")
    adapter_rank: int = Field(0, ge=0, le=256, description="The rank of the backbone's learned updates; 0 is none.")
    split: int = Field(1, ge=1, le=4, description="Each token is split into this many a side before it is lifted.")


class KPConvConfig(Settings):
    widths: tuple[PositiveInt, ...] = Field(
        (32, 64, 128), min_length=3, max_length=4, description="Channels of each stage. A fourth runs at half a voxel."
    )
    output: int = Field(64, ge=48, description="Channels of the geometric features.")
    blocks: int = Field(1, ge=1, description="Residual blocks in each stage, after the strided one.")
    neighbours: int = Field(16, ge=4, le=64, description="Points under each convolution.")
    radius: float = Field(2.5, gt=0, description="Convolution radius, in the stage's voxels.")
    spacing: float = Field(4.0, ge=3, le=16, description="Spacing of the superpoints, in voxels.")
    axes: Literal["normal", "upright", "sensor"] = Field(
        "normal",
        description="What the kernel is fixed to: the surface normals (any rotation gives the same features), "
        "the ground (any heading does), or the sensor, as in the papers.",
    )


class FusionConfig(Settings):
    hidden: int = Field(32, ge=1, description="Hidden width of TACGAF's gate and projection.")
    residual_clip: float = Field(0.1, gt=0, description="The first pose's residual is clipped here, in metres.")
    gate: bool = Field(True, description="Fuse by TACGAF's gate. Without it, an MLP takes the concatenation.")
    residual_conditioning: bool = Field(True, description="The gate sees the first pose's residual.")
    first_pose: bool = Field(
        False, description="Estimate that pose for each pair. Otherwise all residuals are clipped."
    )
    residual_branch: bool = Field(True, description="The gate chooses against a geometry-only branch.")


class TransformerConfig(Settings):
    width: int = Field(64, ge=4, description="Channels inside the transformer; a multiple of four times the heads.")
    heads: int = Field(2, ge=1, description="Attention heads.")
    blocks: int = Field(2, ge=1, description="Pairs of self- and cross-attention.")
    rope: bool = Field(True, description="Self-attention knows offsets in the image, by 2D RoPE.")
    geometric: bool = Field(True, description="Self-attention has the 3D term.")
    to_points: bool = Field(False, description="What the superpoints learn of both frames is added to their points.")

    @model_validator(mode="after")
    def _divisible(self) -> TransformerConfig:
        if self.width % (4 * self.heads):
            raise ValueError("width is not a multiple of four times heads")
        return self


class SageConfig(Settings):
    kpconv: bool = Field(False, description="The semantics enter KPConv's first layer.")
    experts: int = Field(1, ge=1, le=16, description="Feed-forward experts after cross-attention; 1 needs no router.")
    given_width: PositiveInt | None = Field(
        None, description="Channels of the semantics that come with each frame. Unset, they are the lifted tokens."
    )
    gaussian_matching: bool = Field(False, description="Match superpoints by dual-normalised Gaussian correlation.")


class MatchingConfig(Settings):
    patch_pairs: int = Field(128, ge=1, le=8192, description="Superpoint matches that go on to fine matching.")
    patch_size: int = Field(24, ge=4, le=128, description="Points in a superpoint's patch.")
    top_k: int = Field(4, ge=1, le=4, description="A fine match is among the best k of both its points.")
    sinkhorn_rounds: int = Field(3, ge=1, description="Rounds of optimal transport.")
    local_poses: int = Field(0, ge=0, le=512, description="Poses from single patch pairs (LGR) that join the search.")
    max_matches: int = Field(1500, ge=3, description="Matches that the network returns.")


class ModelConfig(Settings):
    width: int = Field(128, ge=64, description="Channels of the fused features.")
    vision: VisionConfig = VisionConfig()
    kpconv: KPConvConfig = KPConvConfig()
    fusion: FusionConfig = FusionConfig()
    transformer: TransformerConfig = TransformerConfig()
    sage: SageConfig = SageConfig()
    matching: MatchingConfig = MatchingConfig()
