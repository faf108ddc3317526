"""One RGB-D photograph as a scene: a relief with the photograph on it, for cameras near where it was taken."""

import cv2
import numpy as np

from v3reg_ros.datasets.synthetic.assets import Model, Part
from v3reg_ros.datasets.synthetic.decorator import Decorator
from v3reg_ros.datasets.synthetic.scene import Scene, Tour
from v3reg_ros.datasets.synthetic.shapes import grid_faces
from v3reg_ros.datasets.synthetic.solids import Material

# A face whose corners differ in depth by more than this share spans a depth edge.
_TEAR = 0.06


def photo(b: Decorator, name: str) -> Scene:
    """The photograph was taken from the origin, looking along +y.

    It is unprojected with a wider field than it had, so that narrower views of it can overlap little. That stretches
    the room sideways, and keeps planes plane.
    """
    rng, number = b.rng, int(b.rng.integers(b.assets.photo_count))
    depth = b.assets.depth(number)
    if not depth.any():
        raise ValueError(f"photo {number} of {b.assets.path} has no depth: pack frames that have")
    missing = depth == 0
    depth = np.where(missing, depth.max(), depth) / np.median(depth[~missing])
    # Steps in the stored depth would be the same in every view.
    for _ in range(2):
        depth = cv2.bilateralFilter(depth, 7, 0.03, 2.5)
    # One more ring of vertices, far out, stretches the border's colour over whatever lies beyond it.
    depth, missing = np.pad(depth, 1, "edge"), np.pad(missing, 1, constant_values=True)
    v, u = np.meshgrid(*(np.r_[-2, (np.arange(side - 2) + 0.5) / (side - 2), 3] for side in depth.shape), indexing="ij")
    median, spread = rng.uniform(1.4, 3.6), rng.uniform(0.8, 1.15)
    x, z = (2 * u - 1) * spread * b.pick(-1, 1), (1 - 2 * v) * spread * 0.75
    points = (np.stack([x, np.ones_like(x), z], axis=2) * median * depth[..., None]).reshape(-1, 3)
    faces = grid_faces(*depth.shape)
    corners = depth.ravel()[faces.T]
    torn = (np.ptp(corners, axis=0) > _TEAR * corners.min(axis=0)) | missing.ravel()[faces.T].any(axis=0)
    faces = np.concatenate([faces[~torn], faces[torn]])
    bounds = np.array([points.min(axis=0), points.max(axis=0)])
    base, size = np.array([*bounds.mean(axis=0)[:2], bounds[0, 2]]), np.maximum(bounds[1] - bounds[0], 1e-3)
    uv = np.clip(np.stack([u, v], axis=2, dtype=np.float32), 0.003, 0.997).reshape(-1, 2)[faces]
    parts = (Part(int((~torn).sum())), Part(int(torn.sum())))
    relief = Model("photo", size, (points - base).astype(np.float32), faces, uv, parts, np.zeros((0, 4)))
    texture = b.texture("photo", number)
    b.mesh(relief, base, size, *(Material(texture, (1, 1, 1), 1, True, ghost=it, mapped=True) for it in (False, True)))
    roam = median * np.array([[-0.2, -0.05, -0.12], [0.2, 0.28, 0.12]])
    subject = median * np.array([[-spread, 1, -0.75 * spread], [spread, 1, 0.75 * spread]])
    tour = Tour(roam[None], 0.4 * median, 0, subject, half_field=spread * rng.uniform(0.38, 0.52))
    return Scene(
        name, b.solids(), tuple(b.textures), bounds, roam, subject, np.zeros((0, 3)), False, b.assets, None, tour
    )
