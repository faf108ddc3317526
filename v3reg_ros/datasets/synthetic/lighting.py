"""Lamps and daylight with soft shadows, ambient occlusion and highlights. Light here is linear."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from v3reg_ros.datasets.synthetic.mesh import Hits, Indices2, Mesh
from v3reg_ros.datasets.synthetic.solids import Vector
from v3reg_ros.runtime.kernels import Floats, Floats2, Floats3, inlined, kernel

_VOXELS = 500_000
# Behind an obstacle, ambient light recovers over this many metres.
_RECOVERY = 0.9
# The side of a face of a lamp's cube map, with a margin of two texels.
_SIDE = 60
_TEXEL = 2 / (_SIDE - 4)


@dataclass(frozen=True, eq=False)
class Lamp:
    """color: (3,) the light that it gives nearby. It has fallen to half at `reach` metres.

    direction: where it shines most; its length, from 0 to 1, is how much less it shines the other way.
    bounce: the share of its light that comes back from the room, and casts no shadows.
    """

    position: Vector
    color: Vector
    reach: float
    direction: Vector = (0, 0, 0)
    bounce: float = 0.3


@dataclass(frozen=True, eq=False)
class Lights:
    """ambient: (3, 3) the light that falls on floors, on walls and on ceilings, everywhere.

    corners: how much the room's own shell shades it, from 0 to 1. Pale walls give back most of what they stop.
    """

    ambient: np.ndarray
    lamps: tuple[Lamp, ...] = ()
    corners: float = 0.3


class Lighting:
    """Lights, baked for one mesh within `bounds` (2, 3)."""

    def __init__(self, lights: Lights, mesh: Mesh, bounds: np.ndarray) -> None:
        self._ambient, self._corner = lights.ambient.astype(np.float32), bounds[0].astype(np.float32)
        self._voxel = float(np.prod(bounds[1] - bounds[0]) / _VOXELS) ** (1 / 3)
        counts = ((bounds[1] - bounds[0]) / self._voxel).astype(int) + 2
        weights = np.where(mesh.solids.casts_shadow, 1, lights.corners).astype(np.float32)[mesh.solid]
        cover = _cover((mesh.vertices - self._corner) / np.float32(self._voxel), mesh.faces, weights, *counts.tolist())
        self._open = _sweep(cover, self._voxel)
        rows = [[*lamp.position, *lamp.color, *lamp.direction, lamp.reach, lamp.bounce] for lamp in lights.lamps]
        self._lamps = np.array(rows, np.float32).reshape(-1, 11)
        depths = mesh.tracer.cast(self._lamps[:, None, None, None, :3], _cube_rays())[0]
        self._shadows = np.minimum(depths, 1e3).reshape(-1, _SIDE, _SIDE)

    def light(self, hits: Hits, gloss: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The light (H, W, 3) that falls on each hit, and the highlights (H, W, 3) that it sends to the sensor."""
        points, normals, rays = (vectors.reshape(3, -1) for vectors in (hits.points, hits.normals, hits.rays))
        voxels = (points - self._corner[:, None]) / np.float32(self._voxel) + np.float32(1.1) * normals - 0.5
        openness = _openness(self._open, voxels, normals)
        lit = _light(self._lamps, self._shadows, self._ambient, points, normals, rays, gloss.ravel(), openness)
        return lit[0].reshape(*gloss.shape, 3), lit[1].reshape(*gloss.shape, 3)


def _cube_rays() -> np.ndarray:
    """(6, side, side, 3): for each axis and sign, rows along the next axis and columns along the one after."""
    a, b = (np.indices((_SIDE, _SIDE)) - (_SIDE - 1) / 2) * _TEXEL
    faces = [np.stack([np.full_like(a, sign), a, b], axis=2) for sign in (1, -1)]
    return np.stack([np.roll(face, axis, axis=2) for axis in range(3) for face in faces])


