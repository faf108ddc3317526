"""Patch correlation (NCC) of small marks on flat surfaces, such as handles and print, at the images' own resolution.

They tell a thing from another of its kind, and one side of a box from the other. Straight edges do not count, since
they agree wherever the shapes do. This costs too much for every candidate, so the best pose alone gets it.
"""

from __future__ import annotations

import math

import numpy as np

from v3reg_ros.geometry.neighbours import slot_at
from v3reg_ros.geometry.projection import Projector, locate, projected
from v3reg_ros.geometry.range_map import ranges_at
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.geometry.vectors import add, at, clamp, cross, dot, move, put, rows_of, scale, unit, vector
from v3reg_ros.geometry.voxels import EMPTY
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Layer
from v3reg_ros.pose.shading import Picture
from v3reg_ros.runtime.kernels import Doubles2, Floats3, Ints, kernel

_PATCHES = 40
# A patch has `_SIDE` samples a side, `_STEP` voxels apart, and is looked for `_SEARCH` steps each way.
_SIDE, _SEARCH, _STEP = 12, 3, 0.125
_FLAT = 0.9  # cosine
_RANGE_NOISE = 0.02  # of the range
# Slopes of log brightness over one step: this faint is noise, and from this strong a mark must show in both images.
_FAINT, _STRONG = 0.002, 0.03
# The share of an edge's energy that sampling spills along it.
_SPILL = 0.05
# Correlations: the best of all shifts reaches the first by chance, and a patch counts in full this far above it.
_CHANCE, _CLEAR = 0.3, 0.2


def correlate_patches(T: np.ndarray, pair: Pair, shared: np.ndarray) -> tuple[float, float, float]:
    """How many patches hold the same mark in both images, how many differ, and how many hold a strong one.

    T: (4, 4). shared: (n,) the source's dense points in its overlap.
    """
    source, target, voxel = pair.source, pair.target, pair.voxel
    if not (source.pictures and target.pictures):
        return 0.0, 0.0, 0.0
    busy, axes, corners = _flat_places(T, source.dense, target.dense, target.coarse, shared, voxel)
    for pictures, pose in ((source.pictures, np.eye(4)), (target.pictures, T)):
        busy *= np.any([_shows(picture.camera, pose, corners, voxel / 2) for picture in pictures], axis=0)
    best = np.argsort(-busy)[: min(_PATCHES, np.count_nonzero(busy))]
    centres, steps = source.dense.points[shared[best]], np.float32(_STEP * voxel) * axes[best]
    moved = transform_points(T, centres), steps @ T[:3, :3].T.astype(np.float32)
    return _compared(
        _patches(source.pictures, centres, steps, _SIDE), _patches(target.pictures, *moved, _SIDE + 2 * _SEARCH)
    )


