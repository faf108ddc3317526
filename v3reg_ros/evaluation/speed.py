"""What is timed, and how: a new frame, from its arrays to its pose, against a keyframe that is kept."""

from __future__ import annotations

import copy
import math
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from v3reg_ros.datasets import Sample, Sequence, synthetic
from v3reg_ros.evaluation.methods import Method
from v3reg_ros.geometry.se3 import invert, rotation_angle
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.device import quickest_dtype

# A new frame and its keyframe.
Job = tuple[Sample, Sample]
# Does the keyframe's work, and returns what is timed. That gives whether it accepted, and any stages' seconds.
Contender = Callable[[Sample], Callable[[Sample], tuple[bool, dict[str, float]]]]

ENLARGEMENT = 10


@dataclass(frozen=True)
class Timing:
    """seconds: the median and the 95th and 90th percentiles of each stage, and of the "total"."""

    runs: int
    accepted: int
    seconds: dict[str, list[float]]


def built_in(outdoor: bool, count: int) -> tuple[list[Job], list[Job]]:
    """Generated pairs to register (2 to 50% overlap, or 5 to 30 m apart), and consecutive frames to track."""
    if outdoor:
        lidar = synthetic.Lidar(steps=1900, camera=synthetic.Camera(1242, 375, focal=720.0))
        pairs = [synthetic.draw_lidar_pair(synthetic.make_scene("street", i % 3), i, lidar=lidar) for i in range(count)]
        walk = synthetic.street_sequence(frames=count + 1, sensor=lidar)
    else:
        camera = synthetic.Camera(640, 480)
        pairs = [synthetic.draw_pair(synthetic.make_scene("room", i % 3), i, (0.02, 0.5), camera) for i in range(count)]
        walk = synthetic.room_sequence(frames=count + 1, rate=30.0, sensor=camera)
    return [(pair.source, pair.target) for pair in pairs], consecutive(walk, count)


def consecutive(sequence: Sequence, count: int) -> list[Job]:
    starts = np.unique(np.linspace(0, len(sequence) - 2, count).astype(int)).tolist()
    return [(sequence[start + 1], sequence[start]) for start in starts]


def enlarged(sample: Sample) -> Sample:
    """The same view with `ENLARGEMENT` times the pixels and points."""
    scale = math.sqrt(ENLARGEMENT)
    zoom = np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]])
    changes = {}
    for name in ("color", "depth"):
        if (image := getattr(sample, name)) is not None:
            changes[name] = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)
    for name in ("intrinsics", "color_intrinsics"):
        if (K := getattr(sample, name)) is not None:
            changes[name] = zoom @ K
    if sample.points is not None:
        points = sample.points[:, :3].repeat(ENLARGEMENT, axis=0)
        changes["points"] = points + np.random.default_rng(0).normal(0, 0.01, points.shape).astype(points.dtype)
    return replace(sample, **changes)  # type: ignore[arg-type]


def registering(method: Method) -> Contender:
    def keep(target: Sample) -> Callable[[Sample], tuple[bool, dict[str, float]]]:
        key = method.prepare(target.frame())
        return lambda source: (method.align(method.prepare(source.frame()), key).accepted, {})

    return keep


def ours(registrar: Registrar, track: bool) -> Contender:
    """track: refine the true pose, or no motion where none is known, without the network."""

    def keep(target: Sample) -> Callable[[Sample], tuple[bool, dict[str, float]]]:
        key = registrar.encode(target.frame())

        def run(source: Sample) -> tuple[bool, dict[str, float]]:
            frame = source.frame()
            result = registrar.track(frame, key, motion(source, target)) if track else registrar.register(frame, key)
            return result.accepted, result.timings

        return run

    return keep


def ours_from_scratch(registrar: Registrar) -> Contender:
    """Keeps nothing of the keyframe."""
    return lambda target: lambda source: (registrar.register(source.frame(), target.frame()).accepted, {})


def motion(source: Sample, target: Sample) -> np.ndarray:
    if source.T_world_sensor is None or target.T_world_sensor is None:
        return np.eye(4)
    return invert(target.T_world_sensor) @ source.T_world_sensor


def measure(contenders: list[Contender], jobs: list[Job]) -> list[Timing]:
    """They take turns job by job, so that other load meets all alike. The first job also runs untimed."""
    rounds = [[_timed(contender, *job) for contender in contenders] for job in [jobs[0], *jobs]]
    return [_summary(list(runs)) for runs in zip(*rounds[1:], strict=True)]


def _timed(contender: Contender, source: Sample, target: Sample) -> tuple[bool, dict[str, float]]:
    run = contender(target)
    start = time.perf_counter()
    holds, seconds = run(source)
    return holds, {**seconds, "total": time.perf_counter() - start}


def _summary(runs: list[tuple[bool, dict[str, float]]]) -> Timing:
    stages = {name: [seconds.get(name, 0.0) for _, seconds in runs] for _, some in runs for name in some}
    percentiles = {name: np.percentile(values, (50, 95, 90)).tolist() for name, values in stages.items()}
    return Timing(len(runs), sum(holds for holds, _ in runs), percentiles)


def operations(registrar: Registrar, job: Job) -> int:
    """Those in one registration's matrix products."""
    key, alone = registrar.encode(job[1].frame()), copy.copy(registrar)
    # The counter sees no other thread, and does not know the backbone's packed layers.
    alone.spare_threads = 0
    packed = {}
    if torch.backends.mkldnn.is_available():
        packed[torch.ops.mkldnn._linear_pointwise] = lambda x, *_, out_shape, **__: 2 * math.prod(x) * out_shape[-1]
    with FlopCounterMode(display=False, custom_mapping=packed) as counter:
        alone.register(job[0].frame(), key)
    return counter.get_total_flops()


def matrix_rate(device: torch.device) -> float:
    """The operations a second that a device does at its best."""
    side, best = 1024 if device.type == "cpu" else 8192, math.inf
    matrix = torch.randn(side, side, dtype=quickest_dtype(device), device=device)
    for _ in range(8):
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        best = min(best, time.perf_counter() - start)
    return 2 * side**3 / best


def peak_memory(device: torch.device) -> int:
    """Bytes so far: that PyTorch took of the GPU, or of the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def disagreement(first: Registrar, second: Registrar, jobs: list[Job]) -> dict[str, float]:
    """How two registrars differ: in verdicts, and at most in the poses that both accept."""
    verdicts, metres, degrees = 0, 0.0, 0.0
    for source, target in jobs:
        a, b = (registrar.register(source.frame(), target.frame()) for registrar in (first, second))
        verdicts += a.accepted != b.accepted
        if a.accepted and b.accepted:
            gap = invert(a.T_target_source) @ b.T_target_source
            metres = max(metres, float(np.linalg.norm(gap[:3, 3])))
            degrees = max(degrees, math.degrees(rotation_angle(gap)))
    return {"verdicts": verdicts, "metres": metres, "degrees": degrees}
