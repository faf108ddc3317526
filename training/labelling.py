"""Poses for a recording that has none: those of its own map that loops confirm. They are model-labelled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from v3reg_ros.datasets.sequence import Sequence
from v3reg_ros.datasets.trajectories import read_tum_trajectory
from v3reg_ros.evaluation.trajectory import Trajectory
from v3reg_ros.frame import Frame
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Tracker
from v3reg_ros.registrar import Registrar
from v3reg_ros.runtime.outputs import written_whole
from v3reg_ros.training.sources import Source, recorded

# There is no hurry, and every loop makes the labels more exact.
MAPPING = MappingConfig(loop_candidates=8, trajectory_length=100_000_000)
_FEWEST_FRAMES = 10
# The recording is cut into this many stretches, and every fifth is held aside.
_STRETCHES = 20


def map_sequence(sequence: Sequence, registrar: Registrar, progress: Callable[[], None]) -> KeyframeMap:
    tracker = Tracker(registrar, KeyframeMap(MAPPING))
    for sample in sequence:
        tracker.step(Observation(sample.frame(), sample.stamp))
        while tracker.has_work:
            tracker.maintain()
        progress()
    return tracker.map


def loop_consistent(keyframes: KeyframeMap) -> Trajectory:
    """The poses in the largest part of the graph where every edge lies on a loop, so that no pose rests on one edge."""
    index = {name: place for place, name in enumerate(keyframes.keyframes)}
    edges = np.array([(index[it.source], index[it.target]) for it in keyframes.edges(index)], int).reshape(-1, 2)

    def parts(kept: np.ndarray) -> np.ndarray:
        return connected_components(coo_matrix((np.ones(len(kept)), kept.T), (len(index),) * 2), directed=False)[1]

    on_loop = [np.equal(*parts(np.delete(edges, row, 0))[edge]) for row, edge in enumerate(edges)]
    part = parts(edges[np.array(on_loop, bool)])
    sizes = np.bincount(part, minlength=1)
    confirmed = [it for it in keyframes.waypoints if sizes.max() > 1 and part[index[it.keyframe.id]] == sizes.argmax()]
    return Trajectory.of({it.stamp: it.keyframe.pose @ it.T_keyframe_base for it in confirmed})


def labels(file: Path, recording: Path, mapped: Callable[[], KeyframeMap]) -> Trajectory:
    """Those in the file, which the first call writes, so that a resumed run has the same."""
    if not file.exists():
        if len(found := loop_consistent(mapped())) < _FEWEST_FRAMES:
            raise ValueError(
                f"{recording} has no true poses, and loops confirm only {len(found)} of its own: "
                "give a longer recording that sees each place more than once"
            )
        with written_whole(file) as draft:
            found.write(draft)
            draft.write_text(f"# model-labelled\n{draft.read_text()}")
    return Trajectory(*read_tum_trajectory(file))


@dataclass(frozen=True)
class Labelled:
    """poses: (N, 4, 4) T_world_sensor of the frames that `load` gives by index."""

    name: str
    poses: np.ndarray
    load: Callable[[int], Frame]
    outdoor: bool

    @property
    def held_aside(self) -> np.ndarray:
        """(N,) bool. Whole stretches are, since neighbouring frames are nearly the same."""
        return np.arange(len(self.poses)) * _STRETCHES // len(self.poses) % 5 == 2

    def source(self, held_aside: bool) -> Source:
        """The held-aside frames come with those next to them, so that they overlap some."""
        frames = np.flatnonzero(binary_dilation(self.held_aside) if held_aside else ~self.held_aside).tolist()
        return recorded(self.name, self.poses[frames], lambda place: self.load(frames[place]), self.outdoor)
