"""A map on disk: one safetensors file, with a JSON manifest in its header. It holds frames and no weights."""

from __future__ import annotations

import fcntl
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveFloat
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from v3reg_ros.geometry.se3 import as_rigid
from v3reg_ros.mapping.keyframe import Keyframe, PackedFrame, PackedView
from v3reg_ros.mapping.keyframe_map import KeyframeMap, Waypoint
from v3reg_ros.mapping.mapper import keyframe_budget
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.retrieval import describe
from v3reg_ros.mapping.settings import MappingConfig

if TYPE_CHECKING:
    from v3reg_ros.registrar import Registrar

FORMAT = "v3reg_ros map"
VERSION = 1
# Packing alone leaves a descriptor more alike to its original than this. Other weights do not.
_SAME_DESCRIPTOR = 0.98


class _KeyframeRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    id: NonNegativeInt
    stamp: float
    segment: NonNegativeInt
    reach: PositiveFloat
    step: PositiveFloat
    views: NonNegativeInt


class _Manifest(BaseModel):
    keyframes: list[_KeyframeRecord]
    edges: list[tuple[int, int]]


@dataclass(frozen=True)
class Snapshot:
    """A map at one moment, which can be written while the map itself goes on changing."""

    identity: str
    manifest: str
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, keyframes: KeyframeMap) -> Snapshot:
        if not len(keyframes):
            raise ValueError("the map is empty: wait for the first pose")
        edges, waypoints = keyframes.edges(keyframes.keyframes), keyframes.waypoints
        arrays = {
            "edges/poses": np.array([edge.T_target_source for edge in edges]),
            "edges/covariances": np.array([edge.covariance for edge in edges]),
            "waypoints/stamps": np.array([waypoint.stamp for waypoint in waypoints]),
            "waypoints/keyframes": np.array([waypoint.keyframe.id for waypoint in waypoints], dtype=np.int64),
            "waypoints/poses": np.array([waypoint.T_keyframe_base for waypoint in waypoints]),
        }
        records = []
        for name, keyframe in keyframes.keyframes.items():
            frame = keyframe.frame
            numbers = {field: getattr(keyframe, field) for field in ("id", "stamp", "segment")} | {
                "reach": keyframe.median_range
            }
            records.append(_KeyframeRecord(**numbers, step=frame.step, views=len(frame.views)))
            own = {field: getattr(keyframe, field) for field in ("pose", "descriptor", "points", "colors")}
            own |= {"cells": frame.cells} | ({} if frame.origin is None else {"origin": frame.origin})
            for index, view in enumerate(frame.views):
                own |= {f"{index}/{field}": value for field, value in vars(view).items()}
            arrays |= {f"{name}/{field}": value for field, value in own.items()}
        manifest = _Manifest(keyframes=records, edges=[(edge.source, edge.target) for edge in edges])
        return cls(keyframes.identity, manifest.model_dump_json(), arrays)

    def write(self, path: Path) -> None:
        """Replace an earlier state of this same map in one step, so that a crash leaves one or the other whole."""
        path = path.resolve()
        if path.exists() and _identity_in(path) != self.identity:
            raise ValueError(f"{path} exists and is not this map: choose another path, or remove the file first")
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        header = {"format": FORMAT, "version": str(VERSION), "identity": self.identity, "manifest": self.manifest}
        contents = save(arrays, header | {"crc32": _checksum(self.manifest, arrays)})
        draft = path.with_name(f".{path.name}.saving")
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            with draft.open("wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            os.fsync(folder)
        finally:
            draft.unlink(missing_ok=True)
            os.close(folder)


def load_map(path: Path, config: MappingConfig) -> KeyframeMap:
    header = _read_header(path)
    if header.get("version") != str(VERSION):
        raise ValueError(f"{path} is a map of version {header.get('version')}, not {VERSION}: update v3reg_ros")
    if path.stat().st_size > config.memory * 1e6 + 200 * config.trajectory_length:
        raise _too_large(path, config)
    try:
        arrays = load_file(path)
        if _checksum(header["manifest"], arrays) != header["crc32"]:
            raise ValueError("its checksum is wrong")
        keyframes = _rebuild(_Manifest.model_validate_json(header["manifest"]), arrays, config)
        keyframes.identity = header["identity"]
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise ValueError(f"{path} is damaged ({str(error).splitlines()[0]}): restore it from a copy") from error
    if keyframes.nbytes > keyframe_budget(config) and not config.localize_only:
        raise _too_large(path, config)
    return keyframes


def refresh_descriptors(keyframes: KeyframeMap, registrar: Registrar) -> bool:
    """Encode a loaded map again if its descriptors came from other weights or settings, and say whether they did."""

    def afresh(keyframe: Keyframe) -> np.ndarray:
        frame = keyframe.frame.unpack()
        return describe(frame, registrar.encode(frame))

    first = next(iter(keyframes.keyframes.values()))
    fresh = afresh(first)
    if fresh.shape == first.descriptor.shape and fresh @ first.descriptor > _SAME_DESCRIPTOR:
        return False
    for keyframe in keyframes.keyframes.values():
        keyframe.descriptor = afresh(keyframe)
    keyframes.nbytes = sum(keyframe.nbytes for keyframe in keyframes.keyframes.values())
    return True


def _too_large(path: Path, config: MappingConfig) -> ValueError:
    size = path.stat().st_size / 1e6
    return ValueError(
        f"{path} ({size:.0f} MB) does not fit in {config.memory} MB: set mapping.memory to twice its size"
    )


def _read_header(path: Path) -> dict[str, str]:
    with path.open("rb") as stream:
        start = stream.read(32)
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
    except SafetensorError as error:
        if b'{"__metadata__"' in start:
            raise ValueError(f"{path} is cut short or damaged: restore it from a copy") from error
        header = {}
    if header.get("format") != FORMAT:
        raise ValueError(f"{path} is not a v3reg_ros map: give a file that save_map wrote")
    return header


def _identity_in(path: Path) -> str | None:
    try:
        return _read_header(path).get("identity")
    except ValueError:
        return None


def _checksum(manifest: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(manifest.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return f"{checksum:08x}"


def _rebuild(manifest: _Manifest, arrays: dict[str, np.ndarray], config: MappingConfig) -> KeyframeMap:
    keyframes = KeyframeMap(config)
    for record in manifest.keyframes:
        name = record.id
        views = tuple(
            PackedView(*(arrays[f"{name}/{index}/{field}"] for field in ("jpeg", "intrinsics", "T_camera_sensor")))
            for index in range(record.views)
        )
        frame = PackedFrame(arrays[f"{name}/cells"], record.step, views, arrays.get(f"{name}/origin"))
        pose = as_rigid(arrays[f"{name}/pose"], "a keyframe's pose")
        descriptor, points, colors = (arrays[f"{name}/{field}"] for field in ("descriptor", "points", "colors"))
        keyframes.add(
            Keyframe(name, record.stamp, record.segment, pose, frame, descriptor, points, colors, record.reach)
        )
    if not len(keyframes):
        raise ValueError("it has no keyframe")
    for ends, T, covariance in zip(manifest.edges, arrays["edges/poses"], arrays["edges/covariances"], strict=True):
        keyframes.link(Edge(*ends, T, covariance))
    columns = (arrays[f"waypoints/{field}"] for field in ("stamps", "keyframes", "poses"))
    for stamp, name, T in zip(*columns, strict=True):
        keyframes.waypoints.append(Waypoint(float(stamp), keyframes.keyframes[name], T))
    return keyframes