def _sweep(cover: np.ndarray, voxel: float) -> np.ndarray:
    """(X, Y, 6 Z): the share of ambient light that comes to each voxel from +x, -x, +y, -y, +z and -z."""
    result, recovery = np.empty((6, *cover.shape), np.float32), 1 - math.exp(-voxel / _RECOVERY)
    clear, spread = 1 - np.minimum(1.5 * cover, 1), np.array([0.3, 0.4, 0.3])
    for axis in range(3):
        layers, light = np.ascontiguousarray(np.moveaxis(clear, axis, 0)), np.moveaxis(result, axis + 1, 1)
        for side, order in enumerate((range(len(layers))[::-1], range(len(layers)))):
            passing = np.ones_like(layers[0])
            for index in order:
                light[2 * axis + side, index] = passing
                passing = cv2.sepFilter2D(passing * layers[index], -1, spread * (1 - recovery), spread, delta=recovery)
    return result.reshape(-1, *cover.shape[1:])


@kernel
def _cover(vertices: Floats2, faces: Indices2, weights: Floats, nx: int, ny: int, nz: int) -> Floats3:
    """The weighted area of surface in each voxel. Vertices are in voxels."""
    cover = np.zeros((nx, ny, nz), np.float32)
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
        vx, vy, vz = vertices[c, 0] - vertices[b, 0], vertices[c, 1] - vertices[b, 1], vertices[c, 2] - vertices[b, 2]
        area = math.sqrt((uy * vz - uz * vy) ** 2 + (uz * vx - ux * vz) ** 2 + (ux * vy - uy * vx) ** 2) / 2
        rows = 1 + int(1.7 * max(math.hypot(math.hypot(ux, uy), uz), math.hypot(math.hypot(ux + vx, uy + vy), uz + vz)))
        width = 1.7 * math.sqrt(vx * vx + vy * vy + vz * vz)
        for row in range(rows):
            s = (row + 0.5) / rows
            columns = 1 + int(s * width)
            share = weights[f] * area * 2 * s / (rows * columns)
            for column in range(columns):
                t = s * (column + 0.5) / columns
                x = vertices[a, 0] + s * ux + t * vx
                y = vertices[a, 1] + s * uy + t * vy
                z = vertices[a, 2] + s * uz + t * vz
                if 0 <= x < nx and 0 <= y < ny and 0 <= z < nz:
                    cover[int(x), int(y), int(z)] += share
    return cover


@kernel
def _openness(volumes: Floats3, voxels: Floats2, normals: Floats2) -> Floats:
    """The share of ambient light on each point, from the three directions that its normal faces."""
    result, nx = np.zeros(voxels.shape[1], np.float32), len(volumes) // 6
    for i in range(len(result)):
        x = min(max(voxels[0, i], 0), nx - 1.001)
        y = min(max(voxels[1, i], 0), volumes.shape[1] - 1.001)
        z = min(max(voxels[2, i], 0), volumes.shape[2] - 1.001)
        b, c, r, s, t = int(y), int(z), x - int(x), y - int(y), z - int(z)
        for axis in range(3):
            weight = normals[axis, i] ** 2
            if weight > 1e-3:
                first = (2 * axis + (normals[axis, i] < 0)) * nx + int(x)
                for a, share in ((first, 1 - r), (first + 1, r)):
                    near = (1 - t) * volumes[a, b, c] + t * volumes[a, b, c + 1]
                    far = (1 - t) * volumes[a, b + 1, c] + t * volumes[a, b + 1, c + 1]
                    result[i] += weight * share * ((1 - s) * near + s * far)
    return result


@inlined
def _spline(offset: float) -> tuple[float, float, float]:
    return 0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2


