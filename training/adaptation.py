"""After training on a robot's own recordings: the refit, and what it all gained on the pairs that were held aside."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from v3reg_ros import datasets
from v3reg_ros.config import Config
from v3reg_ros.datasets.drawing import draw_pairs
from v3reg_ros.datasets.sequence import Sample
from v3reg_ros.evaluation.calibration.procedure import refit
from v3reg_ros.evaluation.calibration.trials import Trial
from v3reg_ros.evaluation.metrics import DOUBT, RMSE_RULE, V3REG_RULE, pose_error
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.outputs import written_whole
from v3reg_ros.training.labelling import Labelled

_PAIRS_PER_BAND = 100


def trials(recording: Labelled) -> tuple[Trial, Trial]:
    """Pairs among the frames that training saw, and pairs with at least one that it did not."""
    poses, held = tuple(recording.poses), recording.held_aside
    names, stamps = tuple(map(str, range(len(poses)))), tuple(range(len(poses)))

    def cloud(index: int) -> Sample:
        return Sample(names[index], index, points=recording.load(index).points)

    clouds = datasets.Sequence(
        recording.name, "outdoor" if recording.outdoor else "indoor", names, stamps, poses, cloud
    )
    pairs = draw_pairs(clouds, _PAIRS_PER_BAND)
    used = {name for pair in pairs for name in (pair.source, pair.target)}
    frames = {name: (recording.load(int(name)), poses[int(name)]) for name in used}
    unseen = [pair for pair in pairs if held[int(pair.source)] or held[int(pair.target)]]
    return Trial(frames, [pair for pair in pairs if pair not in unseen]), Trial(frames, unseen)


def refitted(weights: Path, registrar: Registrar, seen: Sequence[Trial]) -> Path:
    """Refit the confidence of a registrar that has those weights, and write beside them a preset that uses it."""
    frames: dict[str, tuple[Frame, np.ndarray]] = {}
    pairs = []
    for number, trial in enumerate(seen):
        frames |= {f"{number}/{name}": posed for name, posed in trial.frames.items()}
        pairs += [replace(it, source=f"{number}/{it.source}", target=f"{number}/{it.target}") for it in trial.pairs]
    calibration = weights.with_name("calibration.safetensors").resolve()
    refit(registrar, Trial(frames, pairs)).save(calibration)
    settings = registrar.config.model_dump(mode="json", include=set(Config.model_fields))
    settings["pose"]["calibration"] = str(calibration)
    with written_whole(preset := weights.with_suffix(".yaml")) as draft:
        draft.write_text(yaml.safe_dump(settings, sort_keys=False))
    return preset


def outcomes(registrar: Registrar, trials: Sequence[Trial]) -> Counter[tuple[str, str]]:
    """By band: the count of "pairs", and of poses that are "right", "usable", and "wrong" but accepted."""
    rule, counts = RMSE_RULE if registrar.config.surface.match_ground else V3REG_RULE, Counter[tuple[str, str]]()
    for trial in trials:
        names = {name for pair in trial.pairs for name in (pair.source, pair.target)}
        encodings = {name: registrar.encode(trial.frames[name][0]) for name in names}
        for pair in trial.pairs:
            result = registrar.register(encodings[pair.source], encodings[pair.target])
            label = invert(trial.frames[pair.target][1]) @ trial.frames[pair.source][1]
            excess = rule.excess(pose_error(result.T_target_source, label, encodings[pair.source].points))
            facts = {"pairs": True, "right": excess < 1, "usable": result.accepted and excess < 1}
            for name, holds in (facts | {"wrong": result.accepted and excess >= DOUBT}).items():
                counts[pair.band, name] += int(holds)
    return counts


def comparison(before: Counter[tuple[str, str]], after: Counter[tuple[str, str]]) -> str:
    lines = ["Held-aside pairs, before and after, against the model's labels:"]
    for band in dict.fromkeys(band for band, _ in before):
        right, usable, wrong = (f"{before[band, it]} -> {after[band, it]}" for it in ("right", "usable", "wrong"))
        lines.append(
            f"  {band}: {before[band, 'pairs']} pairs, right {right}, usable {usable}, wrongly accepted {wrong}"
        )
    return "\n".join(lines)


def is_better(before: Counter[tuple[str, str]], after: Counter[tuple[str, str]]) -> bool:
    def gain(name: str) -> int:
        return sum(after[key] - before[key] for key in before if key[1] == name)

    return gain("usable") > 0 and gain("wrong") <= 0
