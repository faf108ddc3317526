"""What a camera sees of a scene: surfaces, their reflections and smooth edges, and how well each returns depth."""

from dataclasses import replace

import cv2
import numpy as np

from v3reg_ros.datasets.synthetic.lighting import Lighting
from v3reg_ros.datasets.synthetic.matt import MattLighting
from v3reg_ros.datasets.synthetic.mesh import Hits, Mesh
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.solids import MIRROR, Solids

# Surfaces with more gloss than this reflect the room, and not only its lamps.
_POLISHED = 0.5


def observe(
    scene: Scene, mesh: Mesh, T: np.ndarray, K: np.ndarray, shape: tuple[int, int]
) -> tuple[Hits, np.ndarray, np.ndarray]:
    """The hits of a camera at T_world_camera, its (H, W, 3) float32 RGB image, and (H, W) the share of a depth
    camera's own light that comes back. In a mirror, the distance is that of the reflection.
    """
    solids, hits, focal = mesh.solids, mesh.cast_camera(T, K, shape), float(K[0, 0])
    albedo, gloss = scene.mipmaps.albedo(solids, hits, focal), solids.gloss.astype(np.float32)[hits.solid]
    # Most dyes are paler in the infrared, and a polished surface sends light back only where it faces the camera.
    strength = (0.06 + cv2.cvtColor(albedo, cv2.COLOR_RGB2GRAY)) * hits.incidence * (1 - gloss * (1 - hits.incidence))
    strength = np.where(gloss == MIRROR, 0.3, np.maximum(strength, 1e-6)) * ~solids.ghost[hits.solid]
    if not scene.lighting:
        return hits, albedo, strength
    if isinstance(scene.lighting, MattLighting):
        return hits, scene.lighting.shade(hits, albedo, solids.glows[hits.solid]), strength
    radiance = _radiance(scene, solids, hits, albedo)
    radiance += _edge_correction(scene, mesh, T[:3, 3], hits, radiance, focal)
    if (gloss[::2, ::2] > _POLISHED).any():
        reflected, beyond = _reflections(scene, mesh, hits, gloss, focal)
        radiance += reflected
        hits = replace(hits, distance=hits.distance + beyond * (gloss == MIRROR))
    # Colours are display-referred, with a gamma of 2, and light adds up linearly.
    return hits, np.sqrt(np.maximum(radiance, 0)), strength


def _radiance(scene: Scene, solids: Solids, hits: Hits, albedo: np.ndarray) -> np.ndarray:
    assert isinstance(scene.lighting, Lighting)
    light, highlights = scene.lighting.light(hits, np.minimum(solids.gloss, 1).astype(np.float32)[hits.solid])
    light[solids.glows[hits.solid]] = 1
    return albedo * albedo * light + highlights


def _trace(
    scene: Scene, mesh: Mesh, origins: np.ndarray, rays: np.ndarray, focal: float
) -> tuple[np.ndarray, np.ndarray]:
    """The radiance (N, 3) and the distance (N,) along rays (3, N)."""
    hits = mesh.cast(origins, np.ascontiguousarray(rays[:, None]))
    return _radiance(scene, mesh.solids, hits, scene.mipmaps.albedo(mesh.solids, hits, focal))[0], hits.distance[0]


def _edge_correction(
    scene: Scene, mesh: Mesh, origin: np.ndarray, hits: Hits, radiance: np.ndarray, focal: float
) -> np.ndarray:
    """Where four pixels differ, one more ray goes through the corner that they share."""
    grey, square = np.sqrt(radiance[..., 1]), np.ones((2, 2))
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, square)
    outline = cv2.morphologyEx(hits.solid.astype(np.float32), cv2.MORPH_GRADIENT, square) > 0
    rows, columns = np.nonzero((outline & (contrast > 0.06))[1:, 1:])
    correction = np.zeros_like(radiance)
    if len(rows):
        rays = (hits.rays[:, rows, columns] + hits.rays[:, rows + 1, columns + 1]) / 2
        expected = sum(radiance[rows + down, columns + across] for down, across in np.ndindex(2, 2)) / 4
        found = _trace(scene, mesh, origin, rays, focal)[0]
        correction[rows + 1, columns + 1] = 0.7 * np.clip(found - expected, -expected, expected)
    return cv2.blur(correction, (2, 2), anchor=(0, 0))


def _reflections(
    scene: Scene, mesh: Mesh, hits: Hits, gloss: np.ndarray, focal: float
) -> tuple[np.ndarray, np.ndarray]:
    """The radiance (H, W, 3) that polished surfaces reflect, and its distance (H, W). Traced at half the size."""
    polished = gloss[::2, ::2] > _POLISHED
    points, normals, rays = (vectors[:, ::2, ::2][:, polished] for vectors in (hits.points, hits.normals, hits.rays))
    rays = rays - 2 * (rays * normals).sum(axis=0) * normals
    traced = np.zeros((*polished.shape, 4), np.float32)
    traced[polished] = np.column_stack(_trace(scene, mesh, (points + 0.003 * normals)[:, None], rays, focal / 4))
    # A satin finish draws reflections out towards the viewer.
    satin = cv2.blur(traced, (polished.shape[1] // 60 * 2 + 1, polished.shape[1] // 30 * 2 + 1))
    traced = np.where((gloss[::2, ::2] > 0.88)[..., None], traced, satin)
    grazing = (1 - hits.incidence) ** 2
    share = np.where(gloss == MIRROR, 0.8, np.clip(2.5 * (gloss - _POLISHED), 0, 1) * (0.05 + 0.5 * grazing * grazing))
    reflected = cv2.resize(np.ascontiguousarray(traced[..., :3]), gloss.shape[::-1])
    beyond = cv2.resize(traced[..., 3], gloss.shape[::-1], interpolation=cv2.INTER_NEAREST)
    return reflected * cv2.merge([share] * 3), beyond
