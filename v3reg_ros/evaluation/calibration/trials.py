"""The posed frames and pairs that a calibration is fitted on."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets import Sequence, open_sequence, synthetic
from v3reg_ros.datasets.pair_lists import ListedPair, read_pair_list
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import compose, invert, transform_points

ELSEWHERE = "elsewhere"
# Far from the seeds that training and the tests draw.
_FIRST_SEED = 7_000_000
_PLAIN = ("room", "hall", "room", "island", "room", "tabletop", "room", "corridor", "hall", "room", "textured_wall")
_FURNISHED = ("flat", "home", "office", "flat", "lounge", "home", "photo", "flat", "desk", "home", "photo")
# One pair of scenes in so many has no assets, and one in so many has images but no origins.
_PLAIN_EVERY, _COLORED_EVERY = 4, 13
# Indoors too, one in so many is seen by a LiDAR.
_SCANNED, _SCANNED_EVERY = ("hall", "room"), 6
# For each band: its limits, and the most pairs from one scene.
_OVERLAPS = {"high": ((0.3, 1.0), 3), "low": ((0.1, 0.3), 8), "tiny": ((0.015, 0.1), 18), "none": ((0.0, 0.015), 7)}
_DISTANCES = {"10m": ((0.0, 15.0), 4), "20m": ((15.0, 25.0), 5), "30m": ((25.0, 40.0), 6), "far": ((40.0, 1e3), 4)}
_INDOOR_DISTANCES = {"near": ((0.0, 1.5), 12), "apart": ((1.5, 4.0), 10), "far": ((4.0, 1e3), 4)}
# Indoors and outdoors: the views of a scene, and the pairs across two. Few of those look right, so it takes many.
_VIEWS, _STRANGERS = {False: 13, True: 8}, {False: 22, True: 6}
# How far a sensor moves between tracked frames, in metres indoors and outdoors, and in radians.
_STEP, _TURN = {False: 0.04, True: 0.6}, 0.04
# Single views this far apart in number show different rooms. Those that are nearer in number are more alike.
_ROOMS_APART, _SINGLE_VIEWS, _SINGLE_PAIRS = 30, 24, 100
_PAIRS_PER_BAND = 120


@dataclass(frozen=True)
class Trial:
    """frames: each with its T_world_sensor, by name. A pair in the band `ELSEWHERE` has no right pose."""

    frames: dict[str, tuple[Frame, np.ndarray]]
    pairs: list[ListedPair]

    @classmethod
    def of(cls, sequence: Sequence, pairs: list[ListedPair]) -> Trial:
        frames = {}
        for name in _names(pairs):
            sample = sequence[name]
            if sample.T_world_sensor is None:
                raise ValueError(f"frame {name} of {sequence.name} has no true pose: take it out of the list")
            frames[name] = sample.frame(), sample.T_world_sensor
        return cls(frames, pairs)

    def stripped(self, origins: bool, turned: bool, every: int = 1) -> Trial:
        """Some of its pairs without images, and perhaps without the sensors' origins too. turned: to any heading."""
        frames, pairs, random = {}, self.pairs[::every], np.random.default_rng(0)
        for name in _names(pairs):
            frame, T_world = self.frames[name]
            turn = compose(Rotation.from_euler("z", turned * random.uniform(0, 2 * np.pi)).as_matrix(), np.zeros(3))
            cloud = Frame.from_points(transform_points(turn, frame.points), frame.origin if origins else None)
            frames[name] = cloud, T_world @ invert(turn)
        return Trial(frames, pairs)

    def cropped(self) -> Trial:
        """With only the points that the cameras see."""
        from v3reg_ros.datasets.scans import crop_to_views

        return Trial({name: (crop_to_views(frame), T) for name, (frame, T) in self.frames.items()}, self.pairs)


def _names(pairs: list[ListedPair]) -> list[str]:
    return sorted({name for pair in pairs for name in (pair.source, pair.target)})


