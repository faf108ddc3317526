"""What the search saw on each pair, beside how wrong each pose was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.evaluation.calibration.trials import ELSEWHERE, Trial
from v3reg_ros.geometry.se3 import apply, invert
from v3reg_ros.pose.features import Features
from v3reg_ros.pose.hypotheses import signatures
from v3reg_ros.pose.judgement import apartness
from v3reg_ros.pose.pair import KINDS, Pair
from v3reg_ros.pose.search import inspect
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.stopwatch import Stopwatch

# One row a pair, by "step/feature", with poses along the second axis. A pose that is only padding has excess NaN.
Records = dict[str, np.ndarray]

FORMAT = "v3reg_ros.calibration_records.2"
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
            rows.append(_search(registrar, pair, truth, limit))
    return join({name: values[None] for name, values in row.items()} for row in rows)


def _search(registrar: Registrar, pair: Pair, truth: np.ndarray, limit: float) -> Records:
    fitted = registrar.estimator.coefficients(pair)
    row: Records = {}

    def rank(step: str, T: np.ndarray, features: Features) -> np.ndarray:
        excess = np.linalg.norm(signatures(T - truth, pair.source.extent), axis=1) / limit
        for name, values in {**features, "excess": excess}.items():
            row.setdefault(f"{step}/{name}", values)
        return getattr(fitted, step)(features)

    found = registrar.estimator.estimate(pair, None, Stopwatch(), rank).candidates
    inspected = [inspect(found, index, pair) for index in range(len(found.T))]
    rank("final", found.T, found.features | {name: np.stack([it[name] for it in inspected]) for name in inspected[0]})
    error, centre = truth @ invert(found.T), found.uncertainty.centre
    turn = Rotation.from_matrix(error[:, :3, :3]).as_rotvec()
    return row | {
        "pair/kind": np.array([float(KINDS.index(pair.kind))]),
        "pair/voxel": np.array([pair.voxel]),
        "pose/apart": apartness(found.T, pair, registrar.estimator.voxel),
        "pose/twist": np.hstack([apply(error, centre[:, None])[:, 0] - centre, turn]),
        "pose/shape": found.uncertainty.shape,
        "pose/area": found.evidence.contact["upright"],
    }


def join(parts: Iterable[Records]) -> Records:
    """The rows of several records, padded with NaN to the same number of poses."""
    columns = defaultdict(list)
    for part in parts:
        for name, values in part.items():
            columns[name].append(values)
    joined = {}
    for name, arrays in columns.items():
        shape = np.max([array.shape[1:] for array in arrays], axis=0)
        padded = [np.pad(it, np.c_[[0] * it.ndim, [0, *shape - it.shape[1:]]], constant_values=np.nan) for it in arrays]
        joined[name] = np.concatenate(padded)
    return joined


def select(records: Records, rows: np.ndarray) -> Records:
    return {name: values[rows] for name, values in records.items()}


def step_of(records: Records, step: str) -> tuple[Features, np.ndarray]:
    """The features (pairs, poses) of one step of the search, 0 on padding, and each pose's excess."""
    features = {
        name.removeprefix(f"{step}/"): values for name, values in records.items() if name.startswith(f"{step}/")
    }
    excess = features.pop("excess")
    return {name: np.nan_to_num(values) for name, values in features.items()}, excess
