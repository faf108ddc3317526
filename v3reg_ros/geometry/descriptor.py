"""A rotation-invariant description of the shape round each point: KPConv's input."""

import math
from typing import Any

import numpy as np

from v3reg_ros.geometry.vectors import Vector, at, atan2, clamp, cross, dot, scale, sub
from v3reg_ros.runtime.kernels import Floats2, Ints2, inlined, kernel

BINS = 11
_REACH = 2.0  # convolution radii
_TALLEST = 10.0  # voxels


def width(axes: str) -> int:
    return (4 if axes == "upright" else 3) * BINS


def typical(axes: str) -> np.ndarray:
    """(width,) about the mean descriptor: that of a nearly flat surface, at any height."""
    flat = np.exp(-1.6 * np.abs(np.linspace(-3.5, 3.5, BINS)))
    return np.array([*np.sqrt(np.tile(flat / flat.sum(), 3) / 3), *[0.07] * (width(axes) - 3 * BINS)], np.float32)


@inlined
def line_to(own: Vector, other: Vector, distance: Any, radius: float) -> Vector:
    """A unit vector, except that the line from a point to itself stays zero, whatever the rounding."""
    return scale(sub(other, own), np.float32(1) / max(distance, np.float32(0.02 * radius)))


@kernel
def angle_histograms(cloud: Floats2, distances: Floats2, indices: Ints2, radius: float) -> np.ndarray:
    """(N, 3 BINS) histograms of FPFH's three angles (Rusu et al. 2009). cloud: (N, 6) points with normals."""
    counts, angles = np.zeros((len(cloud), 3 * BINS), np.float32), np.empty((3, indices.shape[1]), np.float32)
    for i in range(len(cloud)):
        inside, n = within(distances, i, _REACH * radius), at(cloud, i, 3)
        for j in range(inside):
            other = np.uint32(indices[i, j])
            line, m = line_to(at(cloud, i), at(cloud, other), distances[i, j], radius), at(cloud, other, 3)
            rise, facing = dot(line, n), dot(n, m)
            across = 1 / np.sqrt(max(1 - rise**2, 1e-6))
            angles[0, j], angles[1, j] = rise, dot(cross(line, n), m) * across
            angles[2, j] = atan2((dot(line, m) - rise * facing) * across, facing) / math.pi
        for j in range(inside):
            for angle in range(3):
                position = clamp((angles[angle, j] + 1) * (BINS - 1) / 2, 0.0, BINS - 1.001)
                lower = int(position)
                counts[i, np.uint32(angle * BINS + lower)] += (lower + 1 - position) / inside
                counts[i, np.uint32(angle * BINS + lower + 1)] += (position - lower) / inside
    return counts


@kernel
def neighbour_means(values: Floats2, distances: Floats2, indices: Ints2, radius: float) -> np.ndarray:
    """(N, C) the mean of the values (N, C) over the neighbours that `angle_histograms` counts."""
    means = np.zeros_like(values)
    for i in range(len(values)):
        inside = within(distances, i, _REACH * radius)
        for j in range(inside):
            other, share = np.uint32(indices[i, j]), np.float32(1 / inside)
            for c in range(3 * BINS):
                means[i, c] += share * values[other, c]
    return means


@inlined
def within(distances: np.ndarray, query: int, radius: float) -> int:
    """How many of a query's neighbours lie within a radius. They are its first."""
    count = 0
    for j in range(distances.shape[1]):
        count += distances[query, j] <= radius
    return count


def describe(fine: tuple, middle: tuple, parent: np.ndarray) -> np.ndarray:
    """(N, 3 BINS) unit vectors: the roots of angle histograms at two spacings.

    fine, middle: the arguments of `angle_histograms` at each. parent: (N,) each fine point's middle one.
    """
    near, wide = angle_histograms(*fine), angle_histograms(*middle)
    wide += neighbour_means(wide, *middle[1:])
    return np.sqrt((near + neighbour_means(near + wide.take(parent, 0), *fine[1:])) / 12)


def describe_height(heights: np.ndarray) -> np.ndarray:
    """(N, BINS) from heights (N,) above the ground, in voxels."""
    position = np.sqrt((heights / _TALLEST).clip(0, 1)) * (BINS - 1)
    return 0.2 * np.exp(-0.5 * np.square(position[:, None] - np.arange(BINS, dtype=np.float32)))
