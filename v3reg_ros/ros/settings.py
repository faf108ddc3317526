"""The node's parameters, as one typed tree. It imports no ROS."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import numpy as np
import yaml
from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic.fields import FieldInfo

from v3reg_ros.config import Settings, load_config
from v3reg_ros.mapping.grid_settings import GridConfig
from v3reg_ros.mapping.settings import MappingConfig

REGISTRAR = "registrar."


class Topics(Settings):
    color: str = Field("color/image", description="The colour or grey image. Empty for a LiDAR with no camera.")
    color_info: str = Field("color/camera_info", description="Its calibration.")
    depth: str = Field("depth/image", description="The depth image.")
    depth_info: str = Field("depth/camera_info", description="Its calibration. Empty if depth is aligned to colour.")
    points: str = Field("points", description="The LiDAR's scans.")
    more_colors: tuple[str, ...] = Field((), max_length=15, description="The images of a LiDAR's further cameras.")
    more_color_infos: tuple[str, ...] = Field(
        (), description="Their calibrations. By default, each is the `camera_info` beside its image."
    )
    odometry: str = Field("", description="The robot's own `Odometry`, as a prior and for deskewing. Optional.")
    imu: str = Field("", description="An `Imu`, for the same and for gravity. Optional.")


class NodeConfig(Settings):
    preset: str = Field("indoor", description="`indoor`, `outdoor`, or the path of a preset's YAML file.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="`auto`, `cpu`, `cuda` or `cuda:N`.")
    weights: str = Field("", description="A weights file to use in place of the preset's.")
    backbone_path: str = Field("", description="A folder that `v3reg fetch` wrote, for a robot that is offline.")
    threads: int = Field(0, ge=0, le=1024, description="PyTorch's CPU threads. 0 leaves the choice to it.")
    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager.")

    sensor: Literal["rgbd", "lidar"] = Field("rgbd", description="Whether range comes as depth images or as scans.")
    topics: Topics = Topics()
    qos: Literal["auto", "reliable", "best_effort"] = Field(
        "auto", description="The inputs' reliability. `auto` follows each publisher."
    )
    queue_size: int = Field(15, ge=1, le=1000, description="Messages of each input that wait for a partner.")
    max_skew: float = Field(
        0.05, gt=0, le=10, description="Seconds between an image and its depth or scan; never over half a period."
    )
    time_offset: float = Field(0.0, ge=-4e9, le=4e9, description="Seconds added to the depth's or the scan's stamps.")
    rectified: bool | Literal["auto"] = Field(
        "auto", description="The colour image is rectified: use `P`, not `K` and `D`. `auto` goes by the topic's name."
    )
    depth_rectified: bool | Literal["auto"] = Field(
        "auto", description="The same for depth. `auto` goes by the topic's name, or else by `rectified`."
    )
    stereo_offset: bool = Field(False, description="Apply `R` and `P`'s baseline, where TF does not hold them.")
    depth_scale: float = Field(0.001, ge=1e-6, le=1, description="Metres in one unit of a 16-bit depth image.")
    min_range: float = Field(0.0, ge=0, le=100, description="Nearer points, such as the robot's own, are dropped.")
    max_points: int = Field(150_000, ge=1000, le=50_000_000, description="Larger scans are thinned to this.")
    deskew: bool = Field(True, description="Undo the motion within a scan, and between it and its image.")

    tf_mode: Literal["full", "map_to_odom", "none"] = Field(
        "full", description="Publish both transforms, only `map -> odom` over the robot's own odometry, or neither."
    )
    map_frame: str = Field("map", min_length=1, description="The frame that is fixed to the map.")
    odom_frame: str = Field("odom", min_length=1, description="The frame in which motion is smooth.")
    base_frame: str = Field("base_link", min_length=1, description="The robot's frame, with z up.")
    camera_frame: str = Field("", description="The camera's optical frame, where the images name another.")
    camera_extrinsic: tuple[float, ...] = Field(
        (), description="`[x, y, z, qx, qy, qz, qw]` of the LiDAR or depth camera in the optical frame, in place of TF."
    )
    tf_timeout: float = Field(0.2, ge=0, le=10, description="Seconds that a frame waits for its TF and calibration.")
    transform_tolerance: float = Field(0.3, ge=0, le=10, description="Seconds by which `map -> odom` is post-dated.")
    hold_time: float = Field(5.0, ge=0, le=1e6, description="Seconds that `map -> odom` outlives the last pose.")

    map_path: str = Field("", description="The map's file: loaded at start if it exists, and used by the services.")
    diagnostics_period: float = Field(1.0, ge=0.01, le=60, description="Seconds between diagnostics.")
    mapping: MappingConfig = MappingConfig()
    grid: GridConfig = GridConfig()
    registrar: dict[str, Any] = Field({}, description="Overrides of the preset, by dotted name.")

    @field_validator("map_frame", "odom_frame", "base_frame", "camera_frame", mode="before")
    @classmethod
    def _without_slash(cls, frame: Any) -> Any:
        return frame.lstrip("/") if isinstance(frame, str) else frame

    @field_validator("camera_extrinsic")
    @classmethod
    def _pose(cls, numbers: tuple[float, ...]) -> tuple[float, ...]:
        if numbers and (len(numbers) != 7 or abs(np.linalg.norm(numbers[3:]) - 1) > 0.01):
            raise ValueError("give x, y, z and a unit quaternion qx, qy, qz, qw")
        return numbers

    @model_validator(mode="after")
    def _consistent(self) -> NodeConfig:
        if len({self.map_frame, self.odom_frame, self.base_frame}) < 3:
            raise ValueError("map_frame, odom_frame and base_frame must differ")
        needed = ["points"] if self.sensor == "lidar" else ["depth", "color"]
        for role in needed + ["color_info"] * bool(self.topics.color):
            if not getattr(self.topics, role):
                raise ValueError(f"topics.{role} is empty, and sensor '{self.sensor}' needs it")
        more, infos = self.topics.more_colors, self.topics.more_color_infos
        if more and (self.sensor != "lidar" or not self.topics.color):
            raise ValueError("topics.more_colors needs sensor 'lidar', and the first camera in topics.color")
        if infos and len(infos) != len(more) or not all(more + infos):
            raise ValueError("give one name in topics.more_color_infos for each in topics.more_colors, or none")
        load_config(self.preset, self.registrar)
        return self

    @property
    def range_role(self) -> str:
        return "points" if self.sensor == "lidar" else "depth"

    @property
    def published_frames(self) -> set[str]:
        """The frames whose parents the node publishes."""
        return {"full": {self.odom_frame, self.base_frame}, "map_to_odom": {self.odom_frame}}.get(self.tf_mode, set())

    @property
    def inputs(self) -> dict[str, str]:
        """The topic of each role that is in use."""
        roles = [self.range_role, *(["color", "color_info"] if self.topics.color else [])]
        roles += ["depth_info"] if self.sensor == "rgbd" and self.topics.depth_info else []
        return {role: getattr(self.topics, role) for role in roles}

    @property
    def aids(self) -> dict[str, str]:
        return {role: topic for role in ("odometry", "imu") if (topic := getattr(self.topics, role))}

    @property
    def more_cameras(self) -> dict[str, str]:
        """The images of the further cameras, by the roles `color2`, `color3` and so on."""
        return {f"color{number}": topic for number, topic in enumerate(self.topics.more_colors, 2)}

    @property
    def subscriptions(self) -> dict[str, str]:
        """The `inputs`, and those without which a frame is still posed."""
        beside = [re.sub(r"[^/]+(/compressed)?$", "camera_info", topic, count=1) for topic in self.topics.more_colors]
        infos = zip(self.more_cameras, self.topics.more_color_infos or beside, strict=True)
        return self.inputs | self.aids | self.more_cameras | {f"{role}_info": topic for role, topic in infos}


def node_config(values: Mapping[str, Any]) -> NodeConfig:
    """The settings from values by dotted name. A bad one raises a ValueError that names it."""
    tree: dict[str, Any] = {}
    for name, value in values.items():
        group, dot, leaf = name.partition(".")
        if not dot:
            tree[name] = value
        elif isinstance(tree.setdefault(group, {}), dict):
            tree[group][leaf] = value
    try:
        return NodeConfig.model_validate(tree)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            name, reason = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            reason = "there is no such parameter" if fault["type"] == "extra_forbidden" else reason
            faults.append(f"parameter {name} is {fault['input']!r}: {reason}" if name else reason)
        raise ValueError("; ".join(faults)) from error


def leaves(settings: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, FieldInfo]]:
    """Each setting's dotted name, value and definition."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, BaseModel):
            yield from leaves(value, f"{prefix}{name}.")
        elif not isinstance(value, dict):
            yield prefix + name, value, field


