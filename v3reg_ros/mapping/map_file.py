"""Saving and loading a map: its keyframes, edges and trajectory. It holds frames and no weights."""

from __future__ import annotations

import copy
import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat

from v3reg_ros.geometry.se3 import as_rigid
from v3reg_ros.mapping.array_file import Array, StoredArray
from v3reg_ros.mapping.bend import NO_BEND
from v3reg_ros.mapping.keyframe import Keyframe, PackedFrame, PackedView
from v3reg_ros.mapping.keyframe_map import KeyframeMap, Waypoint
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.map_format import MapFile, write_map
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.retrieval import describe
from v3reg_ros.mapping.settings import MappingConfig

if TYPE_CHECKING:
    from v3reg_ros.registrar import Registrar

# Beside a map's file: the map as it was loaded, and what has changed since the file was written.
LOADED, RECENT = ".loaded", ".recent"
# Packing alone leaves a descriptor more alike to its original than this. Other weights do not.
_SAME_DESCRIPTOR = 0.98


class _KeyframeRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    id: NonNegativeInt
    stamp: float
    segment: NonNegativeInt
    # Version 1 has the second name.
    median_range: PositiveFloat = Field(validation_alias=AliasChoices("median_range", "reach"))
    step: PositiveFloat
    views: NonNegativeInt
    degenerate: bool = False


class _Manifest(BaseModel):
    keyframes: list[_KeyframeRecord]
    edges: list[tuple[int, int]]


class Snapshot:
    """A map at one moment, which can be written while the map itself goes on changing. It copies no array."""

    def __init__(self, keyframes: KeyframeMap) -> None:
        if not len(keyframes):
            raise ValueError("the map is empty: wait for the first pose")
        self._map = keyframes
        self.keyframes = [copy.copy(keyframe) for keyframe in keyframes.keyframes.values()]
        self._edges, self._waypoints = keyframes.edges(keyframes.keyframes), list(keyframes.waypoints)

    @classmethod
    def of(cls, keyframes: KeyframeMap) -> Snapshot:
        return cls(keyframes)

    @property
    def manifest(self) -> str:
        edges = [(edge.source, edge.target) for edge in self._edges]
        return _Manifest(keyframes=list(map(_record, self.keyframes)), edges=edges).model_dump_json()

    @property
    def nbytes(self) -> int:
        """About the size of its file."""
        return sum(array.nbytes for array in self._arrays(set()).values())

    def write(self, path: Path, whole: bool = True) -> None:
        """Replace an earlier state of this same map in one step, so that a crash leaves one or the other whole.

        whole: if not, and this map wrote the file, only what the file lacks is written, beside it.
        """
        path = Path(os.path.realpath(path))
        with _locked(path):
            files = self._earlier_states(path)
            if files and files[-1].revision == self._map.loaded:
                _keep_as_loaded(path, len(files))
            if not whole and files and files[0].revision in self._map.revisions - {self._map.loaded}:
                stored = set(_Manifest.model_validate_json(files[0].header["manifest"]).keyframes)
                self._replace(beside(path, RECENT), {"base": files[0].revision}, stored)
            else:
                self._replace(path, {}, set())
                beside(path, RECENT).unlink(missing_ok=True)

    def _earlier_states(self, path: Path) -> list[MapFile]:
        if not path.exists():
            return []
        foreign = f"{path} exists and is not this map: choose another path, or remove the file first"
        try:
            files = _open(path)
        except ValueError as error:
            raise ValueError(foreign) from error
        if files[0].header.get("identity") != self._map.identity:
            raise ValueError(foreign)
        if files[-1].revision not in self._map.revisions:
            raise ValueError(f"{path} holds a newer save of this map by another node: load it, or choose another path")
        return files

    def _replace(self, path: Path, header: dict[str, str], stored: set[_KeyframeRecord]) -> None:
        # One name for the draft, so that each crash does not leave another.
        draft = path.with_name(f".{path.name}.saving")
        header = {"identity": self._map.identity, "manifest": self.manifest, **header}
        try:
            with draft.open("wb") as file:
                revision = write_map(file, header, self._arrays(stored))
                file.flush()
                os.fsync(file.fileno())
            self._map.revisions.add(revision)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _arrays(self, stored: set[_KeyframeRecord]) -> dict[str, Array]:
        """stored: the keyframes whose contents are left out."""
        edges, waypoints = self._edges, self._waypoints
        arrays: dict[str, Array] = {
            "edges/poses": np.array([edge.T_target_source for edge in edges]),
            "edges/covariances": np.array([edge.covariance for edge in edges]),
            "waypoints/stamps": np.array([waypoint.stamp for waypoint in waypoints], dtype=np.float64),
            "waypoints/keyframes": np.array([waypoint.keyframe.id for waypoint in waypoints], dtype=np.int64),
            "waypoints/poses": np.array([waypoint.T_keyframe_base for waypoint in waypoints]),
        }
        if any(sessions := [waypoint.session for waypoint in waypoints]):
            arrays["waypoints/sessions"] = np.array(sessions, dtype=np.int64)
        for keyframe in self.keyframes:
            own: dict[str, Array] = {"pose": keyframe.pose.astype(np.float64)}
            own |= {"bend": keyframe.bend} if keyframe.bend.any() else {}
            own |= {"level": keyframe.level.as_array()} if keyframe.level else {}
            if not stored or _record(keyframe) not in stored:
                frame = keyframe.frame
                own |= {field: getattr(keyframe, field) for field in ("descriptor", "points", "colors")}
                own |= {"cells": frame.cells} | ({} if frame.origin is None else {"origin": frame.origin})
                own |= {} if frame.colors is None else {"cell_colors": frame.colors}
                for index, view in enumerate(frame.views):
                    own |= {f"{index}/{field}": value for field, value in vars(view).items()}
            arrays |= {f"{keyframe.id}/{field}": value for field, value in own.items()}
        return arrays


