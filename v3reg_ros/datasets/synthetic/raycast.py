"""Exact ray casting. Each solid is tested only against the rectangle of rays that its bounding box covers."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from v3reg_ros.datasets.synthetic import mesh
from v3reg_ros.datasets.synthetic.solids import BOX, CYLINDER, SPHERE, Solids

_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if a ^ b in (1, 2, 4)]).T
_NEAR = 0.01


@dataclass(frozen=True, eq=False)
class Hits(mesh.Hits):
    """Where a grid of rays ends. Vectors are (3, H, W), in the world unless named `unit`.

    distance: (H, W) multiples of `rays`, so a camera's depth or a LiDAR's range; 0 for a miss.
    solid: (H, W) the row of what was hit; -1 for a miss.
    unit_points, unit_normals: on the solid's unit shape.
    incidence: (H, W) the cosine between the normal and the way back to the sensor.
    """

    unit_points: np.ndarray
    unit_normals: np.ndarray


def cast_camera(solids: Solids, T_world_camera: np.ndarray, K: np.ndarray, shape: tuple[int, int]) -> Hits:
    """The rays of a (height, width) pinhole image."""
    rows, columns = np.indices(shape, np.float32)
    rays = np.stack([(columns - K[0, 2]) / K[0, 0], (rows - K[1, 2]) / K[1, 1], np.ones(shape)], dtype=np.float32)
    corners = _corners(solids, T_world_camera)
    # A box that reaches behind the camera is bounded by where its edges cross the near plane.
    start, end = corners[:, _EDGES[0]], corners[:, _EDGES[1]]
    crosses = (start[..., 2] > _NEAR) != (end[..., 2] > _NEAR)
    share = (_NEAR - start[..., 2]) / np.where(crosses, end[..., 2] - start[..., 2], 1)
    outline = np.concatenate([corners, start + share[..., None] * (end - start)], axis=1)
    ahead = np.concatenate([corners[..., 2] > _NEAR, crosses], axis=1)[..., None]
    pixels = outline @ K[1::-1].T / np.maximum(outline[..., 2:], _NEAR)
    low = np.clip(np.ceil(np.where(ahead, pixels, np.inf).min(axis=1)), 0, shape)
    high = np.clip(np.floor(np.where(ahead, pixels, -np.inf).max(axis=1)) + 1, 0, shape)
    windows = np.column_stack([np.arange(len(low)), low, high])
    return _cast(solids, T_world_camera, rays, windows, corners[..., 2].min(axis=1))


def cast_lidar(solids: Solids, T_world_lidar: np.ndarray, elevations: np.ndarray, steps: int) -> Hits:
    """The rays of a full turn about z: a row for each elevation, in radians, and `steps` columns from x."""
    azimuth, elevation = np.meshgrid(np.arange(steps) * 2 * np.pi / steps, elevations)
    rays = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])
    corners = _corners(solids, T_world_lidar)
    bearing = np.unwrap(np.arctan2(corners[..., 1], corners[..., 0]), axis=1) * steps / (2 * np.pi)
    first, span = np.floor(bearing.min(axis=1)) % steps, np.ptp(bearing, axis=1) + 2
    last = first + np.where(span < steps / 2, span, steps)
    index, top = np.arange(len(first)), np.zeros(len(first))
    before_seam = np.column_stack([index, top, first, top + len(elevations), np.minimum(last, steps)])
    after_seam = np.column_stack([index, top, top, top + len(elevations), last - steps])
    nearest = np.linalg.norm(solids.centre - T_world_lidar[:3, 3], axis=1) - np.linalg.norm(solids.half, axis=1)
    return _cast(solids, T_world_lidar, rays.astype(np.float32), np.vstack([before_seam, after_seam]), nearest)


def gather(values: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """Each ray's row of per-solid values (N, ...), as float32 (..., H, W)."""
    return np.moveaxis(values, 0, -1).astype(np.float32).take(solid, axis=-1)


