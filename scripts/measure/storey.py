"""A generated storey: rooms of one size on both sides of a corridor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from v3reg_ros import Frame
from v3reg_ros.datasets.synthetic import Camera, Scene, furniture, pose, render
from v3reg_ros.datasets.synthetic.solids import Builder

ROOM, CORRIDOR, DOOR, WALL = np.array([5.0, 4.4, 2.6]), 2.0, 1.1, 0.12
_PIECES = (furniture.sofa, furniture.desk, furniture.sideboard, furniture.bookcase, furniture.wardrobe)
_HANGINGS = (furniture.picture, furniture.wall_shelf, furniture.notice_board, furniture.window)
_HEIGHT, _PITCH = 1.4, -0.25


@dataclass(frozen=True)
class Storey:
    """centres: (R, 2) of the rooms."""

    scene: Scene
    centres: np.ndarray
    camera: Camera

    @classmethod
    def build(cls, rooms: int, stock: int | None = None, seed: int = 0) -> Storey:
        """stock: if given, all rooms have one style, and exact copies of so many pieces of furniture and pictures."""
        b = Builder(np.random.default_rng(seed))
        common, length, reach = furniture.draw_style(b, 0.6), ROOM[0] * -(-rooms // 2), ROOM[1] + CORRIDOR / 2
        shell, centres = b.shadowless(), []
        shell.box((length / 2, 0, -0.3), (length + 1, 2 * reach + 1, 0.3), b.material("planks", (0.8, 0.62, 0.45), 2))
        shell.box((length / 2, 0, ROOM[2]), (length + 1, 2 * reach + 1, 0.3), b.material("paint", (1.1, 1.1, 1.1)))
        for x in (-WALL / 2, length + WALL / 2):
            shell.box((x, 0, 0), (WALL, CORRIDOR, ROOM[2]), common.paint)
        for index in range(rooms):
            side = 1 if index % 2 else -1
            centres.append(((index // 2 + 0.5) * ROOM[0], side * (CORRIDOR + ROOM[1]) / 2))
            style = common if stock else furniture.draw_style(b, 0.6)
            _room(b.at(*centres[-1], 0, np.pi * (side < 0)), style, stock or 2**31)
        bounds = np.array([[-0.3, -reach - 0.3, -0.2], [length + 0.3, reach + 0.3, ROOM[2] + 0.2]])
        lamps = np.array([[3e3, 5e3, 2e4], [-4e3, -2e3, 2e4]])
        return cls(Scene("storey", b.solids(), tuple(b.textures), *[bounds] * 3, lamps), np.array(centres), Camera())

    def view(self, T_world_camera: np.ndarray) -> Frame:
        return render(self.scene, T_world_camera, self.camera).frame()

    def survey(self, views: int) -> list[np.ndarray]:
        """In each room, a camera that turns twice while it goes round a small circle."""
        turns = 2 * np.pi * np.arange(views) / views
        return [
            self._pose(centre + 0.6 * np.array([np.cos(turn), np.sin(turn)]), 2 * turn + turn / views)
            for centre in self.centres
            for turn in turns
        ]

    def glance(self, rng: np.random.Generator, frames: int) -> list[np.ndarray]:
        """A camera that is set down anywhere in a room's middle, and turns by 8 degrees a frame."""
        position = (*(self.centres[rng.integers(len(self.centres))] + rng.uniform(-0.8, 0.8, 2)), rng.uniform(1.1, 1.6))
        yaw, pitch, step = rng.uniform(0, 2 * np.pi), rng.uniform(-0.4, -0.1), rng.choice([-0.14, 0.14])
        return [pose(self.camera, position, yaw + step * frame, pitch) for frame in range(frames)]

    def walk(self, metres: float, radians: float) -> list[np.ndarray]:
        """Into each room, once round in it, and out again, in steps of at most this length and this turn."""
        corners, turn = [(self.centres[0, 0], 0.0, -np.pi / 2)], 2 * np.pi
        for index, (x, y) in enumerate(self.centres):
            yaw = corners[-1][2]
            if index and not index % 2:
                corners += [
                    (corners[-1][0], 0.0, yaw := yaw + np.pi / 2),
                    (x, 0.0, yaw),
                    (x, 0.0, yaw := yaw - turn / 4),
                ]
            corners += [(x, y, yaw), (x, y, yaw + 1.5 * turn), (x, 0.0, yaw + 1.5 * turn)]
        path = np.array(corners)
        steps = np.hypot(np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1) / metres, np.diff(path[:, 2]) / radians)
        effort = np.cumsum([0, *steps])
        along = np.column_stack([np.interp(np.arange(effort[-1]), effort, values) for values in path.T])
        return [self._pose(each[:2], each[2]) for each in along]

    def _pose(self, place: np.ndarray, yaw: float) -> np.ndarray:
        return pose(self.camera, (*place, _HEIGHT), yaw, _PITCH)


def _room(b: Builder, style: furniture.Style, stock: int) -> None:
    """Two pieces stand against each wall. The first wall has the door."""
    for turn in range(4):
        wall, width = b.at(0, 0, 0, turn * np.pi / 2).at(0, WALL - ROOM[1 - turn % 2] / 2), ROOM[turn % 2]
        gap = DOOR / 2 * (turn == 0)
        for x in (-1, 1):
            size = (width / 2 - gap, WALL, ROOM[2])
            wall.shadowless().box((x * (width / 2 + gap) / 2, -WALL / 2, 0), size, style.paint)
            piece, hanging = b.rng.integers(stock, size=2).tolist()
            spot = wall.at(x * (1.35 if turn == 0 else 0.85) + b.rng.uniform(-0.15, 0.15), 0)
            _PIECES[piece % 5](spot.seeded(piece), style, 1.0 + 0.05 * (piece % 7))
            if piece % 5 < 3:
                _HANGINGS[hanging % 4](spot.seeded(hanging), style, 0.7 + 0.1 * (hanging % 3))
