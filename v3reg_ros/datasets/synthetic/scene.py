"""A generated place. Its mesh, textures and shadows are made when a view first needs them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from v3reg_ros.datasets.synthetic.albedo import Mipmaps
from v3reg_ros.datasets.synthetic.assets import Assets
from v3reg_ros.datasets.synthetic.imagery import draw_texture
from v3reg_ros.datasets.synthetic.lighting import Lighting, Lights
from v3reg_ros.datasets.synthetic.matt import MattLighting
from v3reg_ros.datasets.synthetic.mesh import Mesh
from v3reg_ros.datasets.synthetic.solids import Solids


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
    lights: in place of `lamps`, for a scene with shadow maps and reflections.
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
    def lighting(self) -> Lighting | MattLighting | None:
        """None where nothing needs light, as in a photograph."""
        if self.lights:
            return Lighting(self.lights, self.mesh, self.bounds)
        return MattLighting(self.solids, self.bounds, self.lamps, self.outdoor) if len(self.lamps) else None
