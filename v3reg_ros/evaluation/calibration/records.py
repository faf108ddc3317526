"""What the search saw on each pair, beside how wrong each pose was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from v3reg_ros.evaluation.calibration.trials import ELSEWHERE, Trial
from v3reg_ros.geometry.batched import apply, inverse
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.pose.cues import Cues
from v3reg_ros.pose.judgement import apartness
from v3reg_ros.pose.pair import KINDS, Pair
from v3reg_ros.pose.search import inspect
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.stopwatch import Stopwatch

# One row a pair, by "step/cue", with poses along the second axis. A pose that is only padding has excess NaN.
Records = dict[str, Tensor]

FORMAT = "v3reg_ros.calibration_records.1"
# The RMSE, in metres, under which a pose is right. Outdoors it stands for 0.6 m at the sensor.
_RIGHT = {False: 0.2, True: 0.8}


def record(registrar: Registrar, trial: Trial, outdoor: bool) -> Records:
    """Search every pair of a trial. "excess" is a pose's error over the largest that is right."""
    encodings = {name: registrar.encode(frame) for name, (frame, _) in trial.frames.items()}
    rows = []
    for listed in trial.pairs:
        source, target = encodings[listed.source], encodings[listed.target]
        T_world_source, T_world_target = trial.frames[listed.source][1], trial.frames[listed.target][1]
        truth = target.T_working_sensor @ invert(T_world_target) @ T_world_source @ invert(source.T_working_sensor)
        with registrar.running():
            if (pair := registrar.match(source, target)) is None:
                continue
            limit = _RIGHT[outdoor] * min(1.0, 1.5 * pair.voxel / registrar.config.surface.voxel)
            limit = 1e-9 if listed.band == ELSEWHERE else limit
            rows.append(_search(registrar, pair, torch.from_numpy(truth).float(), limit))
    return join({name: values[None] for name, values in row.items()} for row in rows)


def _search(registrar: Registrar, pair: Pair, truth: Tensor, limit: float) -> Records:
    fitted = registrar.estimator.coefficients(pair)
    row: Records = {}
    points = pair.source.points[::8]

    def rank(step: str, T: Tensor, cues: Cues) -> Tensor:
        excess = (apply(T, points) - apply(truth, points)).square().sum(-1).mean(-1).sqrt() / limit
        for name, values in {**cues, "excess": excess}.items():
            row.setdefault(f"{step}/{name}", values)
        return getattr(fitted, step)(cues)

    found, _ = registrar.estimator.search(pair, None, Stopwatch(registrar.device), rank)
    inspected = [inspect(found, index, pair) for index in range(len(found.T))]
    rank("final", found.T, found.cues | {name: torch.stack([it[name] for it in inspected]) for name in inspected[0]})
    error, centre = truth @ inverse(found.T), found.uncertainty.centre
    turn = Rotation.from_matrix(error[:, :3, :3].numpy()).as_rotvec().astype(np.float32)
    return row | {
        "pair/kind": torch.tensor([float(KINDS.index(pair.kind))]),
        "pair/voxel": torch.tensor([pair.voxel]),
        "pose/apart": apartness(found.T, pair, registrar.estimator.voxel),
        "pose/twist": torch.cat([apply(error, centre[:, None])[:, 0] - centre, centre.new_tensor(turn)], dim=1),
        "pose/shape": found.uncertainty.shape,
        "pose/area": found.evidence.upright,
    }


def join(parts: Iterable[Records]) -> Records:
    """The rows of several records, padded with NaN to the same number of poses."""
    columns = defaultdict(list)
    for part in parts:
        for name, values in part.items():
            columns[name].append(values)
    joined = {}
    for name, tensors in columns.items():
        shape = np.max([tensor.shape for tensor in tensors], axis=0)
        gaps = ([side for gap in (shape - tensor.shape)[:0:-1] for side in (0, int(gap))] for tensor in tensors)
        padded = (torch.nn.functional.pad(it, gap, value=torch.nan) for it, gap in zip(tensors, gaps, strict=True))
        joined[name] = torch.cat(list(padded))
    return joined


def select(records: Records, rows: Tensor) -> Records:
    return {name: values[rows] for name, values in records.items()}


def step_of(records: Records, step: str) -> tuple[Cues, Tensor]:
    """The cues (pairs, poses) of one step of the search, 0 on padding, and each pose's excess."""
    cues = {name.removeprefix(f"{step}/"): values for name, values in records.items() if name.startswith(f"{step}/")}
    excess = cues.pop("excess")
    return {name: values.nan_to_num() for name, values in cues.items()}, excess
