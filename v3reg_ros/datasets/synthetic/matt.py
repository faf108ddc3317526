"""The light of scenes without assets. It does not depend on the viewpoint, so a surface keeps its colour."""

import cv2
import numpy as np
from scipy import ndimage

from v3reg_ros.datasets.synthetic.mesh import Hits
from v3reg_ros.datasets.synthetic.solids import BOX, Solids

_HORIZON, _ZENITH = np.array([[0.86, 0.9, 0.95], [0.4, 0.58, 0.88]], np.float32)
_SHADOW_VOXELS = 400_000


class MattLighting:
    """Soft shadows, baked within `bounds` (2, 3). lamps: (L, 3) positions; the first sets the shadows' direction."""

    def __init__(self, solids: Solids, bounds: np.ndarray, lamps: np.ndarray, outdoor: bool) -> None:
        self._solids, self._bounds, self._lamps, self._outdoor = solids, bounds, lamps, outdoor
        self._voxel = float(np.prod(bounds[1] - bounds[0]) / _SHADOW_VOXELS) ** (1 / 3)
        self._openness = self._bake()

    def shade(self, hits: Hits, albedo: np.ndarray, glows: np.ndarray) -> np.ndarray:
        """An (H, W, 3) float32 RGB image, about 0 to 1. glows: (H, W) the hits that ignore light."""
        image = albedo * cv2.merge([np.where(glows, np.float32(1), self._light(hits))] * 3)
        sky = hits.solid < 0
        rays = hits.rays[:, sky]
        height = np.clip(2.5 * rays[2] / np.linalg.norm(rays, axis=0), 0, 1)
        image[sky] = _HORIZON + height[:, None] * (_ZENITH - _HORIZON)
        return image

    def _light(self, hits: Hits) -> np.ndarray:
        direct = np.zeros_like(hits.distance)
        for lamp in self._lamps.astype(np.float32):
            towards = lamp[:, None, None] - hits.points
            distance = np.linalg.norm(towards, axis=0)
            facing = np.maximum((towards * hits.normals).sum(axis=0) / distance + 0.3, 0) / 1.3
            # A lamp is half as bright at its reach, which for a distant one is all over the scene.
            direct += facing / (1 + distance / max(5, float(np.linalg.norm(lamp))))
        voxels = (hits.points - self._bounds[0, :, None, None].astype(np.float32)) / self._voxel + 1.2 * hits.normals
        openness = ndimage.map_coordinates(self._openness, voxels, order=1, mode="nearest")
        return (0.66 + (1.3 if self._outdoor else 0.77) * direct / len(self._lamps)) * openness

    def _bake(self) -> np.ndarray:
        """Ambient occlusion, times light that spreads as it falls through the voxels, layer by layer."""
        filled, blocking = self._voxelise()
        towards = self._lamps[0] - self._bounds.mean(axis=0)
        slant = np.clip(towards[:2] / towards[2], -0.9, 0.9) * (1 if self._outdoor else 0.3)
        spread = 0.05 if self._outdoor else 0.2
        kernels = [np.array([max(-s, 0) + spread, 1 - abs(s), max(s, 0) + spread]) / (1 + 2 * spread) for s in slant]
        lit = np.ones_like(filled)
        for z in range(filled.shape[2] - 2, -1, -1):
            above = lit[..., z + 1] * (1 - blocking[..., z + 1])
            lit[..., z] = cv2.sepFilter2D(above, -1, kernels[1], kernels[0])
        crowding = ndimage.gaussian_filter(filled, 1.8, mode="nearest", truncate=3)
        return np.clip(1.15 - 0.7 * crowding, 0, 1) * (0.62 + 0.38 * lit)

    def _voxelise(self) -> tuple[np.ndarray, np.ndarray]:
        """How full each voxel is: of any solid, and of those that cast shadows."""
        solids, voxel = self._solids, self._voxel
        counts = ((self._bounds[1] - self._bounds[0]) / voxel).astype(int) + 2
        filled, blocking = np.zeros((2, *counts), np.float32)
        matrices, origins = solids.to_unit(self._bounds[0])
        centre = (solids.centre - self._bounds[0]) / voxel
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
