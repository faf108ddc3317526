"""A map as one coloured cloud."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.geometry.voxels import downsample, group, voxel_keys
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap
from v3reg_ros.mapping.sight import Shot, consult
from v3reg_ros.runtime.kernels import Floats, Floats2, Ints2, inlined, kernel

USUAL_POINTS, MOST_POINTS = 3_000_000, 20_000_000
# The voxel as a share of the median range: about the spacing of a keyframe's points.
_VOXEL_SHARE = 0.008
# Voxel codes hold 21 bits an axis.
_MOST_VOXELS_ACROSS = 1_000_000
_NEIGHBOURS, _QUERIES = 14, 500_000
# A speck has fewer points than this, and lies so many of its sensor's steps or of voxels from all else.
_SPECK, _GAP = 40, 2.0
_PENDING = 4_000_000


def keyframe_clouds(keyframes: KeyframeMap, most: int, segment: int = MAP_SEGMENT) -> list[Cloud]:
    """Each keyframe's frame in the map, thinned at random to about `most` points in all."""
    shown = keyframes.segment(segment)
    share = most / max(sum(len(keyframe.frame.cells) for keyframe in shown), 1)
    random, clouds = np.random.default_rng(0), []
    for keyframe in shown:
        cloud = Cloud.from_frame(keyframe.frame.unpack())
        kept = random.random(len(cloud.points)) < share
        colors = None if cloud.colors is None else cloud.colors[kept]
        clouds.append(Cloud(cloud.points[kept], colors, cloud.viewpoint).moved(keyframe.pose))
    return clouds


def fused_cloud(keyframes: Sequence[Keyframe], voxel: float | None = None) -> Cloud:
    """One point a voxel, with a normal that faces its sensors and the colour of the cameras that saw it best.

    Specks, and what other keyframes saw through, are left out. voxel: metres; by default as suits the map.
    """
    voxel, origin = choose_voxel(keyframes, voxel, _VOXEL_SHARE, USUAL_POINTS, MOST_POINTS), keyframes[0].pose[:3, 3]
    rows = _voxel_means(keyframes, origin, voxel)
    points, towards, steps = np.ascontiguousarray(rows[:, :3]), rows[:, 3:6], rows[:, 6]
    kept, colors = consult(keyframes, origin, points, _unit(towards), voxel)
    # Where the keyframes agree on nothing, no point is better than another.
    kept = np.flatnonzero(kept) if kept.any() else np.arange(len(points))
    points = points[kept]
    neighbours = _neighbours(points)
    normals = plane_normals(points, neighbours, _NEIGHBOURS)
    normals *= np.where((normals * towards[kept]).sum(axis=1, keepdims=True) < 0, -1, 1)
    sizes = _cluster_sizes(points, neighbours, _GAP * np.maximum(steps[kept], np.float32(voxel)))
    solid = sizes >= min(_SPECK, sizes.max())
    return Cloud(points[solid] + origin, None if colors is None else colors[kept[solid]], normals=normals[solid])


def choose_voxel(keyframes: Sequence[Keyframe], given: float | None, share: float, usual: int, most: int) -> float:
    """A share of the median range, or more if that would fill over `usual` voxels. A given one may fill `most`."""
    median_range = float(np.median([each.median_range for each in keyframes]))
    if given is not None and not 0 < given < math.inf:
        raise ValueError(f"the voxel is {given:g}: give its side in metres, such as 0.02")
    origin, coarse = keyframes[0].pose[:3, 3], 0.05 * median_range
    keys, width = [], 0.0
    for keyframe in keyframes:
        points = transform_points(keyframe.pose, np.asarray(keyframe.points, np.float64)) - origin
        keys.append(group(voxel_keys(points, coarse))[0].copy())
        width = max(width, np.abs(points).max(initial=0))
    area = len(group(np.concatenate(keys))[0]) * coarse**2
    finest = max(math.sqrt(area / (usual if given is None else most)), 2 * width / _MOST_VOXELS_ACROSS)
    if given is None:
        return _rounded_up(max(share * median_range, finest))
    if given < finest:
        raise ValueError(
            f"a voxel of {given:g} m is too fine for this map's {area:,.0f} square metres, with a limit of "
            f"{most:,} voxels: give {_rounded_up(finest):g} or more"
        )
    return given


def _rounded_up(size: float) -> float:
    decade = 10.0 ** math.floor(math.log10(size))
    return next(step * decade for step in (1, 1.5, 2, 3, 4, 5, 7.5, 10) if step * decade >= size)


def _voxel_means(keyframes: Sequence[Keyframe], origin: np.ndarray, voxel: float) -> np.ndarray:
    """(N, 7) in Morton order: the position about `origin`, the direction of the sensors, and their step there."""

    def pooled(parts: list[np.ndarray]) -> np.ndarray:
        """The last column is a weight."""
        rows = np.concatenate(parts)
        index = downsample(np.ascontiguousarray(rows[:, :3]), voxel)[1]
        weights = np.bincount(index, rows[:, -1])
        means = [np.bincount(index, column * rows[:, -1].astype(np.float64)) / weights for column in rows.T[:-1]]
        return np.column_stack([*means, weights]).astype(np.float32)

    parts: list[np.ndarray] = []
    for keyframe in keyframes:
        shot, pose = Shot.of(keyframe, images=False), keyframe.pose.copy()
        pose[:3, 3] -= origin
        points, centre = (transform_points(pose, each) for each in (shot.frame.points, shot.centre))
        ranges = np.maximum(np.linalg.norm(centre - points, axis=1), 0.1 * keyframe.median_range)
        if shot.frame.origin is None:
            step = np.median(KDTree(points).query(points[:: len(points) // 500 + 1], [min(5, len(points))])[0])
            steps, weights = np.full(len(points), step), np.ones(len(points))
        else:
            steps, weights = ranges * shot.ranges().cell, (keyframe.median_range / ranges) ** 2
        parts.append(np.column_stack([points, (centre - points) / ranges[:, None], steps, weights]).astype(np.float32))
        if sum(map(len, parts[1:])) > _PENDING:
            parts = [pooled(parts)]
    return pooled(parts)[:, :-1]


def _neighbours(points: np.ndarray) -> np.ndarray:
    tree, ranks = KDTree(points, balanced_tree=False), range(1, min(_NEIGHBOURS, len(points)) + 1)
    found = np.empty((len(points), len(ranks)), np.int64)
    for start in range(0, len(points), _QUERIES):
        found[start : start + _QUERIES] = tree.query(points[start : start + _QUERIES], list(ranks), workers=-1)[1]
    return found


@inlined
def _root(parents: np.ndarray, i: int) -> int:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@kernel
def _cluster_sizes(points: Floats2, neighbours: Ints2, gaps: Floats) -> np.ndarray:
    """(N,) how many points each is joined to, by steps to neighbours that are within its gap."""
    parents, sizes = np.arange(len(points)), np.zeros(len(points), np.int64)
    for i in range(len(points)):
        for j in neighbours[i]:
            square = 0.0
            for axis in range(3):
                square += (points[i, axis] - points[j, axis]) ** 2
            if square < gaps[i] ** 2:
                parents[_root(parents, i)] = _root(parents, j)
    for i in range(len(points)):
        sizes[_root(parents, i)] += 1
    for i in range(len(points)):
        sizes[i] = sizes[_root(parents, i)]
    return sizes


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-9))
