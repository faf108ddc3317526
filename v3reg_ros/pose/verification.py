"""What two frames say for and against each pose: point by point, and then in sum."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np

import v3reg_ros.pose.constants as c
from v3reg_ros.geometry.range_map import RangeMap, ranges_at
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.geometry.vectors import Rows, at, clamp, column, dot, move, norm, rotate, rows_of, sub, vector
from v3reg_ros.pose.hypotheses import inliers
from v3reg_ros.pose.manhattan import Directions, alignment
from v3reg_ros.pose.pair import Pair, Similarity
from v3reg_ros.pose.scene import Layer, fill_sample, meet, spread
from v3reg_ros.runtime.kernels import Doubles3, Floats2, inlined, kernel

# A source point that a pose puts beside a target point. gap: metres along the target's normal. distance: metres.
# facing: the normals' cosine. intensity: the target's, at the source point. slopes: the gradients' product.
CONTACT = np.dtype(
    [(name, "u4") for name in ("pose", "source", "target")]
    + [(name, "f4") for name in ("gap", "distance", "facing", "similarity", "intensity", "slopes")]
)
Contacts = Annotated[np.ndarray, 1, CONTACT]

# Areas. touching: where the surfaces coincide. upright: the part that is not ground. tight: what fits closely of that.
# seen: what both cameras see of it. similar, distinctive: its `Similarity`, loosely and strictly.
# texture, edges: how much of the seen has intensity and slopes. same_texture, same_edges: their agreement.
_AREAS = [
    "touching",
    "upright",
    "tight",
    "seen",
    "similar",
    "distinctive",
    "texture",
    "same_texture",
    "edges",
    "same_edges",
]
# How well the seen part's colours agree, from -1 to 1, and how far they differ, from 0 to 2.
_COLORS = ["same_luminance", "same_chroma", "other_luminance", "other_chroma"]
_SUMS = np.dtype([(name, "f8") for name in _AREAS + _COLORS])


class Evidence(NamedTuple):
    """(H,) each. contact: the `CONTACT`s in sum, by name.
    violation: the area in space that the other sensor saw as free. hidden: that behind what it saw.
    parallel, square: aligned directions. inliers: matches that agree. support: their share of all scores.
    """

    contact: np.ndarray
    violation: np.ndarray
    hidden: np.ndarray
    parallel: np.ndarray
    square: np.ndarray
    inliers: np.ndarray
    support: np.ndarray


def verify(T: np.ndarray, pair: Pair, dense: bool, samples: int, scale: float, guess: bool = False) -> Evidence:
    """Weigh poses T (H, 4, 4) on `samples` source points, with tolerances widened by `scale`.

    guess: count free space also where a sensor's position is only guessed.
    """
    source, target, voxel = pair.source, pair.target, pair.voxel
    a, b = (source.dense, target.dense) if dense else (source.coarse, target.coarse)
    count = min(samples, len(a.points))
    found = contacts(T, a, b, pair.similarity, count)
    contact = _summed(found, len(T), a, b, c.SURFACE_TOLERANCE * voxel * scale, source.area(voxel) / count)
    violation, hidden = free_space(T, pair, samples // 3, scale, guess)
    parallel, square = _aligned(T, source.directions, target.directions, c.ANGLE_TOLERANCE * scale)
    agreeing = inliers(T, pair.first, pair.second, pair.scores, c.INLIER_RADIUS * voxel)
    return Evidence(contact, violation, hidden, parallel, square, *agreeing)


def free_space(T: np.ndarray, pair: Pair, samples: int, scale: float, guess: bool = False) -> np.ndarray:
    """(2, H) the area of either frame that lies in front of what the other's sensor saw, and behind it."""
    areas = np.zeros((2, len(T)))
    for poses, own, other in ((T, pair.source, pair.target), (invert(T), pair.target, pair.source)):
        if other.has_origin or guess:
            count = min(samples, len(own.coarse.points))
            counted = _free_space(poses, own.coarse.points, other.free_space, count, pair.voxel * scale)
            areas += counted * (own.area(pair.voxel) / count / 2)
    return areas


