"""The settings of the tracker and its map."""

from pydantic import Field

from v3reg_ros.config import Settings

# The share of the memory budget for encodings, which can always be made again from the keyframes.
_CACHE_SHARE = 0.25


class MappingConfig(Settings):
    track: bool = Field(True, description="Follow the sensor with the refiner alone between keyframes.")
    track_confidence: float = Field(
        0.995, ge=0, le=1, description="The confidence that the refiner needs for a pose that was not foreseen."
    )
    localize_only: bool = Field(False, description="Find the sensor in a loaded map, and never change the map.")
    loop_closure: bool = Field(True, description="Register each new keyframe with earlier ones, and join segments.")
    keyframe_overlap: float = Field(0.6, ge=0, le=1, description="Below this overlap, a frame becomes a keyframe.")
    keyframe_distance: float = Field(
        0.3, ge=0.01, le=10, description="So does one that has moved this share of the median range."
    )
    keyframe_angle: float = Field(25.0, ge=1, le=180, description="So does one that has turned this many degrees.")
    candidates: int = Field(6, ge=1, le=100, description="Keyframes that a lost frame is registered with, at most.")
    loop_candidates: int = Field(
        3, ge=1, le=100, description="Far keyframes that a new one is registered with, at most."
    )
    # A search makes about ten attempts, most of them hopeless, so each must be ten times surer than a lone one.
    search_confidence: float = Field(0.99, ge=0, le=1, description="The confidence that a search of the map needs.")
    confirmations: int = Field(
        1, ge=0, le=100, description="Later frames that must agree before a search moves the robot or joins segments."
    )
    coast_time: float = Field(
        0.5, ge=0, le=1e6, description="Seconds for which constant velocity may supply a direction that is free."
    )
    planar: bool = Field(False, description="The base stays on one flat floor: publish only x, y and heading.")
    find_floor: bool = Field(
        True, description="Keep z up in a new indoor map by its floor and walls, where no IMU or level base does."
    )
    refine: bool = Field(
        True, description="Measure a depth camera's bend, and offline refine the whole map at the end."
    )
    patience: float = Field(2.0, ge=0, le=1e6, description="Seconds of being lost before a new segment starts.")
    memory: int = Field(
        1024, ge=1, le=1_000_000, description="Megabytes for keyframes and their cached encodings. The rest go to disk."
    )
    trajectory_length: int = Field(100_000, ge=1, le=100_000_000, description="How many of the latest poses are kept.")
    save_period: float = Field(30.0, ge=0.1, le=1e6, description="Seconds between the node's saves of a changed map.")
    recovery_size: int = Field(
        4096, ge=1, le=1_000_000, description="Megabytes under the ROS home for maps that have no `map_path`."
    )

    @property
    def keyframe_bytes(self) -> float:
        return self.memory * 1e6 * (1 - _CACHE_SHARE)

    @property
    def cache_bytes(self) -> float:
        return self.memory * 1e6 * _CACHE_SHARE
