"""A scene's solids as triangles, and where rays meet them."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from typing import Annotated

import numpy as np

from v3reg_ros.datasets.synthetic.assets import Model
from v3reg_ros.datasets.synthetic.embree import Tracer
from v3reg_ros.datasets.synthetic.shapes import box, cylinder, sphere
from v3reg_ros.datasets.synthetic.solids import BOX, CYLINDER, SPHERE, Solids
from v3reg_ros.runtime.kernels import Floats, Floats2, Floats3, kernel

Indices = Annotated[np.ndarray, 1, np.int32]
Indices2 = Annotated[np.ndarray, 2, np.int32]
# A corner's normal is smoothed only where it is within this cosine of its face's, so that creases stay sharp.
_CREASE = 0.8


@dataclass(frozen=True, eq=False)
class Hits:
    """Where a grid of rays ends. Vectors are (3, H, W), in the world.

    distance: (H, W) multiples of `rays`, so a camera's depth or a LiDAR's range; 0 for a miss.
    solid: (H, W) the row of what was hit; -1 for a miss.
    incidence: (H, W) the cosine between the normal and the way back to the sensor.
    uv: (3, H, W) a mesh's own texture coordinates, and their change in a metre.
    """

    rays: np.ndarray
    distance: np.ndarray
    solid: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    incidence: np.ndarray
    uv: np.ndarray


class Mesh:
    """vertices, normals: (V, 3). faces: (F, 3). solid: (F,) each face's row in the solids. uv: (F, 3, 2).

    A mesh can stand in another, its `setting`, which is then not built again. The setting's solids come first.
    """

    def __init__(self, solids: Solids, setting: Mesh | None = None) -> None:
        self.solids: Solids = setting.solids + solids if setting else solids
        self._setting = setting
        copies: dict[Model, list[int]] = defaultdict(list)
        for row, (shape, model, half) in enumerate(zip(solids.shape, solids.model, solids.half.tolist(), strict=True)):
            if model := model or _primitive(shape, half):
                copies[model].append(row)
        columns, count = [], 0
        for model, rows in copies.items():
            columns.append(_place(model, solids, np.array(rows, np.int32), count))
            count += len(rows) * len(model.vertices)
        self.vertices, self.normals, self.faces, self.solid, self.uv = map(np.concatenate, zip(*columns, strict=True))
        self.tracer = Tracer(self.vertices, self.faces)

    def cast_camera(self, T_world_camera: np.ndarray, K: np.ndarray, shape: tuple[int, int]) -> Hits:
        """The rays of a (height, width) pinhole image."""
        R = T_world_camera[:3, :3, None, None].astype(np.float32)
        x = ((np.arange(shape[1]) - K[0, 2]) / K[0, 0]).astype(np.float32)
        y = ((np.arange(shape[0]) - K[1, 2]) / K[1, 1]).astype(np.float32)
        return self.cast(T_world_camera[:3, 3], R[:, 0] * x + (R[:, 1] * y[:, None] + R[:, 2]))

    def cast_lidar(self, T_world_lidar: np.ndarray, elevations: np.ndarray, steps: int) -> Hits:
        """The rays of a full turn about z: a row for each elevation, in radians, and `steps` columns from x."""
        azimuth, elevation = np.meshgrid(np.arange(steps) * 2 * np.pi / steps, elevations)
        rays = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])
        return self.cast(T_world_lidar[:3, 3], np.tensordot(T_world_lidar[:3, :3], rays, 1).astype(np.float32))

    def cast(self, origin: np.ndarray, rays: np.ndarray) -> Hits:
        """origin: (3,) or (3, H, W). rays: (3, H, W) float32."""
        hits = self._cast_own(origin.astype(np.float32).reshape(3, *(origin.shape[1:] or (1, 1))), rays)
        if not self._setting:
            return hits
        behind = self._setting.cast(origin, rays)
        nearer = (hits.solid >= 0) & ((behind.solid < 0) | (hits.distance < behind.distance))
        hits = replace(hits, solid=hits.solid + len(self._setting.solids.shape))
        return Hits(*(np.where(nearer, getattr(hits, it.name), getattr(behind, it.name)) for it in fields(Hits)))

    def _cast_own(self, origin: np.ndarray, rays: np.ndarray) -> Hits:
        shape = rays.shape[1:]
        distance, face, weights = self.tracer.cast(origin.reshape(3, -1).T, rays.reshape(3, -1).T)
        mesh = (self.vertices, self.normals, self.faces, self.uv)
        normals, incidence, uv = _surfaces(*mesh, rays.reshape(3, -1), face, weights)
        distance = np.where(face < 0, np.float32(0), distance).reshape(shape)
        solid = np.where(face < 0, np.int32(-1), self.solid[face]).reshape(shape)
        points = origin + rays * distance
        normals, uv = normals.reshape(rays.shape), uv.reshape(rays.shape)
        return Hits(rays, distance, solid, points, normals, incidence.reshape(shape), uv)


def _primitive(shape: int, half: list[float]) -> Model | None:
    """Round solids get more sides as they get larger."""
    if shape == BOX:
        return box()
    radius = max(half[:2]) if shape == CYLINDER else sorted(half)[1]
    sides = 16 if radius < 0.06 else 24 if radius < 0.2 else 32
    return cylinder(sides) if shape == CYLINDER else sphere(sides) if shape == SPHERE else None


def _place(model: Model, solids: Solids, rows: np.ndarray, first_vertex: int) -> tuple[np.ndarray, ...]:
    scale = (2 * solids.half[rows] / model.size)[:, :, None]
    turn = solids.rotation[rows].transpose(0, 2, 1)
    vertices = (model.vertices - (0, 0, model.size[2] / 2)) @ (scale * turn) + solids.centre[rows, None]
    normals = model.normals @ (turn / scale).astype(np.float32)
    starts = first_vertex + len(model.vertices) * np.arange(len(rows), dtype=np.int32)
    part = np.repeat(np.arange(len(model.parts), dtype=np.int32), [part.faces for part in model.parts])
    faces, solid = (model.faces + starts[:, None, None]).reshape(-1, 3), (rows[:, None] + part).ravel()
    uv = np.tile(model.uv, (len(rows), 1, 1))
    return vertices.reshape(-1, 3).astype(np.float32), normals.reshape(-1, 3), faces, solid, uv


@kernel
def _surfaces(
    vertices: Floats2, smooth: Floats2, faces: Indices2, texels: Floats3, rays: Floats2, face: Indices, weights: Floats2
) -> tuple[Floats2, Floats, Floats2]:
    """The unit normals (3, N) that face the rays, the cosines of incidence, and `Hits.uv`."""
    normals, uv = np.zeros(rays.shape, np.float32), np.zeros(rays.shape, np.float32)
    incidence, corners = np.zeros(len(face), np.float32), np.zeros((3, 3))
    last, density = -1, 0.0
    for i in range(len(face)):
        f = face[i]
        if f < 0:
            continue
        if f != last:
            last, a, b, c = f, faces[f, 0], faces[f, 1], faces[f, 2]
            ux, uy, uz = (
                vertices[b, 0] - vertices[a, 0],
                vertices[b, 1] - vertices[a, 1],
                vertices[b, 2] - vertices[a, 2],
            )
            vx, vy, vz = (
                vertices[c, 0] - vertices[a, 0],
                vertices[c, 1] - vertices[a, 1],
                vertices[c, 2] - vertices[a, 2],
            )
            x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
            area = math.sqrt(x * x + y * y + z * z) + 1e-20
            scale = (-1 if x * rays[0, i] + y * rays[1, i] + z * rays[2, i] > 0 else 1) / area
            x, y, z = x * scale, y * scale, z * scale
            for k in range(3):
                sx, sy, sz = smooth[faces[f, k], 0], smooth[faces[f, k], 1], smooth[faces[f, k], 2]
                along, length = sx * x + sy * y + sz * z, math.sqrt(sx * sx + sy * sy + sz * sz)
                if abs(along) > _CREASE * length:
                    length = math.copysign(length, along)
                    corners[k, 0], corners[k, 1], corners[k, 2] = sx / length, sy / length, sz / length
                else:
                    corners[k, 0], corners[k, 1], corners[k, 2] = x, y, z
            spanned = (texels[f, 1, 0] - texels[f, 0, 0]) * (texels[f, 2, 1] - texels[f, 0, 1])
            spanned -= (texels[f, 1, 1] - texels[f, 0, 1]) * (texels[f, 2, 0] - texels[f, 0, 0])
            density = math.sqrt(abs(spanned) / area)
        w1, w2 = weights[i, 0], weights[i, 1]
        w0 = 1 - w1 - w2
        x = w0 * corners[0, 0] + w1 * corners[1, 0] + w2 * corners[2, 0]
        y = w0 * corners[0, 1] + w1 * corners[1, 1] + w2 * corners[2, 1]
        z = w0 * corners[0, 2] + w1 * corners[1, 2] + w2 * corners[2, 2]
        scale = 1 / math.sqrt(x * x + y * y + z * z + 1e-20)
        normals[0, i], normals[1, i], normals[2, i] = x * scale, y * scale, z * scale
        length = math.sqrt(rays[0, i] ** 2 + rays[1, i] ** 2 + rays[2, i] ** 2)
        incidence[i] = abs(x * rays[0, i] + y * rays[1, i] + z * rays[2, i]) * scale / length
        for k in range(2):
            uv[k, i] = w0 * texels[f, 0, k] + w1 * texels[f, 1, k] + w2 * texels[f, 2, k]
        uv[2, i] = density
    return normals, incidence, uv
