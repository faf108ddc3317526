"""The node's state and figures as one diagnostic status."""

from __future__ import annotations

from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from v3reg_ros.mapping.state import State
from v3reg_ros.mapping.tracker import Update
from v3reg_ros.ros.pipeline import Pipeline


def status_of(errors: list[str], warnings: list[str], state: str, values: Mapping[str, object]) -> DiagnosticStatus:
    level = DiagnosticStatus.ERROR if errors else DiagnosticStatus.WARN if warnings else DiagnosticStatus.OK
    pairs = [KeyValue(key=key, value=_text(value)) for key, value in {"state": state, **values}.items()]
    return DiagnosticStatus(level=level, message="; ".join(errors + warnings) or state, values=pairs)


def pipeline_warnings(pipeline: Pipeline, update: Update | None) -> list[str]:
    tracker = pipeline.tracker
    warnings = [pipeline.fault] if pipeline.fault else []
    if update is not None and update.estimate is None:
        cause = update.fix.registration.reason if update.fix else "the view is empty or has too little shape"
        if update.fix and update.fix.registration.accepted:
            cause = "no match in the map is sure enough"
        if update.places:
            fits = "a place in the map" if update.places == 1 else f"{update.places} places in the map that look alike"
            cause = f"the view fits {fits}, and later frames must decide"
        warnings.append(f"{'lost' if tracker.state is State.LOST else 'no first pose yet'}: {cause}")
    elif update is not None and update.estimate is not None and update.estimate.T_map_odom is None:
        warnings.append("tracking in a new segment that has not met the map, so there is no map -> odom")
    if update is not None and update.estimate and update.fix and update.fix.free:
        warnings.append("the view leaves a direction free, which comes from the prior: see the covariance")
    warnings += filter(None, (pipeline.overflow, pipeline.keeper.problem))
    return warnings + list(pipeline.receiver.assembler.warnings.copy().values())


def pipeline_values(pipeline: Pipeline, update: Update | None) -> dict[str, object]:
    tracker, intake = pipeline.tracker, pipeline.receiver.intake
    values: dict[str, object] = {"device": pipeline.registrar.device}
    if update is not None and update.fix is not None:
        registration = update.fix.registration
        values |= {"confidence": registration.confidence, "overlap": registration.overlap}
        values |= {"inliers": int(registration.correspondences.inliers.sum()), "reason": registration.reason}
    for stage, seconds in (update.timings if update else {}).items():
        values[f"{stage} (ms)"] = seconds * 1e3
    for role, stream in intake.streams.items():
        values |= {f"{role} topic": stream.topic, f"{role} messages": stream.messages, f"{role} late": stream.late}
        values[f"{role} rate (Hz)"] = 1 / period if (period := stream.period) else None
    values |= {"skew (s)": intake.skew, "clock jumps": intake.jumps, "frames": intake.bundles}
    values |= {f"{name} frames": pipeline.counts[name] for name in ("posed", "rejected", "skipped")}
    values |= {name: tracker.counts[name] for name in ("losses", "recoveries", "loops", "refused loops", "evicted")}
    values |= {"removed edges": tracker.map.removed_edges}
    values |= {"keyframes": len(tracker.map), "segments": len(tracker.map.segments())}
    return values | {"memory (MB)": (tracker.map.nbytes + tracker.mapper.cache.nbytes) / 1e6}


def _text(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else "unknown" if value is None else str(value)