def load_map(path: Path, config: MappingConfig, folder: Path | None = None) -> KeyframeMap:
    """Keyframes over the memory budget stay in the file. folder: where new ones over it will go."""
    keyframes, files = KeyframeMap(config, folder), _open(Path(os.path.realpath(path)))
    arrays: dict[str, StoredArray] = {}
    try:
        for file in files:
            arrays |= file.arrays()
        _rebuild(keyframes, _Manifest.model_validate_json(file.header["manifest"]), arrays)
        keyframes.identity = file.header["identity"]
    except (KeyError, TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{file.file.name} is damaged ({cause}): restore it from a copy") from error
    keyframes.loaded, keyframes.revisions = file.revision, {file.revision}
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
    keyframes.changes += 1
    return True


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _open(path: Path) -> list[MapFile]:
    """A map's file, and that of its recent changes if there is one that belongs to it."""
    files = [MapFile.open(each) for each in (path, beside(path, RECENT)) if each is path or each.exists()]
    if "base" in files[0].header:
        raise ValueError(f"{path} holds only a map's recent changes: give the map's own file, beside it")
    return files if files[-1].header.get("base") == files[0].revision else files[:1]


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Let one process at a time save in a folder. Errors name the map."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _keep_as_loaded(path: Path, files: int) -> None:
    for index, suffix in enumerate(("", RECENT)):
        original, kept = beside(path, suffix), beside(path, LOADED + suffix)
        kept.unlink(missing_ok=True)
        if index < files:
            try:
                os.link(original, kept)
            # A memory card's FAT has no links.
            except PermissionError:
                shutil.copyfile(original, kept)


def _record(keyframe: Keyframe) -> _KeyframeRecord:
    numbers = {field: getattr(keyframe, field) for field in ("id", "stamp", "segment", "median_range", "degenerate")}
    return _KeyframeRecord(**numbers, step=keyframe.frame.step, views=len(keyframe.frame.views))


def _rebuild(keyframes: KeyframeMap, manifest: _Manifest, arrays: Mapping[str, StoredArray]) -> None:
    def read(name: str) -> np.ndarray:
        return np.asarray(arrays[name])

    for record in manifest.keyframes:
        name = record.id
        views = tuple(
            PackedView(arrays[f"{view}/jpeg"], read(f"{view}/intrinsics"), read(f"{view}/T_camera_sensor"))
            for view in (f"{name}/{index}" for index in range(record.views))
        )
        origin = read(f"{name}/origin") if f"{name}/origin" in arrays else None
        frame = PackedFrame(arrays[f"{name}/cells"], record.step, views, origin, arrays.get(f"{name}/cell_colors"))
        pose, descriptor = as_rigid(read(f"{name}/pose"), "a keyframe's pose"), read(f"{name}/descriptor")
        points, colors = arrays[f"{name}/points"], arrays[f"{name}/colors"]
        keyframe = Keyframe(
            name, record.stamp, record.segment, pose, frame, descriptor, points, colors, record.median_range
        )
        keyframe.degenerate = record.degenerate
        if f"{name}/level" in arrays:
            keyframe.level = Level.from_array(read(f"{name}/level"))
        if f"{name}/bend" in arrays:
            keyframe.bend = np.asarray_chkfinite(read(f"{name}/bend")).reshape(NO_BEND.shape)
        if keyframes.nbytes + frame.nbytes + points.nbytes + colors.nbytes <= keyframes.config.keyframe_bytes:
            keyframe.move(np.asarray)
        keyframes.add(keyframe)
    if not len(keyframes):
        raise ValueError("it has no keyframe")
    for ends, T, covariance in zip(manifest.edges, read("edges/poses"), read("edges/covariances"), strict=True):
        keyframes.link(Edge(*ends, T, covariance))
    columns = [read(f"waypoints/{field}") for field in ("stamps", "keyframes", "poses")]
    sessions = read("waypoints/sessions") if "waypoints/sessions" in arrays else np.zeros(len(columns[0]), int)
    for stamp, name, T, session in zip(*columns, sessions.tolist(), strict=True):
        keyframes.waypoints.append(Waypoint(float(stamp), keyframes.keyframes[name], T, session))
    keyframes.session = int(sessions.max(initial=0)) + 1
