"""Two scenes, and all that the network says of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from v3reg_ros.pose.scene import Scene
from v3reg_ros.runtime.kernels import Floats, Floats2, Ints

KINDS = ("with_image", "without_image", "without_origin")


class Places(NamedTuple):
    """A few hundred evenly spread places among a surface's points that the network ran on, which leave out the ground.

    centres: (G,) the point that stands for each. place: (N,) that of each point, or G. row: (N,) each point's key.
    kept: (n,) each key's point.
    """

    centres: Ints
    place: Ints
    row: Ints
    kept: Ints

    @classmethod
    def of(cls, count: int, kept: np.ndarray, centres: np.ndarray, place: np.ndarray) -> Places:
        """From a pyramid's arrays, for a surface of `count` points."""
        places = cls(kept[centres], np.full(count, len(centres)), np.zeros(count, np.int64), kept)
        places.place[kept], places.row[kept] = place, np.arange(len(kept))
        return places


class Description(NamedTuple):
    """One frame's points as the network matches them. keys: (n, C) unit vectors. bias: (n,) log odds."""

    places: Places
    keys: Floats2
    bias: Floats


class Similarity(NamedTuple):
    """table: (G + 1, G' + 1) how much more alike two places are than either is to the other frame at large.

    Two points' log odds of matching are `sharpness` times the product of their keys, plus their biases.
    """

    table: Floats2
    source: Description
    target: Description
    sharpness: float


class Keyed(NamedTuple):
    """What two points' cosine is weighed against. cosines: (G, G') between places. spread: their standard deviation.

    source_levels: (2, G), target_levels: (2, G') each place's mean and best cosine.
    """

    source: Description
    target: Description
    cosines: Floats2
    source_levels: Floats2
    target_levels: Floats2
    spread: float
    mean_bias: float
    sharpness: float

    @classmethod
    def of(cls, similarity: Similarity) -> Keyed:
        a, b = similarity.source, similarity.target
        ours, theirs = (it.keys.take(it.places.row[it.places.centres], 0) for it in (a, b))
        cosines = ours @ theirs.T
        levels = (np.array([cosines.mean(axis), cosines.max(axis)]) for axis in (1, 0))
        bias, sharpness = float(a.bias.mean() + b.bias.mean()), similarity.sharpness
        return cls(a, b, cosines, next(levels), next(levels), float(cosines[::4, ::4].std()) + 1e-6, bias, sharpness)


@dataclass(frozen=True)
class Pair:
    """first, second: (M, 6) the matched points with normals, best first. scores, patches: (M,).
    local_poses: (H, 4, 4) from single patches. similar_places: (G, n) the target's places that are most like each
    of the source's. While tracking, all of these are empty.
    """

    source: Scene
    target: Scene
    first: np.ndarray
    second: np.ndarray
    scores: np.ndarray
    patches: np.ndarray
    local_poses: np.ndarray
    similar_places: np.ndarray
    similarity: Similarity

    @classmethod
    def unmatched(cls, source: Scene, target: Scene) -> Pair:
        none, indices = np.zeros((0, 6), np.float32), np.zeros(0, np.int64)
        blank = Description(Places(*[indices] * 4), none, none[:, 0])
        similarity = Similarity(none, blank, blank, 0.0)
        return cls(source, target.as_target, none, none, none[:, 0], indices, np.zeros((0, 4, 4)), indices, similarity)

    @cached_property
    def keyed(self) -> Keyed | None:
        return Keyed.of(self.similarity) if len(self.similarity.table) else None

    @property
    def voxel(self) -> float:
        """The scale of every tolerance."""
        return max(self.source.voxel, self.target.voxel)

    def overlap(self, area: np.ndarray) -> np.ndarray:
        """An area as a share of the larger frame's."""
        return np.minimum(area / max(self.source.area(self.voxel), self.target.area(self.voxel)), 1)

    @property
    def kind(self) -> str:
        """Which of `KINDS` of evidence there is, and so which coefficients give the confidence."""
        if not (self.source.has_origin and self.target.has_origin):
            return "without_origin"
        return "with_image" if self.source.pictures and self.target.pictures else "without_image"
