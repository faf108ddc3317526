"""Running a bag through the node's pipeline as fast as it goes, with no frame dropped and no DDS."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from v3reg_ros.evaluation.trajectory import FrameRecord, Run, Trajectory
from v3reg_ros.mapping.refinement import refine_map
from v3reg_ros.registrar import Registrar
from v3reg_ros.ros.bags.bundles import BagBundles
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.pipeline import Pipeline
from v3reg_ros.ros.settings import NodeConfig

_FAULTS_NAMED = 5


def run_bag(
    bag: Bag,
    config: NodeConfig,
    registrar: Registrar,
    progress: Callable[[], None] = lambda: None,
    folder: Path | None = None,
) -> Run:
    """progress: called for each depth image or scan. folder: for keyframes over the memory budget."""
    bundles = BagBundles(bag)
    mapping = config.mapping.model_copy(update={"trajectory_length": sys.maxsize})
    pipeline = Pipeline(config.model_copy(update={"mapping": mapping}), registrar, bundles.emit, folder)
    keyframes = pipeline.tracker.map
    earlier = len(keyframes.waypoints)
    records: list[FrameRecord] = []
    published: dict[float, np.ndarray] = {}
    faults: Counter[str] = Counter()

    for bundle in bundles.through(pipeline.receiver, progress):
        start = time.perf_counter()
        update = pipeline.process(bundle)
        posed, has_work = time.perf_counter(), pipeline.tracker.has_work
        pipeline.maintain()
        if update is None:
            faults[pipeline.fault or ""] += 1
            continue
        records.append(FrameRecord.of(update, posed - start, (time.perf_counter() - posed) * has_work))
        if update.estimate is not None and update.estimate.T_map_base is not None:
            published[update.observation.stamp] = update.estimate.T_map_base

    intake = pipeline.receiver.intake
    frames = min(stream.messages for stream in intake.streams.values())
    warnings = [bag.damage] if bag.damage else []
    warnings += [f"{count} frames were skipped: {fault}" for fault, count in faults.most_common(_FAULTS_NAMED)]
    if frames > intake.bundles:
        warnings.append(f"{frames - intake.bundles} frames were late, or had no partner within {intake.slop:.3f} s")
    warnings += intake.mismatches() + list(pipeline.receiver.assembler.warnings.values())
    warnings += [pipeline.overflow] if pipeline.overflow else []
    if intake.jumps:
        warnings.append(f"the stamps jump back {intake.jumps} times, and where they repeat, the last pose counts")
    if not records:
        raise ValueError(f"no frame of {bag.path} could be used: {'; '.join(warnings) or 'it holds none'}")
    if mapping.refine and mapping.loop_closure and not mapping.localize_only:
        refine_map(keyframes)
    corrected = Trajectory.of(dict(zip(*keyframes.trajectory(first=earlier), strict=True)))
    return Run(frames, records, Trajectory.of(published), corrected, keyframes, pipeline.tracker.counts, warnings)
