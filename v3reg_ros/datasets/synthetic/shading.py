"""The colour of each ray. Light does not depend on the viewpoint."""

import cv2
import numpy as np

from v3reg_ros.datasets.synthetic.raycast import Hits, gather
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.solids import Solids

_HORIZON, _ZENITH = np.array([[0.86, 0.9, 0.95], [0.4, 0.58, 0.88]], np.float32)


def shade(scene: Scene, solids: Solids, hits: Hits, focal: float) -> np.ndarray:
    """An (H, W, 3) float32 RGB image, about 0 to 1. `solids` are the scene's and any visitor's."""
    light = np.where(solids.glows[hits.solid], np.float32(1), _light(scene, hits))
    tint = solids.tint.astype(np.float32).take(hits.solid, axis=0)
    image = _texture(scene, solids, hits, focal) * tint * cv2.merge([light] * 3)
    sky = hits.solid < 0
    rays = hits.rays[:, sky]
    height = np.clip(2.5 * rays[2] / np.linalg.norm(rays, axis=0), 0, 1)
    image[sky] = _HORIZON + height[:, None] * (_ZENITH - _HORIZON)
    return image


def _texture(scene: Scene, solids: Solids, hits: Hits, focal: float) -> np.ndarray:
    """Each texture is projected along the solid's axis that is nearest to the normal."""
    facing = abs(hits.unit_normals)
    on_top = facing[2] > np.maximum(facing[0], facing[1])
    on_side = (facing[0] > facing[1]) & ~on_top
    position = hits.unit_points * gather(solids.uv_scale, hits.solid)
    density = gather(abs(solids.uv_scale) / solids.half, hits.solid)
    offset = gather(solids.uv_offset, hits.solid)
    mirrored = np.where(on_side, hits.unit_normals[0] > 0, (hits.unit_normals[1] < 0) & ~on_top)
    u = np.where(on_side, position[1], position[0]) * (1 - 2 * mirrored.astype(np.float32)) + offset[0]
    v = np.where(on_top, -position[1], position[2]) + offset[1]
    repeats = np.maximum(np.where(on_side, density[1], density[0]), np.where(on_top, density[1], density[2]))
    # A slanted pixel's footprint is long and thin; the mip level takes the mean of its two sides.
    footprint = hits.distance * repeats / (focal * np.sqrt(np.maximum(hits.incidence, 0.01)))
    return scene.atlas.sample(solids.texture[hits.solid], u, v, footprint)


def _light(scene: Scene, hits: Hits) -> np.ndarray:
    direct = np.zeros_like(hits.distance)
    for lamp in scene.lamps.astype(np.float32):
        towards = lamp[:, None, None] - hits.points
        distance = np.linalg.norm(towards, axis=0)
        facing = np.maximum((towards * hits.normals).sum(axis=0) / distance + 0.3, 0) / 1.3
        # A lamp is half as bright at its reach, which for a distant one is all over the scene.
        direct += facing / (1 + distance / max(5, float(np.linalg.norm(lamp))))
    return (0.66 + (1.3 if scene.outdoor else 0.77) * direct / len(scene.lamps)) * scene.openness(
        hits.points, hits.normals
    )
