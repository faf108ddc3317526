"""The settings of the occupancy grid."""

from __future__ import annotations

from pydantic import Field, model_validator

from v3reg_ros.config import Settings


class GridConfig(Settings):
    publish: bool = Field(True, description="Publish the occupancy grid on `map`, unless another node does.")
    period: float = Field(1.0, ge=0.1, le=1e6, description="Seconds between updates of the grid, at least.")
    resolution: float = Field(0.0, ge=0, le=100, description="A cell's side in metres. 0 is 0.05, or 0.2 outdoors.")
    min_height: float = Field(
        0.1, ge=0, le=100, description="Metres above the floor from which a thing is an obstacle."
    )
    max_height: float = Field(1.5, gt=0, le=100, description="Metres above the floor from which the robot fits under.")
    max_range: float = Field(
        0.0, ge=0, le=1000, description="Further points mark no obstacle. 0 is 5 m for a depth camera, and else 30 m."
    )

    @model_validator(mode="after")
    def _consistent(self) -> GridConfig:
        if self.min_height >= self.max_height:
            raise ValueError("min_height must be below max_height")
        if 0 < self.resolution < 0.005:
            raise ValueError("resolution must be 0.005 m or more")
        return self