def bounds(field: FieldInfo) -> tuple[float | None, float | None]:
    """The lowest and highest value that a number may have."""
    found = {key: getattr(rule, key) for rule in field.metadata for key in ("ge", "gt", "le") if hasattr(rule, key)}
    return found.get("ge", found.get("gt")), found.get("le")


def choices(field: FieldInfo) -> tuple[str, ...]:
    """The values that a setting may have, where they are few."""
    return get_args(field.annotation) if get_origin(field.annotation) is Literal else ()


def read_parameters(path: Path) -> dict[str, Any]:
    """The values, by dotted name, that a ROS parameter file gives to `/**` or to a node named `v3reg`."""
    try:
        values = dict(_flatten(yaml.safe_load(path.read_bytes())))
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    found = {}
    for key, value in values.items():
        node, mark, name = key.partition(".ros__parameters.")
        if mark and node.replace(".", "/").rpartition("/")[2] in ("**", "*", "v3reg") and name != "use_sim_time":
            found[name] = value
    if not found:
        raise ValueError(f"{path} has no parameter for this node: put them under `/**:` and `ros__parameters:`")
    return found


def _flatten(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parameter_file(values: Mapping[str, Any]) -> str:
    """The text of a ROS parameter file that gives these values to any node."""
    # ROS refuses a list that mixes whole numbers with decimals.
    floats = {name: list(map(float, value)) for name, value in values.items() if name == "camera_extrinsic"}
    return yaml.safe_dump({"/**": {"ros__parameters": {**values, **floats}}})