@kernel
def _flat_places(
    T: Doubles2, own: Layer, other: Layer, around: Layer, shared: Ints, voxel: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each shared point: how busy both images are there, or 0 unless the target is flat a voxel around it.

    Also its tangent axes (n, 2, 3), and the corners (n, 4, 3) of that square.
    """
    busy, rows = np.zeros(len(shared)), rows_of(T)
    axes, corners = np.zeros((len(shared), 2, 3), np.float32), np.zeros((len(shared), 4, 3), np.float32)
    for k, i in enumerate(shared):
        p, normal, a = at(own.points, i), at(own.normals, i), own.shades[i]
        j = other.field[slot_at(other.field, other.spacing, move(rows, p))]
        if j == EMPTY or a.centrality * other.shades[j].centrality == 0:
            continue
        b, along = other.shades[j], unit(cross(normal, add(vector(a.gradient), (1e-6, 1e-6, 1e-6))))
        slopes = dot(vector(a.gradient), vector(a.gradient)) + dot(vector(b.gradient), vector(b.gradient))
        busy[k] = a.intensity**2 + b.intensity**2 + slopes * other.spacing**2
        put(axes[k, 0], along)
        put(axes[k, 1], cross(normal, along))
        for index, (u, v) in enumerate(((1, 1), (1, -1), (-1, -1), (-1, 1))):
            corner = add(p, add(scale(along, u * voxel), scale(cross(normal, along), v * voxel)))
            put(corners[k, index], corner)
            beside = around.field[slot_at(around.field, around.spacing, move(rows, corner))]
            busy[k] *= beside != EMPTY and dot(at(around.normals, beside), at(other.normals, j)) > _FLAT
    return busy, axes, corners


@kernel
def _shows(camera: Projector, T: Doubles2, corners: Floats3, tolerance: float) -> np.ndarray:
    """(n,) whether all four corners, moved by T, are in the image and on the surface that it shows."""
    shown, rows = np.ones(len(corners), np.bool_), rows_of(T)
    matrix, pose, surface = rows_of(camera.matrix), rows_of(camera.T_camera_points), camera.surface
    for k in range(len(corners)):
        for index in range(4):
            p = move(rows, (corners[k, index, 0], corners[k, index, 1], corners[k, index, 2]))
            (x, y, _), (distance, seen) = locate(matrix, p), ranges_at(surface, move(pose, p))
            shown[k] &= (max(abs(x), abs(y)) < 1) & (abs(distance - seen) < tolerance + _RANGE_NOISE * distance)
    return shown


def _patches(pictures: tuple[Picture, ...], centres: np.ndarray, steps: np.ndarray, side: int) -> np.ndarray:
    """(K, side + 1, side + 1) brightness about centres (K, 3) with steps (K, 2, 3), each from its best picture."""
    offsets = np.indices((side + 1, side + 1), np.float32).reshape(2, -1).T - np.float32(side / 2)
    points, patches = centres[:, None] + offsets @ steps, np.empty((len(centres), side + 1, side + 1), np.float32)
    best = np.argmax([projected(picture.camera, centres).centrality for picture in pictures], axis=0)
    for index, picture in enumerate(pictures):
        patches[best == index] = picture.brightness(points[best == index].reshape(-1, 3)).reshape(
            -1, *patches.shape[1:]
        )
    return patches


@kernel
def _compared(ours: Floats3, theirs: Floats3) -> tuple[float, float, float]:
    """Correlate the patches' slopes at every shift, along each one's weak and its strong direction apart."""
    wide, shifts = _SIDE + 2 * _SEARCH, 2 * _SEARCH + 1
    # With both on rows of one length, a shift is an offset, and a window one run of samples.
    run = _SIDE * wide
    a, b, window = (
        np.zeros((2, run), np.float32),
        np.zeros((2, wide * (wide + 1)), np.float32),
        np.zeros(run, np.float32),
    )
    same = other = strong = 0.0
    for k in range(len(ours)):
        x = y = xx = xy = yy = 0.0
        for i in range(_SIDE):
            for j in range(_SIDE):
                du, dv = ours[k, i + 1, j + 1] - ours[k, i, j + 1], ours[k, i + 1, j + 1] - ours[k, i + 1, j]
                a[0, i * wide + j], a[1, i * wide + j], window[i * wide + j] = du, dv, 1 / _SIDE**2
                x, y, xx, xy, yy = x + du, y + dv, xx + du * du, xy + du * dv, yy + dv * dv
        x, y = x / _SIDE**2, y / _SIDE**2
        xx, xy, yy = xx / _SIDE**2 - x * x, xy / _SIDE**2 - x * y, yy / _SIDE**2 - y * y
        angle, half = math.atan2(2 * xy, xx - yy) / 2, math.hypot(xx - yy, 2 * xy) / 2
        sine, cosine, energies = math.sin(angle), math.cos(angle), (max((xx + yy) / 2 - half, 0), (xx + yy) / 2 + half)
        for n in range(run):
            du, dv = (a[0, n] - x) * window[n], (a[1, n] - y) * window[n]
            a[0, n], a[1, n] = cosine * dv - sine * du, cosine * du + sine * dv
        for i in range(wide):
            for j in range(wide):
                du, dv = theirs[k, i + 1, j + 1] - theirs[k, i, j + 1], theirs[k, i + 1, j + 1] - theirs[k, i + 1, j]
                b[0, i * wide + j], b[1, i * wide + j] = cosine * dv - sine * du, cosine * du + sine * dv
        floor, both_ways, at_all, energy = _FAINT**2 + _SPILL * energies[1], -1.0, -1.0, 0.0
        for shift in range(shifts**2):
            least, products, variances = 1.0, 0.0, 0.0
            for way in range(2):
                product = mean = square = np.float32(0)
                shifted = b[way, shift // shifts * wide + shift % shifts :]
                for n in range(run):
                    product += a[way, n] * shifted[n]
                    mean += window[n] * shifted[n]
                    square += window[n] * shifted[n] * shifted[n]
                variance = max(float(square - mean * mean), 0.0)
                least = min(least, float(product) / math.sqrt((energies[way] + floor) * (variance + floor)))
                products, variances = products + float(product), variances + variance
            both_ways = max(both_ways, least)
            at_all = max(at_all, products / math.sqrt((xx + yy + 2 * floor) * (variances + 2 * floor)))
            energy += (xx + yy + variances) / shifts**2
        strength = energy / (energy + _STRONG**2)
        same += clamp((both_ways - _CHANCE) / _CLEAR)
        other += strength * clamp((_CHANCE + _CLEAR - at_all) / _CLEAR)
        strong += strength
    return same, other, strong
