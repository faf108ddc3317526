"""Pictures of coloured clouds and trajectories, drawn without a display or OpenGL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from v3reg_ros.datasets.clouds import Cloud, merge
from v3reg_ros.frame import UNSEEN
from v3reg_ros.runtime.outputs import written_whole

CAMERA_UP = (0.0, -1.0, 0.0)
LIDAR_UP = (0.0, 0.0, 1.0)
SOURCE_COLOR = (255, 176, 46)
TARGET_COLOR = (64, 166, 255)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")

_BACKGROUND = np.array([[34, 39, 51], [15, 17, 23]], dtype=np.float32)
_TRAJECTORY_COLOR, _TRUTH_COLOR = (255, 112, 67), (235, 240, 245)
_SESSION_COLORS = (_TRAJECTORY_COLOR, TARGET_COLOR, (102, 221, 128), (240, 228, 66), (230, 130, 240), (90, 235, 235))
_HEIGHT_COLORS = np.array([[70, 88, 120], [96, 150, 170], [200, 225, 215]])
_SUPERSAMPLING = 2
_PIXELS_PER_VOXEL = 2
_MAX_POINTS = 2_000_000
_DISC_RADII = (1, 2, 3, 5, 7)
# The share of points, on each side, that may fall outside the picture, so that strays do not shrink the rest.
_STRAYS = 1.0


@dataclass(frozen=True)
class _Camera:
    """rotation: (3, 3), whose rows are right, down and forward. scale, shift: from the unit plane to pixels."""

    eye: np.ndarray
    rotation: np.ndarray
    scale: float = 1.0
    shift: np.ndarray | float = 0.0

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        local = (points - self.eye) @ self.rotation.T
        return local[:, :2] / np.maximum(local[:, 2:], 1e-9) * self.scale + self.shift, local[:, 2]


def draw_clouds(
    clouds: Sequence[Cloud],
    up: ArrayLike | None = None,
    trajectory: np.ndarray | None = None,
    truth: np.ndarray | None = None,
    size: tuple[int, int] = (1280, 800),
    caption: str = "",
    sessions: Mapping[str, Sequence[np.ndarray]] | None = None,
) -> np.ndarray:
    """An RGB picture of clouds that share one frame, from a viewpoint chosen to show them all.

    up: (3,) roughly; without it, the clouds' thinnest direction.
    trajectory, truth: (N, 3) positions, drawn in orange and white.
    sessions: more paths by name, each in a colour of its own, as stretches (N, 3) that are not joined up.
    Walls and ceilings that face away are left out, where normals, viewpoints or a trajectory tell which way they face.
    """
    width, height = size[0] * _SUPERSAMPLING, size[1] * _SUPERSAMPLING
    canvas = np.repeat(np.linspace(_BACKGROUND[0], _BACKGROUND[1], height).astype(np.uint8)[:, None], width, axis=1)
    paths = [(truth, _TRUTH_COLOR, "truth"), (trajectory, _TRAJECTORY_COLOR, "estimate")]
    for (name, stretches), color in zip((sessions or {}).items(), cycle(_SESSION_COLORS)):
        paths += [(stretch, color, name) for stretch in stretches]
    lines = [(np.asarray(path), color, name) for path, color, name in paths if path is not None and len(path)]
    points, colors, rays = _gather(clouds, lines[-1][0] if lines else None)
    if len(points):
        points, colors, rays = _average(points, colors, rays, size[0] / _PIXELS_PER_VOXEL)
    if len(points) >= 3:
        normals, spacing = _local_planes(points, rays)
        upward = _level(points, normals, rays, up)
        camera = _frame(_aim(points, rays, upward), points, [line for line, _, _ in lines], width, height)
        towards = _unit(camera.eye - points)
        facing = np.einsum("ij,ij->i", normals, towards)
        shown = (facing > -0.25) | ~rays.any(axis=1)
        light = 0.72 + 0.36 * np.abs(normals @ _unit(upward - camera.rotation[2] - 0.5 * camera.rotation[0]))
        colors = _tint_unseen(colors, points @ upward) * light[:, None]
        _splat(canvas, camera, points[shown], colors[shown], spacing[shown])
        for line, color, _ in lines:
            _draw_path(canvas, camera.project(line)[0], color)
    picture = cv2.resize(canvas, size, interpolation=cv2.INTER_AREA)
    _write(picture, caption, 1, _TRUTH_COLOR)
    legend = {name: color for _, color, name in lines}
    for row, (name, color) in enumerate(legend.items() if 1 < len(legend) <= len(_SESSION_COLORS) else []):
        _write(picture, name, -1 - row, color)
    return picture


def draw_pair(
    source: Cloud,
    target: Cloud,
    T_target_source: np.ndarray,
    up: ArrayLike | None,
    size: tuple[int, int],
    caption: str = "",
) -> np.ndarray:
    """The source in orange, moved onto the target in blue."""
    clouds = [source.moved(T_target_source).painted(SOURCE_COLOR), target.painted(TARGET_COLOR)]
    return draw_clouds(clouds, up, size=size, caption=caption)


def save_picture(path: Path, picture: np.ndarray) -> None:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise ValueError(f"cannot write a picture as {path.name}: name a {', '.join(IMAGE_SUFFIXES)} file")
    with written_whole(path) as draft:
        draft.write_bytes(encode_picture(picture, path.suffix.lower()))


def encode_picture(picture: np.ndarray, suffix: str) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, 88] if suffix in (".jpg", ".jpeg") else []
    return cv2.imencode(suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def _gather(clouds: Sequence[Cloud], path: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """A bounded sample of the points, their colours, and the unit rays along which they were seen (zero if unknown)."""
    share = _MAX_POINTS / max(sum(len(cloud.points) for cloud in clouds), 1)
    random = np.random.default_rng(0)
    kept, rays = [Cloud(np.zeros((0, 3)))], [np.zeros((0, 3))]
    for cloud in clouds:
        chosen = (random.random(len(cloud.points)) < share) & np.isfinite(cloud.points).all(axis=1)
        points = cloud.points[chosen].astype(np.float64)
        kept.append(Cloud(points, None if cloud.colors is None else cloud.colors[chosen]))
        seen_from = points if cloud.viewpoint is None else cloud.viewpoint
        if cloud.normals is not None:
            seen_from = points + cloud.normals[chosen]
        elif cloud.viewpoint is None and path is not None and len(points):
            seen_from = path[KDTree(path).query(points)[1]]
        rays.append(_unit(points - seen_from))
    whole = merge(kept)
    colors = np.full(whole.points.shape, UNSEEN) if whole.colors is None else whole.colors
    return whole.points, colors, np.concatenate(rays)


def _average(points: np.ndarray, colors: np.ndarray, rays: np.ndarray, across: float) -> tuple[np.ndarray, ...]:
    """Means over voxels, `across` of which span the scene. Points that a camera saw give a voxel its colour."""
    extent = np.linalg.norm(np.ptp(np.percentile(points[:: len(points) // 10_000 + 1], [2, 98], axis=0), axis=0))
    # Counted from the median, a million cells each way hold all but strays, wherever on Earth the cloud lies.
    cells = np.floor((points - np.median(points, axis=0)) * across / max(float(extent), 1e-3)).clip(-1e6, 1e6)
    voxel = np.unique(cells.astype(np.int64) @ (1 << 42, 1 << 21, 1), return_inverse=True)[1]
    seen = (colors != UNSEEN).any(axis=1, keepdims=True)
    sums = [np.bincount(voxel, column) for part in (points, colors * seen, seen, rays) for column in part.T]
    points, colors, weight, rays = np.hsplit(np.column_stack(sums) / np.bincount(voxel)[:, None], [3, 6, 7])
    return points, np.where(weight > 0, colors / np.maximum(weight, 1e-9), UNSEEN), rays


def _local_planes(points: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's normal, facing its sensor, and the distance to its neighbours."""
    spacing = KDTree(points).query(points, k=min(5, len(points)))[0][:, -1]
    # Planes through a sparse sample span several times the depth noise, and cost little.
    sparse = points[:: len(points) // 20_000 + 1]
    tree = KDTree(sparse)
    patches = sparse[tree.query(sparse, k=min(16, len(sparse)))[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(patches.swapaxes(1, 2) @ patches)[1][:, :, 0][tree.query(points)[1]]
    return np.where(np.einsum("ij,ij->i", normals, rays)[:, None] > 0, -normals, normals), spacing


def _level(points: np.ndarray, normals: np.ndarray, rays: np.ndarray, up: ArrayLike | None) -> np.ndarray:
    """The normal of the floors and tables that lie roughly square to `up`."""
    if up is None:
        thinnest = np.linalg.eigh(np.cov(points.T))[1][:, 0]
        hint = -rays.mean(axis=0) if rays.any() else np.array(LIDAR_UP) + CAMERA_UP
        up = thinnest if thinnest @ hint >= 0 else -thinnest
    upward = _unit(np.asarray(up, dtype=np.float64))
    for limit in (0.75, 0.85, 0.95):
        along = normals @ upward
        flat = np.abs(along) > limit
        if flat.mean() > 0.05:
            upward = _unit(np.sign(along[flat]) @ normals[flat])
    return upward


def _aim(points: np.ndarray, rays: np.ndarray, up: np.ndarray) -> _Camera:
    """From above and behind the sensors when they looked one way, and else from higher up, across the long side."""
    flatten = np.eye(3) - np.outer(up, up)
    ahead, pitch = flatten @ rays.mean(axis=0), np.radians(28)
    if np.linalg.norm(ahead) < 0.4:
        along = np.linalg.eigh(flatten @ np.cov(points.T) @ flatten - np.outer(up, up))[1][:, 2]
        ahead, pitch = np.cross(up, along) + 0.4 * along, np.radians(48)
        ahead *= -1 if ahead @ rays.mean(axis=0) < 0 else 1
    forward = np.cos(pitch) * _unit(ahead) - np.sin(pitch) * up
    right = _unit(np.cross(forward, up))
    centre = np.median(points, axis=0)
    radius = max(float(np.percentile(np.linalg.norm(points - centre, axis=1), 98)), 1e-6)
    return _Camera(centre - 3 * radius * forward, np.stack([right, np.cross(forward, right), forward]))


def _frame(camera: _Camera, points: np.ndarray, lines: list[np.ndarray], width: int, height: int) -> _Camera:
    corners = [np.percentile(camera.project(points)[0], [_STRAYS, 100 - _STRAYS], axis=0)]
    corners += [unit[depth > 0] for unit, depth in map(camera.project, lines)]
    low, high = np.concatenate(corners).min(axis=0), np.concatenate(corners).max(axis=0)
    extent = np.array([width, height])
    scale = float((0.9 * extent / np.maximum(high - low, 1e-6)).min())
    return _Camera(camera.eye, camera.rotation, scale, extent / 2 - scale * (low + high) / 2)


def _tint_unseen(colors: np.ndarray, heights: np.ndarray) -> np.ndarray:
    unseen = (colors == UNSEEN).all(axis=1)
    # A few points of that very grey belong to a photograph.
    if unseen.mean() < 0.02:
        return colors
    low, high = np.percentile(heights, [3, 99])
    stops = np.linspace(low, high, len(_HEIGHT_COLORS))
    ramp = np.stack([np.interp(heights, stops, channel) for channel in _HEIGHT_COLORS.T], axis=1)
    return np.where(unseen[:, None], ramp, colors)


def _splat(canvas: np.ndarray, camera: _Camera, points: np.ndarray, colors: np.ndarray, spacing: np.ndarray) -> None:
    """Draw each point as a disc that reaches its neighbours, the nearest on top. Strays stay small."""
    height, width = canvas.shape[:2]
    pixels, depth = camera.project(points)
    inside = np.flatnonzero((depth > 0) & (pixels >= 0).all(axis=1) & (pixels < [width, height]).all(axis=1))
    if not len(inside):
        return
    order = inside[np.argsort(depth[inside])]
    (columns, rows), depth, colors = pixels[order].astype(int).T, depth[order], colors[order]
    usual = np.median(spacing)
    wanted = 0.7 * np.where(spacing > 2.2 * usual, 0.6 * usual, np.minimum(spacing, 1.5 * usual))[order]
    wanted *= camera.scale / depth
    sizes = np.searchsorted(_DISC_RADII[:-1], wanted)
    # A minimum filter over each point's rank in depth is a z-buffer for discs of one size.
    front = np.full((height, width), len(order), dtype=np.float32)
    for size in np.unique(sizes):
        ranks = np.flatnonzero(sizes == size)[::-1]
        layer = np.full_like(front, len(order))
        layer[rows[ranks], columns[ranks]] = ranks
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _DISC_RADII[size] + 1,) * 2)
        np.minimum(front, cv2.erode(layer, disc), out=front)
    drawn = front < len(order)
    rank = front[drawn].astype(int)
    # Darkening what lies just behind a nearer surface outlines the objects.
    log_depth = np.full_like(front, np.log(depth[-1]))
    log_depth[drawn] = np.log(depth)[rank]
    behind = cv2.blur(log_depth - cv2.erode(log_depth, np.ones((5, 5), np.uint8)), (3, 3))[drawn]
    shade = 0.55 + 0.45 * np.exp(-25 * np.maximum(behind - 0.004, 0))
    canvas[drawn] = np.minimum(colors.astype(np.float32)[rank] * shade[:, None], 255)


def _draw_path(canvas: np.ndarray, pixels: np.ndarray, color: tuple[int, int, int]) -> None:
    corners = pixels.clip(-1e5, 1e5).round().astype(np.int32)
    weight = max(2, canvas.shape[0] // (260 if color == _TRUTH_COLOR else 330))
    cv2.polylines(canvas, [corners], False, _BACKGROUND[1].tolist(), weight + 3, cv2.LINE_AA)
    cv2.polylines(canvas, [corners], False, color, weight, cv2.LINE_AA)
    for end in (corners[0], corners[-1]):
        cv2.circle(canvas, end.tolist(), 2 * weight, color, cv2.FILLED, cv2.LINE_AA)


def _write(picture: np.ndarray, text: str, row: int, color: tuple[int, int, int]) -> None:
    """Text on a row counted from the top, or from the bottom if negative."""
    step = max(18, len(picture) // 28)
    where = (step // 2 + 4, row * step if row > 0 else len(picture) + row * step + step // 3)
    cv2.putText(picture, text, where, cv2.FONT_HERSHEY_DUPLEX, step / 46, color, 1, cv2.LINE_AA)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