def _corners(solids: Solids, T_world_sensor: np.ndarray) -> np.ndarray:
    world = (_CORNERS * solids.half[:, None]) @ solids.rotation.transpose(0, 2, 1) + solids.centre[:, None]
    return (world - T_world_sensor[:3, 3]) @ T_world_sensor[:3, :3]


def _cast(solids: Solids, T: np.ndarray, rays: np.ndarray, windows: np.ndarray, nearest: np.ndarray) -> Hits:
    """windows: (M, 5) solid, top, left, bottom, right. nearest: (N,) a lower bound on each solid's distance."""
    rays = np.tensordot(T[:3, :3].astype(np.float32), rays, 1)
    matrices, origins = (array.astype(np.float32) for array in solids.to_unit(T[:3, 3]))
    windows = windows.astype(int)
    windows = windows[(windows[:, 1:3] < windows[:, 3:]).all(axis=1)]
    distance = np.full(rays.shape[1:], np.inf, np.float32)
    solid = np.full(rays.shape[1:], -1, np.intp)
    # Rays that miss, or run along a face, give NaN and infinity, which the comparisons drop.
    with np.errstate(divide="ignore", invalid="ignore"):
        for index, top, left, bottom, right in windows[np.argsort(nearest[windows[:, 0]], kind="stable")].tolist():
            so_far = distance[top:bottom, left:right]
            if so_far.max() < nearest[index]:
                continue
            directions = matrices[index] @ rays[:, top:bottom, left:right].reshape(3, -1)
            entry, leave = _SPANS[solids.shape[index]](origins[index][:, None], directions)
            hit = ((entry <= leave) & (entry > _NEAR)).reshape(so_far.shape)
            entry = entry.reshape(so_far.shape)
            hit &= entry < so_far
            np.copyto(so_far, entry, where=hit)
            np.copyto(solid[top:bottom, left:right], index, where=hit)
    distance[solid < 0] = 0
    to_unit = gather(matrices, solid)
    unit_points = gather(origins, solid) + np.einsum("ijhw,jhw->ihw", to_unit, rays) * distance
    unit_normals = _unit_normals(unit_points, solids.shape[solid])
    normals = np.einsum("jihw,jhw->ihw", to_unit, unit_normals)
    normals /= np.maximum(np.linalg.norm(normals, axis=0), 1e-12)
    incidence = -(normals * rays).sum(axis=0) / np.linalg.norm(rays, axis=0)
    points = T[:3, 3, None, None].astype(np.float32) + rays * distance
    return Hits(rays, distance, solid, points, normals, incidence, np.zeros(0), unit_points, unit_normals)


def _slab_span(origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where rays (D, M) enter and leave the cube [-1, 1]^D."""
    one, other = (-1 - origin) / directions, (1 - origin) / directions
    return np.minimum(one, other).max(axis=0), np.maximum(one, other).min(axis=0)


def _ball_span(origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for the unit ball, from the closest approach: the usual discriminant cancels in float32."""
    squared = (directions * directions).sum(axis=0)
    middle = -(origin * directions).sum(axis=0) / squared
    closest = origin + middle * directions
    reach = np.sqrt((1 - (closest * closest).sum(axis=0)) / squared)
    return middle - reach, middle + reach


def _cylinder_span(origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    side, caps = _ball_span(origin[:2], directions[:2]), _slab_span(origin[2:], directions[2:])
    return np.maximum(side[0], caps[0]), np.minimum(side[1], caps[1])


_SPANS = {BOX: _slab_span, CYLINDER: _cylinder_span, SPHERE: _ball_span}


def _unit_normals(points: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """A point's own coordinates, along the axes in which its surface faces."""
    reach = abs(points)
    reach[:2] = np.where(shape == CYLINDER, np.sqrt(points[0] ** 2 + points[1] ** 2), reach[:2])
    return points * ((reach == reach.max(axis=0)) | (shape == SPHERE))
