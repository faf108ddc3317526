"""From messages to poses. The node and the offline evaluation run this same code."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch

from v3reg_ros.mapping.keeper import MapKeeper
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import load_map, refresh_descriptors
from v3reg_ros.mapping.tracker import Observation, Tracker, Update
from v3reg_ros.registrar import Registrar
from v3reg_ros.ros.messages.intake import Bundle
from v3reg_ros.ros.messages.receiver import Receiver
from v3reg_ros.ros.messages.transforms import NotYet
from v3reg_ros.ros.settings import NodeConfig
from v3reg_ros.runtime.errors import one_line
from v3reg_ros.runtime.threads import keep_freed_memory, stop_other_pools

_RETRY_PERIOD = 0.005
_GRAVITY_PATIENCE = 1.0


def load_registrar(config: NodeConfig) -> Registrar:
    if config.threads:
        torch.set_num_threads(config.threads)
    stop_other_pools()
    keep_freed_memory()
    weights, backbone = (os.path.expanduser(path) or None for path in (config.weights, config.backbone_path))
    registrar = Registrar.from_preset(config.preset, config.device, weights, backbone, config.registrar)
    registrar.warm_up()
    return registrar


class Pipeline:
    """The `receiver` calls `emit` with bundles, which the caller passes to `process`, with `maintain` after it.

    fault: why the last frame was skipped, if it was. overflow: why keyframes over the budget are not on disk.
    folder: for those keyframes, and for recovery files. By default it is under the ROS home.
    """

    def __init__(
        self, config: NodeConfig, registrar: Registrar, emit: Callable[[Bundle], None], folder: Path | None = None
    ) -> None:
        self.config, self.registrar = config, registrar
        self.receiver = Receiver(config, emit)
        self.folder = folder or Path(os.environ.get("ROS_HOME") or "~/.ros", "v3reg").expanduser()
        self.tracker = Tracker(registrar, KeyframeMap(config.mapping, self.folder))
        self.keeper = MapKeeper(self.tracker, self.folder)
        self.overflow: str | None = None
        self.counts: Counter[str] = Counter()
        self.fault: str | None = None
        self._first_stamp = float("inf")
        if config.map_path and Path(config.map_path).expanduser().exists():
            self.load(config.map_path)
        elif config.mapping.localize_only:
            raise ValueError(f"mapping.localize_only needs a map, and there is none at map_path '{config.map_path}'")

    def process(self, bundle: Bundle, deadline: float = 0.0) -> Update | None:
        """Pose a frame, or count it as skipped. It waits for TF and calibration until a `time.monotonic` deadline."""
        tracker, update = self.tracker, None
        try:
            observation, seconds = self._assemble(bundle, deadline)
            if self.config.topics.imu and observation.level is None and not len(tracker.map):
                self._wait_for_gravity(observation.stamp)
            update = tracker.step(observation)
            update.timings["decode"] = seconds
            self.fault = None
        except ValueError as error:
            self.fault = str(error)
        except torch.cuda.OutOfMemoryError:
            self._make_room()
        self.counts["skipped" if update is None else "posed" if update.estimate else "rejected"] += 1
        return update

    def maintain(self) -> None:
        try:
            self.tracker.maintain()
            self.overflow = None
        except OSError as error:
            self.overflow = f"keyframes over mapping.memory stay in memory, because {one_line(error)}"
        except torch.cuda.OutOfMemoryError:
            self._make_room()

    def reset(self, map_path: str = "") -> str:
        if self.config.mapping.localize_only:
            self.tracker.request_search()
            return "forgot the pose; the map stays, since mapping.localize_only is set"
        kept = self.keep(map_path, whole=True)
        self._use(KeyframeMap(self.config.mapping, self.folder))
        return "started an empty map" + f"; the one before is in {kept}" * bool(kept)

    def load(self, map_path: str) -> str:
        path, own = _as_path(map_path), self.keeper.path
        kept = self.keeper.keep(None if own and own.resolve() == path.resolve() else own, whole=True)
        keyframes = load_map(path, self.config.mapping, self.folder)
        encoded = refresh_descriptors(keyframes, self.registrar)
        self._use(keyframes, path)
        answer = f"loaded {len(keyframes)} keyframes from {map_path}" + ", and encoded them again" * encoded
        return answer + f"; the map before is in {kept}" * bool(kept)

    def save(self, map_path: str) -> str:
        if self.config.mapping.localize_only:
            raise ValueError("mapping.localize_only is set, so the map has not changed")
        return f"saved {self.keeper.save(_as_path(map_path))} keyframes to {map_path}"

    def keep(self, map_path: str, whole: bool = False) -> Path | None:
        """Save a map that has changed, in a recovery file if not at `map_path`, and return where."""
        return self.keeper.keep(_as_path(map_path) if map_path else None, whole)

    def _use(self, keyframes: KeyframeMap, path: Path | None = None) -> None:
        tracker = Tracker(self.registrar, keyframes)
        with self.tracker.lock:
            tracker.continue_odometry(self.tracker)
            self.tracker, self.keeper = tracker, MapKeeper(tracker, self.folder, path)

    def _assemble(self, bundle: Bundle, deadline: float) -> tuple[Observation, float]:
        while True:
            start = time.monotonic()
            try:
                observation = self.receiver.assembler.assemble(bundle, self.tracker.velocity, start < deadline)
                return observation, time.monotonic() - start
            except NotYet:
                if start >= deadline:
                    raise
            time.sleep(_RETRY_PERIOD)

    def _wait_for_gravity(self, stamp: float) -> None:
        """A map is level only if its first frame was, and the IMU may be a little slower to connect than the camera."""
        self._first_stamp = min(self._first_stamp, stamp)
        if stamp - self._first_stamp < _GRAVITY_PATIENCE:
            raise ValueError(f"the map waits for gravity from {self.config.topics.imu}")

    def _make_room(self) -> None:
        self.tracker.mapper.cache.shrink()
        torch.cuda.empty_cache()
        self.fault = "the GPU ran out of memory, so cached encodings were freed: lower mapping.memory if it recurs"


def _as_path(map_path: str) -> Path:
    if not map_path:
        raise ValueError("map_path is empty: set that parameter to the map's file")
    return Path(map_path).expanduser()