def free_directions(T: np.ndarray, pair: Pair, information: np.ndarray) -> np.ndarray:
    """(H, 3) each pose's weakest direction, if sliding far along it violates free space no more; else zero.

    A LiDAR's rings move with it, and so do the false normals that they give in corners. Those agree at "no motion",
    and pass for information along a bare corridor. Ranges need no normals.
    """
    weakest = np.linalg.eigh(information[:, :3, :3])[1][..., 0]
    tolerance = pair.voxel + c.RANGE_TOLERANCE * np.linalg.norm(pair.source.extent[:3])
    slid = np.tile(T, (3, 1, 1, 1))
    slid[..., :3, 3] += np.multiply.outer((0, -c.SLIDE * tolerance, c.SLIDE * tolerance), weakest)
    own, *others = free_space(slid.reshape(-1, 4, 4), pair, 1200, 1.0)[0].reshape(3, -1)
    return weakest * ((np.minimum(*others) < own + c.FREE_AREA) & (pair.kind != "without_origin"))[:, None]


@kernel
def contacts(T: Doubles3, a: Layer, b: Layer, similarity: Similarity, samples: int) -> np.ndarray:
    """The `CONTACT`s of poses (H, 4, 4), among `samples` points of the source's layer."""
    found, count = np.empty(len(T) * samples, CONTACT), 0
    sample, met = np.empty((3, samples), np.float32), np.empty((2, samples), np.uint32)
    fill_sample(sample, a.points)
    for h in range(len(T)):
        meetings = meet(rows_of(T[h]), sample, b, 2.0, met)
        for k in range(meetings):
            found[count + k].pose, found[count + k].target = h, met[1, k]
            found[count + k].source = spread(met[0, k], samples, len(a.points))
        _measure(found[count : count + meetings], rows_of(T[h]), a, b, similarity)
        count += meetings
    return found[:count]


@inlined
def _measure(found: np.ndarray, T: Rows, a: Layer, b: Layer, similarity: Similarity) -> None:
    for contact in found:
        i, j = contact.source, contact.target
        offset, gradient = sub(move(T, at(a.points, i)), at(b.points, j)), vector(b.shades[j].gradient)
        contact.gap, contact.distance = dot(offset, at(b.normals, j)), norm(offset)
        contact.facing = dot(rotate(T, at(a.normals, i)), at(b.normals, j))
        contact.intensity = b.shades[j].intensity + dot(gradient, offset)
        contact.slopes = dot(rotate(T, vector(a.shades[i].gradient)), gradient)
        contact.similarity = 0
        if len(similarity.table):
            places = similarity.source.places.place[a.parent[i]], similarity.target.places.place[b.parent[j]]
            contact.similarity = similarity.table[places]


@kernel
def _summed(found: Contacts, poses: int, a: Layer, b: Layer, tolerance: float, area: float) -> np.ndarray:
    """area: that which each sampled point stands for."""
    sums = np.zeros(poses, _SUMS)
    # For each pose and axis of colour: the sum of both frames' values and their difference, then the squares of those.
    moments = np.zeros((poses, 3, 4))
    for contact in found:
        gap, within = (contact.gap / tolerance) ** 2, clamp(2 - contact.distance / b.spacing)
        touching = area * max(1 - gap, 0.0) * within * clamp(4 * contact.facing - 2)
        upright, total = touching * a.upright[contact.source], sums[contact.pose]
        total.touching += touching
        total.upright += upright
        total.tight += upright * max(1 - 4 * gap, 0.0)
        total.similar += upright * max(contact.similarity - c.DISSIMILAR, 0.0)
        total.distinctive += upright * max(contact.similarity, 0.0)
        own, other = a.shades[contact.source], b.shades[contact.target]
        if upright * own.centrality * other.centrality == 0:
            continue
        texture = own.intensity**2 + contact.intensity**2
        edges = dot(vector(own.gradient), vector(own.gradient)) + dot(vector(other.gradient), vector(other.gradient))
        per_texture = upright / (texture + c.FAINT_INTENSITY**2)
        per_edge = upright / (edges + (c.FAINT_SLOPE / b.spacing) ** 2)
        total.seen += upright
        total.texture += per_texture * texture
        total.same_texture += per_texture * 2 * own.intensity * contact.intensity
        total.edges += per_edge * edges
        total.same_edges += per_edge * 2 * contact.slopes
        for axis in range(3):
            both, apart = np.float64(own.color[axis] + other.color[axis]), own.color[axis] - other.color[axis]
            for moment, value in enumerate((both, np.float64(apart), both**2, np.float64(apart) ** 2)):
                moments[contact.pose, axis, moment] += upright * value
    for h in range(poses):
        total, m, seen = sums[h], moments[h], max(sums[h].seen, 1e-3 * area)
        for axis in range(3):
            for moment in range(2):
                m[axis, moment] = m[axis, moment + 2] / seen - (m[axis, moment] / seen) ** 2
        spread_ = m[0, 0] + m[0, 1] + 2 * c.FAINT_LUMINANCE**2
        total.same_luminance, total.other_luminance = (m[0, 0] - m[0, 1]) / spread_, 2 * m[0, 1] / spread_
        both, apart_ = m[1, 0] + m[2, 0], m[1, 1] + m[2, 1]
        spread_ = both + apart_ + 2 * c.FAINT_CHROMA**2
        total.same_chroma, total.other_chroma = (both - apart_) / spread_, 2 * apart_ / spread_
    return sums


