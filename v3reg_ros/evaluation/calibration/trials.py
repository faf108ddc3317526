"""The posed frames and pairs that a calibration is fitted on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros.datasets import Sequence, synthetic
from v3reg_ros.datasets.pair_lists import ListedPair
from v3reg_ros.datasets.scans import crop_to_views, random_heading
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert, transform_points

# Far from the seeds that training and the tests draw.
_FIRST_SEED = 7_000_000
_ROOMS = ("room", "room", "hall", "room", "tabletop", "room", "room", "hall", "room", "corridor", "room", "island")
_OVERLAPS = {"high": ((0.3, 1.0), 4), "low": ((0.1, 0.3), 5), "tiny": ((0.02, 0.1), 8), "none": ((0.0, 0.0), 8)}
_DISTANCES = {"10m": ((0.0, 15.0), 4), "20m": ((15.0, 25.0), 4), "30m": ((25.0, 40.0), 4), "far": ((40.0, 1e3), 3)}
# Other scenes, and the pairs with each. Few such pairs look right, so it takes many to learn from.
_STRANGERS = {False: (3, 8), True: (1, 4)}
ELSEWHERE = "elsewhere"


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

    def variants(self, outdoor: bool) -> list[Trial]:
        """As it is; half of its pairs without images; the others without origins too; and outdoors, cropped."""
        random = np.random.default_rng(0)

        def stripped(pairs: list[ListedPair], origins: bool) -> Trial:
            frames = {}
            for name in _names(pairs):
                frame, T_world = self.frames[name]
                turn = random_heading(random) if outdoor else np.eye(4)
                cloud = Frame.from_points(transform_points(turn, frame.points), frame.origin if origins else None)
                frames[name] = cloud, T_world @ invert(turn)
            return Trial(frames, pairs)

        cropped = (
            [Trial({k: (crop_to_views(f), T) for k, (f, T) in self.frames.items()}, self.pairs)] if outdoor else []
        )
        return [self, stripped(self.pairs[::2], True), stripped(self.pairs[1::2], False), *cropped]


def _names(pairs: list[ListedPair]) -> list[str]:
    return sorted({name for pair in pairs for name in (pair.source, pair.target)})


def generated_trial(index: int, outdoor: bool) -> Trial:
    """Views of one generated scene, and pairs with other scenes."""
    seed = _FIRST_SEED + index
    random = np.random.default_rng(seed)
    kind = "street" if outdoor else _ROOMS[index % len(_ROOMS)]
    camera = synthetic.Camera(400, 300, focal=random.uniform(280, 380))
    sensor = synthetic.Lidar(beams=(64, 32, 16)[index % 3]) if outdoor else camera
    views = synthetic.draw_views(synthetic.make_scene(kind, seed), 8 if outdoor else 12, 0, sensor, index % 4 == 3)
    names, pairs = views.samples.names, []
    for band, (limits, count) in (_DISTANCES if outdoor else _OVERLAPS).items():
        found = views.pairs(distance=limits) if outdoor else views.pairs(overlap=limits)
        pairs += [ListedPair(names[i], names[j], band) for i, j in random.permutation(found)[:count]]
    frames = Trial.of(views.samples, pairs).frames
    others, each = _STRANGERS[outdoor]
    for number in range(2, 2 + others):
        stranger = synthetic.draw_views(synthetic.make_scene(kind, number * seed), 1, 0, sensor).samples[0]
        pairs += [ListedPair(name, f"{ELSEWHERE} {number}", ELSEWHERE) for name in list(frames)[:each]]
        frames[f"{ELSEWHERE} {number}"] = stranger.frame(), np.eye(4)
    return Trial(frames, pairs)
