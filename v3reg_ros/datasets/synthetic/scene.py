"""A generated place, and the soft shadows baked into it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage

from v3reg_ros.datasets.synthetic.albedo import Mipmaps
from v3reg_ros.datasets.synthetic.assets import Assets
from v3reg_ros.datasets.synthetic.atlas import Atlas
from v3reg_ros.datasets.synthetic.imagery import draw_texture
from v3reg_ros.datasets.synthetic.lighting import Lighting, Lights
from v3reg_ros.datasets.synthetic.mesh import Mesh
from v3reg_ros.datasets.synthetic.solids import BOX, Solids

_SHADOW_VOXELS = 400_000


@dataclass(frozen=True, eq=False)
class Tour:
    """How a furnished scene is viewed.

    spaces: (R, 2, 3) the corners of the spaces where a camera may be.
    distance: metres; most views have a median depth beyond it.
    robot: the chance that a set of views is taken by a level camera at one height.
    subject: (2, 3) the corners of the space that cameras look at, if it is not everything.
    half_field: for a relief, the largest tangent of half of a camera's horizontal field.
    """

    spaces: np.ndarray
    distance: float
    robot: float
    subject: np.ndarray | None = None
    half_field: float | None = None


@dataclass(frozen=True, eq=False)
class Scene:
    """Solids in a z-up world, in metres, with the floor at z = 0.

    bounds: (2, 3) the corners of the space that has shadows.
    roam: (2, 3) the corners of the space where a sensor may be.
    subject: (2, 3) the corners of the space that a camera looks at.
    lamps: (L, 3) positions; the first sets the direction of shadows. Outdoors it is the distant sun.
    visitor: a person at the origin, for the views that have one.
    """

    name: str
    solids: Solids
    textures: tuple[tuple[str, int], ...]
    bounds: np.ndarray
    roam: np.ndarray
    subject: np.ndarray
    lamps: np.ndarray
    outdoor: bool = False
    assets: Assets | None = None
    lights: Lights | None = None
    tour: Tour | None = None
    visitor: Solids | None = None

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(self.solids)

    @cached_property
    def mipmaps(self) -> Mipmaps:
        return Mipmaps([draw_texture(name, seed, self.assets) for name, seed in self.textures])

    @cached_property
    def lighting(self) -> Lighting | None:
        return Lighting(self.lights, self.mesh, self.bounds) if self.lights else None

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas(self.textures)

    @cached_property
    def _voxel(self) -> float:
        return float(np.prod(self.bounds[1] - self.bounds[0]) / _SHADOW_VOXELS) ** (1 / 3)

    def openness(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The share (H, W) of light that reaches surface points (3, H, W)."""
        voxels = (points - self.bounds[0, :, None, None].astype(np.float32)) / self._voxel + 1.2 * normals
        return ndimage.map_coordinates(self._openness, voxels, order=1, mode="nearest")

    @cached_property
    def _openness(self) -> np.ndarray:
        """Ambient occlusion, times light that spreads as it falls through the voxels, layer by layer."""
        filled, blocking = self._voxelise()
        towards = self.lamps[0] - self.bounds.mean(axis=0)
        slant = np.clip(towards[:2] / towards[2], -0.9, 0.9) * (1 if self.outdoor else 0.3)
        spread = 0.05 if self.outdoor else 0.2
        kernels = [np.array([max(-s, 0) + spread, 1 - abs(s), max(s, 0) + spread]) / (1 + 2 * spread) for s in slant]
        lit = np.ones_like(filled)
        for z in range(filled.shape[2] - 2, -1, -1):
            above = lit[..., z + 1] * (1 - blocking[..., z + 1])
            lit[..., z] = cv2.sepFilter2D(above, -1, kernels[1], kernels[0])
        crowding = ndimage.gaussian_filter(filled, 1.8, mode="nearest", truncate=3)
        return np.clip(1.15 - 0.7 * crowding, 0, 1) * (0.62 + 0.38 * lit)

    def _voxelise(self) -> tuple[np.ndarray, np.ndarray]:
        """How full each voxel is: of any solid, and of those that cast shadows."""
        solids, voxel = self.solids, self._voxel
        counts = ((self.bounds[1] - self.bounds[0]) / voxel).astype(int) + 2
        filled, blocking = np.zeros((2, *counts), np.float32)
        matrices, origins = solids.to_unit(self.bounds[0])
        centre = (solids.centre - self.bounds[0]) / voxel
        reach = np.einsum("nij,nj->ni", abs(solids.rotation), solids.half) / voxel + 1
        low, high = (np.clip(np.ceil(centre + side * reach), 0, counts).astype(int) for side in (-1, 1))
        broad = np.median(solids.half, axis=1) > voxel / 2
        for index in np.flatnonzero(broad & (low < high).all(axis=1)):
            window = tuple(map(slice, low[index], high[index]))
            unit = np.tensordot(matrices[index] * voxel, np.mgrid[window], 1) + origins[index, :, None, None, None]
            half = solids.half[index] / voxel
            outside = ((abs(unit) - 1) * half[:, None, None, None]).max(axis=0)
            if solids.shape[index] != BOX:
                outside = np.maximum(outside, (np.hypot(unit[0], unit[1]) - 1) * half[:2].min())
            # Thin solids count as a voxel thick, or a table top would let the light through.
            cover = np.clip(max(0.5, 1 - half.min()) - outside, 0, 1)
            for volume in (filled, blocking) if solids.casts_shadow[index] else (filled,):
                np.maximum(volume[window], cover, out=volume[window])
        return filled, blocking