def generated_trials(index: int, outdoor: bool, assets: Path | None = None) -> list[Trial]:
    """Views of two scenes of one kind, with pairs within each and across them; then some with less evidence."""
    random = np.random.default_rng(seed := _FIRST_SEED + 2 * index)
    kind = "street" if outdoor else _PLAIN[index % len(_PLAIN)]
    if assets and not outdoor and index % _PLAIN_EVERY:
        kind = _FURNISHED[index % len(_FURNISHED)]
    sensor: synthetic.Camera | synthetic.Lidar = synthetic.draw_camera(random)
    if outdoor:
        sensor = synthetic.Lidar(beams=(64, 32, 16, 64)[index // 2 % 4])
    elif index % _SCANNED_EVERY == _SCANNED_EVERY - 1:
        kind = str(random.choice(_SCANNED))
        sensor = synthetic.Lidar(beams=int(random.choice([16, 16, 32, 64])), range_noise=random.uniform(0.7, 2))
    scanned = isinstance(sensor, synthetic.Lidar)
    frames: dict[str, tuple[Frame, np.ndarray]] = {}
    pairs, names = [], []
    for number in range(2):
        scene = synthetic.make_scene(kind, seed + number, assets)
        try:
            views = synthetic.draw_views(scene, _VIEWS[outdoor], 0, sensor, person=random.random() < 0.3)
        except ValueError:
            # A rare scene leaves a sensor no room.
            return []
        own = [f"{number} {name}" for name in views.samples.names]
        for band, (limits, count) in (_DISTANCES if outdoor else _INDOOR_DISTANCES if scanned else _OVERLAPS).items():
            found = views.pairs(distance=limits) if scanned else views.pairs(overlap=limits)
            pairs += [
                ListedPair(own[i], own[j], band) for i, j in map(random.permutation, random.permutation(found)[:count])
            ]
        frames |= {name: (it.frame(), T) for name, it, T in zip(own, views.samples, views.poses, strict=True)}
        step = random.normal(0, _STEP[outdoor], 3) * (1, 0.1, 0.02) if outdoor else random.normal(0, _STEP[outdoor], 3)
        T = views.poses[0] @ compose(Rotation.from_rotvec(random.normal(0, _TURN, 3)).as_matrix(), step)
        frames[f"{number} next"] = synthetic.render(scene, T, sensor, person=random.random() < 0.3).frame(), T
        pairs.append(ListedPair(f"{number} next", own[0], "next"))
        names.append(own)
    # Two photographs may show one room.
    across = random.permutation(list(itertools.product(*names)))[: _STRANGERS[outdoor] * (kind != "photo")]
    whole = Trial(frames, pairs + [ListedPair(str(a), str(b), ELSEWHERE) for a, b in across])
    stripped = whole.stripped(index % 3 > 0, scanned, 1 if scanned else 2)
    if (index + 1) % _COLORED_EVERY == 0:
        whole = Trial({name: (replace(frame, origin=None), T) for name, (frame, T) in frames.items()}, whole.pairs)
    return [whole.cropped() if outdoor and index % 2 else whole, stripped]


def recorded_trials(folder: Path, pair_list: Path | None, outdoor: bool) -> list[Trial]:
    """A posed recording as it is, half of its pairs without images, and a third without origins too."""
    if pair_list:
        whole = Trial.of(open_sequence(folder), read_pair_list(pair_list))
    else:
        from v3reg_ros.datasets.drawing import draw_pairs

        whole = Trial.of(sequence := open_sequence(folder), draw_pairs(sequence, _PAIRS_PER_BAND))
    stripped = whole.stripped(True, outdoor, 2), whole.stripped(False, outdoor, 3)
    return [
        whole,
        *stripped,
        *([whole.cropped()] if outdoor and all(it.views for it, _ in whole.frames.values()) else []),
    ]


def stranger_trials(folder: Path, index: int) -> list[Trial]:
    """Pairs of different rooms, among some of a folder's single views."""
    sequence, random = open_sequence(folder), np.random.default_rng(index)
    window = np.arange(len(sequence))[random.integers(max(len(sequence) - 2 * _SINGLE_VIEWS, 1)) :][: 2 * _SINGLE_VIEWS]
    names = [sequence.names[it] for it in random.permutation(window)[:_SINGLE_VIEWS]]
    numbers = {name: float(re.sub(r"[^\d.]", "", name) or 0) for name in names}
    apart = [(a, b) for a, b in itertools.combinations(names, 2) if abs(numbers[a] - numbers[b]) >= _ROOMS_APART]
    if not apart:
        raise ValueError(f"no two frames of {folder} are {_ROOMS_APART} apart in number: give views of more rooms")
    pairs = [ListedPair(str(a), str(b), ELSEWHERE) for a, b in random.permutation(apart)[:_SINGLE_PAIRS]]
    whole = Trial({name: (sequence[name].frame(), np.eye(4)) for name in _names(pairs)}, pairs)
    return [whole, whole.stripped(index % 3 > 0, False, 3)]
