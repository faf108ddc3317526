"""What the search saw on each pair, beside how wrong each pose was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.evaluation.calibration.trials import ELSEWHERE, Trial
from v3reg_ros.geometry.se3 import apply, compose, invert
from v3reg_ros.pose.constants import LEAST_AREA
from v3reg_ros.pose.evidence import EFFORTS, TABLES, Evidence, gather
from v3reg_ros.pose.hypotheses import signatures
from v3reg_ros.pose.judgement import alias_of, apartness
from v3reg_ros.pose.pair import KINDS, Pair
from v3reg_ros.pose.search import Candidates, examine, settle
from v3reg_ros.pose.table import width_of
from v3reg_ros.pose.verifier import blend, tables_of
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.stopwatch import Stopwatch

# Arrays by "step/name", with lists of poses along the first axis, and their poses along the second.
# "excess" is a pose's error over the largest that is right, and NaN on padding. Every pair has a final list, and has
# one at an earlier step if a pose there is right.
Records = dict[str, np.ndarray]

FORMAT = "v3reg_ros.calibration_records.3"
# How much larger than right an error may be at each step, for refinement still to mend it.
MENDABLE = {"proposed": 1.75, "shortlisted": 1.25, "final": 1.0}
# Rows are stored as bytes, in steps of this size.
QUANTUM = 1 / 60
# A final list ends with two poses that the search did not find: one refined from near the truth, and one from it.
SLID, TRUE = -2, -1
# How many poses a list holds, and how many contacts a pose.
_KEPT = {"proposed": (24, 24), "shortlisted": (10, 48), "final": (8, 128)}
# The RMSE, in metres, under which a pose is right. Outdoors it stands for 0.6 m at the sensor.
_RIGHT = {False: 0.2, True: 0.8}
_SLIDE = (1.5, 7.0)  # voxels
_POINTS = 600


def record(registrar: Registrar, trial: Trial) -> Records:
    """Search every pair of a trial."""
    encodings = {name: registrar.encode(frame) for name, (frame, _) in trial.frames.items()}
    lists, random, outdoor = [], np.random.default_rng(0), not registrar.config.surface.match_ground
    for listed in trial.pairs:
        source, target = encodings[listed.source], encodings[listed.target]
        T_world_source, T_world_target = trial.frames[listed.source][1], trial.frames[listed.target][1]
        truth = target.T_working_sensor @ invert(T_world_target) @ T_world_source @ invert(source.T_working_sensor)
        with registrar.running():
            if (pair := registrar.match(source, target)) is None:
                continue
            limit = _RIGHT[outdoor] * min(1.0, 1.5 * pair.voxel / registrar.config.surface.voxel)
            lists += _Search(registrar, pair, None if listed.band == ELSEWHERE else truth, limit, random).lists()
    return join(lists)


class _Search:
    """One pair's. truth: None for frames of different places."""

    def __init__(
        self, registrar: Registrar, pair: Pair, truth: np.ndarray | None, limit: float, random: np.random.Generator
    ) -> None:
        self.estimator, self.pair, self.truth, self.limit, self.random = registrar.estimator, pair, truth, limit, random
        self.seen: dict[str, tuple[np.ndarray, Evidence, np.ndarray]] = {}

    def lists(self) -> list[Records]:
        found = self.estimator.estimate(self.pair, None, Stopwatch(), self._rank).candidates
        given = None if self.truth is None else self._given(self.truth)
        return [self._final(found, given), *(self._earlier(step, given) for step in self.seen)]

    def _scores(self, step: str, evidence: Evidence) -> np.ndarray:
        return blend(self.estimator.calibration.verifiers[step].scores(evidence.tables))

    def _rank(self, step: str, T: np.ndarray, evidence: Evidence) -> np.ndarray:
        scores = self._scores(step, evidence)
        self.seen.setdefault(step, (T, evidence, scores))
        return scores

    def _excess(self, T: np.ndarray) -> np.ndarray:
        if self.truth is None:
            return np.full(len(T), 1e3)
        return np.linalg.norm(signatures(T - self.truth, self.pair.source.extent), axis=1) / self.limit

    def _given(self, truth: np.ndarray) -> np.ndarray | None:
        """(2, 4, 4) `SLID` and `TRUE`, settled. None where the frames share too little for the truth to show."""
        way = self.random.normal(size=3)
        slid = compose(np.eye(3), way / np.linalg.norm(way) * self.random.uniform(*_SLIDE) * self.pair.voxel) @ truth
        if gather(truth[None], self.pair, EFFORTS["shortlisted"]).touching[0] < LEAST_AREA:
            return None
        return settle(np.array([slid, truth]), self.pair, 160, self.estimator.config.coarse_steps)

    def _earlier(self, step: str, given: np.ndarray | None) -> Records:
        """The best right poses, the best wrong ones, and some at random."""
        T, evidence, scores = self.seen[step]
        excess, order, room = self._excess(T), np.argsort(-scores), _KEPT[step][0]
        right, wrong = (order[(excess[order] < MENDABLE[step]) == wanted] for wanted in (True, False))
        hard = room * 3 // 4
        chosen = np.r_[right[: room // 5], wrong[:hard], self.random.permutation(wrong[hard:])][:room]
        if len(right):
            return _list(step, (_poses(step, evidence, excess), chosen))
        if step == "proposed" or given is None or self._excess(given)[TRUE] > MENDABLE[step]:
            return {}
        true = _poses(step, gather(given, self.pair, EFFORTS[step]), self._excess(given))
        return _list(step, (_poses(step, evidence, excess), chosen[: room - 1]), (true, np.array([TRUE])))

    def _final(self, found: Candidates, given: np.ndarray | None) -> Records:
        scores, room = self._scores("final", found.evidence), _KEPT["final"][0]
        chosen = np.argsort(-scores)[: room - 2]
        parts, alias = [(self._candidates(found), chosen)], np.zeros(room)
        for rank, index in enumerate(chosen):
            alias[rank] = alias_of(found, index, self.pair) if scores[index] > max(scores.max() - 6, -6) else 0
        if given is not None:
            parts.append((self._candidates(examine(given, self.pair, _POINTS)), np.array([SLID, TRUE])))
        apart = np.zeros((room, room))
        apart[: len(chosen), : len(chosen)] = apartness(found.T[chosen], self.pair, self.estimator.voxel)
        facts = {"alias": alias, "apart": apart, "kind": KINDS.index(self.pair.kind), "stranger": self.truth is None}
        return _list("final", *parts) | {f"final/{name}": np.array([it], np.float32) for name, it in facts.items()}

    def _candidates(self, found: Candidates) -> Records:
        error, centre = (np.eye(4) if self.truth is None else self.truth) @ invert(found.T), found.uncertainty.centre
        turn = Rotation.from_matrix(error[:, :3, :3]).as_rotvec()
        return _poses("final", found.evidence, self._excess(found.T)) | {
            "twist": np.hstack([apply(error, centre[:, None])[:, 0] - centre, turn]),
            "error_shape": found.uncertainty.shape,
            "predicted_rmse": found.uncertainty.predicted_rmse,
            "weakest": found.uncertainty.weakest,
            "touching": found.evidence.touching,
            "viewing": np.stack(found.viewing, 1),
        }


def _poses(step: str, evidence: Evidence, excess: np.ndarray) -> Records:
    """Arrays with a pose to each row. A table that the pair lacks is all zeros."""
    arrays, contacts = {"excess": excess}, _KEPT[step][1]
    thinning = np.maximum(np.count_nonzero(evidence.tables["shape"].weights, axis=1) / contacts, 1)[:, None]
    picked = np.arange(len(excess))[:, None], ((np.arange(contacts) + 0.5) * thinning).astype(int)
    for name in tables_of(step):
        (columns, names), count = TABLES[name], EFFORTS[step].rows_of(name)
        shape = len(excess), count
        rows, weights, totals = evidence.tables.get(
            name, (np.zeros((*shape, width_of(columns))), np.zeros(shape), np.zeros((len(excess), len(names))))
        )
        if name not in ("sight", "patches"):
            rows, weights = rows[picked], weights[picked] * thinning
        arrays[f"{name}/rows"] = np.rint(rows / QUANTUM).clip(-127, 127).astype(np.int8)
        arrays[f"{name}/weights"], arrays[f"{name}/totals"] = weights.astype(np.float16), totals.astype(np.float16)
        arrays[f"{name}/present"] = np.full(len(excess), name in evidence.tables)
    return arrays


def _list(step: str, *parts: tuple[Records, np.ndarray]) -> Records:
    """One list, of the first part's chosen poses from its start, and the second's at its end."""
    listed = {}
    for name, first in parts[0][0].items():
        values = np.full((1, _KEPT[step][0], *first.shape[1:]), np.nan if name == "excess" else 0, first.dtype)
        values[0, : len(parts[0][1])] = first[parts[0][1]]
        for arrays, chosen in parts[1:]:
            values[0, -len(chosen) :] = arrays[name][chosen]
        listed[f"{step}/{name}"] = values
    return listed


def join(parts: Iterable[Records]) -> Records:
    columns = defaultdict(list)
    for part in parts:
        for name, values in part.items():
            columns[name].append(values)
    return {name: np.concatenate(arrays) for name, arrays in columns.items()}


def step_of(records: Records, step: str) -> Records:
    """One step's arrays, by their own names."""
    return {name.removeprefix(f"{step}/"): values for name, values in records.items() if name.startswith(f"{step}/")}


def select(arrays: Records, rows: np.ndarray | slice) -> Records:
    return {name: values[rows] for name, values in arrays.items()}
