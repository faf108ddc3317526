"""Drawing a list of pairs from a posed recording, in bands of overlap or of distance."""

import itertools

import numpy as np
from scipy.spatial import KDTree

from v3reg_ros.datasets.clouds import INDOOR_RADIUS, INDOOR_VOXEL, thin
from v3reg_ros.datasets.pair_lists import ListedPair
from v3reg_ros.datasets.sequence import Sample, Sequence
from v3reg_ros.geometry.camera import unproject
from v3reg_ros.geometry.se3 import transform_points

DISJOINT = "none"
OVERLAP_BANDS = {"high": (0.3, 0.7), "low": (0.1, 0.3), "tiny": (0.02, 0.1), DISJOINT: (0.0, 1e-9)}
DISTANCE_BANDS = {"10m": (9.0, 15.0), "20m": (18.0, 25.0), "30m": (27.0, 35.0)}
# Pairs are drawn among this many evenly spread frames, which bounds the memory.
_MAX_FRAMES = 200
_PROBES = 256


def draw_pairs(sequence: Sequence, per_band: int = 50, seed: int = 0) -> list[ListedPair]:
    """Up to `per_band` pairs in each band, taken uniformly from all that fall in it. The later frame is the source."""
    poses = {index: pose for index, pose in enumerate(sequence.poses) if pose is not None}
    if len(poses) < 2:
        raise ValueError(f"{sequence.name} has no true poses to judge by: add its pose files")
    draw = _by_distance if sequence.preset == "outdoor" else _by_overlap
    pairs = draw(sequence, poses, per_band, np.random.default_rng(seed))
    if not pairs:
        raise ValueError(f"no two frames of {sequence.name} fall in a band: give a longer recording, or a pair list")
    bands = [*OVERLAP_BANDS, *DISTANCE_BANDS]
    return sorted(pairs, key=lambda it: (bands.index(it.band), sequence.index(it.source), sequence.index(it.target)))


def _by_distance(
    sequence: Sequence, poses: dict[int, np.ndarray], per_band: int, random: np.random.Generator
) -> list[ListedPair]:
    names, positions = [sequence.names[index] for index in poses], np.array(list(poses.values()))[:, :3, 3]
    close = KDTree(positions).query_pairs(max(high for _, high in DISTANCE_BANDS.values()), output_type="ndarray")
    close = close[np.lexsort(close.T)]
    distances = np.linalg.norm(positions[close[:, 0]] - positions[close[:, 1]], axis=1)
    return [
        ListedPair(names[close[row, 1]], names[close[row, 0]], band, distance=round(float(distances[row]), 3))
        for band, (low, high) in DISTANCE_BANDS.items()
        for row in random.permutation(np.flatnonzero((low <= distances) & (distances < high)))[:per_band]
    ]


def _by_overlap(
    sequence: Sequence, poses: dict[int, np.ndarray], per_band: int, random: np.random.Generator
) -> list[ListedPair]:
    spread = list(poses)[:: -(-len(poses) // _MAX_FRAMES)]
    origin = poses[spread[0]][:3, 3]
    surfaces = {}
    for index in spread:
        points = transform_points(poses[index], _voxels(sequence[index]).astype(np.float64)) - origin
        if len(points):
            surfaces[index] = random.permutation(points.astype(np.float32))
    trees = {index: KDTree(points) for index, points in surfaces.items()}

    def overlap(first: int, second: int, count: int | None) -> float:
        return min(
            float((trees[b].query(surfaces[a][:count], distance_upper_bound=INDOOR_RADIUS)[0] < INDOOR_RADIUS).mean())
            for a, b in ((first, second), (second, first))
        )

    drawn: dict[str, list[ListedPair]] = {band: [] for band in OVERLAP_BANDS}
    for target, source in random.permutation(list(itertools.combinations(surfaces, 2))):
        wanted = {band: limits for band, limits in OVERLAP_BANDS.items() if len(drawn[band]) < per_band}
        if not wanted:
            break
        # A few probes rule out most pairs; the margin is three standard errors of their share.
        rough = overlap(source, target, _PROBES)
        margin = 3 * np.sqrt((rough * (1 - rough) + 1 / _PROBES) / _PROBES)
        if any(low - margin <= rough < high + margin for low, high in wanted.values()):
            share = overlap(source, target, None)
            for band, (low, high) in wanted.items():
                if low <= share < high:
                    drawn[band].append(
                        ListedPair(sequence.names[source], sequence.names[target], band, round(share, 3))
                    )
    return [pair for pairs in drawn.values() for pair in pairs]


def _voxels(sample: Sample) -> np.ndarray:
    # Every depth pixel counts: a frame's subsample leaves far voxels empty, which inflates the overlap.
    points = sample.frame().points
    if sample.depth is not None and sample.intrinsics is not None:
        points = unproject(sample.depth, sample.intrinsics)
    return thin(points, INDOOR_VOXEL)
