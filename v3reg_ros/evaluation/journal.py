"""Each answer on disk as soon as it is known, so that a run can resume."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from v3reg_ros.evaluation.estimators import MatchScore
from v3reg_ros.evaluation.metrics import PoseError
from v3reg_ros.evaluation.results import to_json
from v3reg_ros.runtime.errors import naming

_VERSION = 1


@dataclass(frozen=True, eq=False)
class Answer:
    """What a method said about a pair.

    stages: seconds for describing the source and for aligning it to a target that was already described.
    matches: empty unless they were asked for.
    """

    T_target_source: np.ndarray
    accepted: bool
    confidence: float | None
    reason: str
    stages: dict[str, float]
    threads: int
    matches: list[MatchScore]

    @property
    def seconds(self) -> float:
        return sum(self.stages.values())

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Answer:
        matches = [
            MatchScore(**{**it, "errors": {name: PoseError.from_json(error) for name, error in it["errors"].items()}})
            for it in fields["matches"]
        ]
        pose = np.array(fields["T_target_source"], dtype=np.float64).reshape(4, 4)
        return cls(**{**fields, "T_target_source": pose, "matches": matches})


class Journal:
    """Answers by a key that digests the method, its settings and the data, so that a stale one is never found.

    Each process appends to a file of its own, and reads them all. fresh: find nothing from earlier runs.
    """

    def __init__(self, folder: Path, rank: int = 0, fresh: bool = False) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"answers-{rank}.jsonl"
        self._answers: dict[str, Answer] = {}
        for path in [] if fresh else sorted(folder.glob("answers-*.jsonl"), key=lambda it: it.stat().st_mtime):
            for line in path.read_bytes().splitlines():
                try:
                    entry = json.loads(line)
                    if entry["version"] == _VERSION:
                        self._answers[entry["key"]] = Answer.from_json(entry["answer"])
                except (ValueError, KeyError, TypeError):
                    continue  # A run that was killed leaves half a line, whose pair is simply run again.

    def find(self, key: str) -> Answer | None:
        return self._answers.get(key)

    def add(self, key: str, answer: Answer) -> None:
        with naming(self._path), self._path.open("a", encoding="utf-8") as file:
            # The newline comes first, so that half a line before it does not spoil this one.
            file.write("\n" + to_json({"version": _VERSION, "key": key, "answer": answer}, indent=None))