@inlined
def _visibility(shadows: Floats3, lamp: int, way: tuple, normal: tuple) -> float:
    """The share of nine rays round the `way` from a lamp to a point that nothing stops above the point's plane."""
    (x, y, z), (nx, ny, nz), face = way, normal, 6 * lamp
    if abs(y) >= max(abs(x), abs(z)):
        x, y, z, nx, ny, nz, face = y, z, x, ny, nz, nx, face + 2
    elif abs(z) >= abs(x):
        x, y, z, nx, ny, nz, face = z, x, y, nz, nx, ny, face + 4
    if x < 0:
        x, nx, face = -x, -nx, face + 1
    row, column = y / (x * _TEXEL + 1e-9) + _SIDE / 2, z / (x * _TEXEL + 1e-9) + _SIDE / 2
    down, across = _spline(row - int(row) - 0.5), _spline(column - int(column) - 0.5)
    plane, seen = nx * x + ny * y + nz * z + 0.015 + 0.006 * x, 0.0
    for a in range(3):
        slope = nx + ny * (int(row) + a - (_SIDE + 1) / 2) * _TEXEL
        for b in range(3):
            depth = shadows[face, int(row) + a - 1, int(column) + b - 1]
            height = depth * (slope + nz * (int(column) + b - (_SIDE + 1) / 2) * _TEXEL)
            seen += down[a] * across[b] * ((height < plane) | (depth > 0.96 * x))
    return seen


@kernel
def _light(
    lamps: Floats2,
    shadows: Floats3,
    ambient: Floats2,
    points: Floats2,
    normals: Floats2,
    rays: Floats2,
    gloss: Floats,
    openness: Floats,
) -> Floats3:
    """(2, N, 3) diffuse light, and Blinn-Phong highlights with Schlick's Fresnel term."""
    result = np.zeros((2, len(gloss), 3), np.float32)
    for i in range(len(gloss)):
        nx, ny, nz, indirect = normals[0, i], normals[1, i], normals[2, i], 0.05 + 0.95 * openness[i]
        back = -1 / math.sqrt(rays[0, i] ** 2 + rays[1, i] ** 2 + rays[2, i] ** 2)
        ex, ey, ez = rays[0, i] * back, rays[1, i] * back, rays[2, i] * back
        sheen = gloss[i] * (0.03 + 0.5 * (1 - abs(nx * ex + ny * ey + nz * ez)) ** 5)
        for k in range(3):
            result[0, i, k] = indirect * (ambient[1, k] + nz * nz * (ambient[0 if nz > 0 else 2, k] - ambient[1, k]))
            result[1, i, k] = sheen * indirect * ambient[1, k]
        for lamp in range(len(lamps)):
            x, y, z = points[0, i] - lamps[lamp, 0], points[1, i] - lamps[lamp, 1], points[2, i] - lamps[lamp, 2]
            squared = x * x + y * y + z * z + 1e-6
            falloff = 1 / (1 + squared / lamps[lamp, 9] ** 2) - 0.04
            if falloff <= 0:
                continue
            scale = -1 / math.sqrt(squared)
            lx, ly, lz = x * scale, y * scale, z * scale
            facing = nx * lx + ny * ly + nz * lz
            diffuse, specular = lamps[lamp, 10] * math.sqrt(falloff) * indirect * (0.8 + 0.2 * facing), 0.0
            if facing > 0:
                beam = 1 - (lamps[lamp, 6] * lx + lamps[lamp, 7] * ly + lamps[lamp, 8] * lz)
                direct = falloff * facing * beam * _visibility(shadows, lamp, (x, y, z), (nx, ny, nz))
                diffuse += direct * (0.6 + 0.4 * openness[i])
                if direct > 0 and gloss[i] > 0:
                    hx, hy, hz = lx + ex, ly + ey, lz + ez
                    off = 1 - (nx * hx + ny * hy + nz * hz) ** 2 / (hx * hx + hy * hy + hz * hz + 1e-9)
                    sharpness = 4 + 150 * gloss[i] ** 2
                    specular = direct * sheen * sharpness / (1 + sharpness * off) ** 2
            for k in range(3):
                result[0, i, k] += diffuse * lamps[lamp, 3 + k]
                result[1, i, k] += specular * lamps[lamp, 3 + k]
    return result
