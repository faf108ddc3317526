"""The demo: a living room, and a walk through it with one jump."""

import numpy as np

from v3reg_ros.datasets.sequence import Sequence
from v3reg_ros.datasets.synthetic import furniture, props, rooms
from v3reg_ros.datasets.synthetic.kinds import stream
from v3reg_ros.datasets.synthetic.rendering import record
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.sensors import Camera
from v3reg_ros.datasets.synthetic.solids import Builder
from v3reg_ros.datasets.synthetic.viewpoints import pose
from v3reg_ros.datasets.synthetic.walks import sway

DEMO_JUMP = 24
"""The index of the first frame after the jump."""

# Each leg's frame count, and its first and last x, y, z, yaw and pitch.
_LEGS = (
    (DEMO_JUMP, (0.55, -0.85, 1.5, 2.62, -0.29), (-0.1, -1.0, 1.45, 1.35, -0.26)),
    (16, (-0.45, 0.35, 1.5, -0.07, -0.27), (-0.4, 0.0, 1.45, -0.85, -0.3)),
)


def living_room() -> Scene:
    b, size = Builder(stream(3, "living room")), np.array([5.2, 4.2, 2.6])
    oak, teal = b.material("wood", (0.8, 0.58, 0.38), 0.9), b.material("fabric", (0.3, 0.5, 0.56), 0.6)
    paint, brick = b.material("paint", (0.96, 0.93, 0.86)), b.material("brick", (1.05, 0.92, 0.85), 1.6)
    style = furniture.Style(oak, teal, b.material("paint", props.WHITE), b.material("paint", props.DARK), paint, 0.8)
    rooms.shell(b, size, b.material("planks", (0.86, 0.68, 0.48), 2), [paint, paint, paint, brick])
    b.shadowless().box((-0.5, 0.5, 0), (2.6, 1.9, 0.012), b.material("rug", repeat=None))
    furniture.coffee_table(b.at(-0.8, 0.55, 0, 0.06), style, 1.1)
    south, east, north, west = (b.at(0, 0, 0, side * np.pi / 2).at(0, -size[1 - side % 2] / 2) for side in range(4))
    for wall, x, width, piece in (
        (west, 0.9, 1.02, furniture.door),
        (west, -0.6, 1.6, furniture.sideboard),
        (west, -0.6, 1.3, furniture.wall_shelf),
        (north, 0.85, 2.2, furniture.sofa),
        (north, 1.35, 0.7, furniture.picture),
        (north, 0.4, 0.6, furniture.picture),
        (north, -0.95, 1.1, furniture.bookcase),
        (north, -2.05, 1.0, furniture.bookcase),
        (east, 0.45, 1.6, furniture.desk),
        (east, 0.45, 1.3, furniture.window),
        (east, -1.15, 1.3, furniture.sideboard),
        (east, -1.15, 1.1, furniture.notice_board),
        (south, 1.3, 1.0, furniture.sofa),
        (south, 1.3, 0.7, furniture.picture),
        (south, 0.1, 1.1, furniture.bookcase),
        (south, -1.3, 1.3, furniture.wardrobe),
    ):
        piece(wall.at(x, 0), style, width)
    props.lamp(b.at(-2.25, 1.8), 1.6)
    props.plant(b.at(1.45, 1.35), 1.1)
    lamps = rooms.ceiling_lamps(b, size)
    return rooms.indoors(b, "demo", size, [[-1.6, -1.1, 1.2], [1.6, 1.1, 1.8]], lamps)


def demo_sequence(camera: Camera | None = None) -> Sequence:
    """Forty frames at 5 Hz. Frame `DEMO_JUMP` shares 10 to 15% with the nearest view before it."""
    camera = camera or Camera(640, 480, blur=0.75, exposure=0.5)
    path = np.vstack([np.linspace(first, last, frames) for frames, first, last in _LEGS])
    path = np.pad(path, ((0, 0), (0, 1))) + 0.025 * sway(stream(0, "hand"), np.arange(len(path)) / 12, 6).T
    return record(living_room(), [pose(camera, row[:3], *row[3:]) for row in path], camera, rate=5.0)