@kernel
def _free_space(T: Doubles3, points: Floats2, grid: RangeMap, samples: int, tolerance: float) -> np.ndarray:
    """(2, H) how many of the sampled points lie in front of what the other sensor saw, and behind it."""
    counts, sample = np.empty((2, len(T))), np.empty((3, samples), np.float32)
    fill_sample(sample, points)
    for h in range(len(T)):
        rows, before, behind = rows_of(T[h]), 0.0, 0.0
        for i in range(samples):
            distance, seen = ranges_at(grid, move(rows, column(sample, i)))
            ahead = (seen - distance) / (c.RANGE_TOLERANCE * distance + tolerance) if seen < math.inf else 0.0
            before, behind = before + clamp(ahead - 1), behind + clamp(-ahead - 1)
        counts[0, h], counts[1, h] = before, behind
    return counts


@kernel
def _aligned(T: Doubles3, ours: Directions, theirs: Directions, width: float) -> np.ndarray:
    """(2, H) the weight of the directions that each pose makes parallel, and square."""
    sums = np.zeros((2, len(T)))
    for h in range(len(T)):
        for k in range(len(ours.axes)):
            for m in range(len(theirs.axes)):
                parallel, square = alignment(rotate(rows_of(T[h]), at(ours.axes, k)), at(theirs.axes, m), width)
                sums[0, h] += ours.weights[k] * theirs.weights[m] * parallel
                sums[1, h] += ours.weights[k] * theirs.weights[m] * square
    return sums


def low_odds(T: np.ndarray, pair: Pair) -> np.ndarray:
    """(H,) the network's log odds of a match, which four fifths of the points that each pose brings together reach.

    All else that it says is relative to the two frames, and the most alike sofas of two rooms would pass for one.
    """
    if not len(pair.similarity.table):
        return np.zeros(len(T))
    a, b = pair.source.coarse, pair.target.coarse
    found = contacts(T, a, b, pair.similarity, min(1200, len(a.points)))
    found = found[(found["distance"] < pair.voxel) & (a.upright[found["source"]] * b.upright[found["target"]] > 0)]
    odds, quantiles = _odds(found, pair.similarity), []
    for h in range(len(T)):
        # Two hopeless points more, so that a handful proves nothing.
        ordered = np.sort(np.append(odds[found["pose"] == h], (c.LEAST_ODDS, c.LEAST_ODDS)))
        quantiles.append(np.interp(0.2 * (len(ordered) - 1), np.arange(len(ordered)), ordered))
    return np.clip(quantiles, c.LEAST_ODDS, c.MOST_ODDS)


@kernel
def _odds(found: Contacts, similarity: Similarity) -> np.ndarray:
    odds, a, b = np.empty(len(found)), similarity.source, similarity.target
    for k in range(len(found)):
        i, j = a.places.row[found[k].source], b.places.row[found[k].target]
        product = np.float32(0)
        for channel in range(a.keys.shape[1]):
            product += a.keys[i, channel] * b.keys[j, channel]
        odds[k] = similarity.sharpness * product + a.bias[i] + b.bias[j]
    return odds
