"""Flats, offices, large rooms and desks, furnished from an asset pack."""

from dataclasses import replace

import numpy as np

from v3reg_ros.datasets.synthetic import furniture, props
from v3reg_ros.datasets.synthetic.architecture import Room, build_shell, connect, divide, draw_finish
from v3reg_ros.datasets.synthetic.decorator import Decorator
from v3reg_ros.datasets.synthetic.furnishing import Furnisher
from v3reg_ros.datasets.synthetic.lighting import Lights
from v3reg_ros.datasets.synthetic.scene import Scene, Tour


def flat(b: Decorator, name: str) -> Scene:
    """Two to five rooms, often along a corridor."""
    rng, height = b.rng, b.rng.uniform(2.35, 3.0)
    rooms = _plan(b, rng.uniform((5.5, 3.4), (9.5, 6.5)), int(rng.integers(2, 5)), height, corridor=rng.random() < 0.5)
    for rank, room in enumerate(sorted((room for room in rooms if not room.use), key=lambda room: -room.size.prod())):
        if room.size.prod() < 7:
            room.use = b.pick("bathroom", "bathroom", "kitchen", "store")
        else:
            room.use = b.pick(
                "living", "living", "kitchen", "bedroom", *("bedroom", "kitchen", "office") * min(rank, 1)
            )
    bare = rng.random() < 0.3
    mess, fill = rng.uniform((0, 0.15), (0.2, 0.6)) if bare else rng.uniform((0.25, 0.65), (1, 1))
    return _furnished(b, name, rooms, mess, fill, robot=0.6 if bare else 0.25)


def office(b: Decorator, name: str) -> Scene:
    rng = b.rng
    size, count = rng.uniform((3.5, 3.0), (8.5, 6.0)), b.pick(1, 1, 2)
    rooms = _plan(b, size, count, rng.uniform(2.5, 3.2), corridor=rng.random() < 0.25)
    for room in rooms:
        room.use = room.use or b.pick("office", "office", "office", "classroom", "store")
    return _furnished(b, name, rooms, rng.uniform(0.3, 1), rng.uniform(0.7, 1), robot=0.15)


def lounge(b: Decorator, name: str) -> Scene:
    """One large room, seen from 3 to 6 m."""
    rng = b.rng
    rooms = _plan(b, rng.uniform((6.5, 5.5), (11, 8.5)), 1, rng.uniform(2.6, 4.2), corridor=rng.random() < 0.2)
    rooms[0].use = b.pick("living", "living", "living", "classroom", "office", "kitchen")
    return _furnished(b, name, rooms, rng.uniform(0.05, 0.6), rng.uniform(0.4, 0.95), robot=0.25, distance=2.6)


def home(b: Decorator, name: str) -> Scene:
    """One lived-in room of any use."""
    rng, use = b.rng, b.pick("living", "living", "bedroom", "bedroom", "kitchen", "kitchen", "bathroom", "store")
    size = rng.uniform((3.2, 2.8), (6.0, 4.8)) * (0.7 if use == "bathroom" else 1)
    rooms = _plan(b, size, 1, rng.uniform(2.35, 2.9), corridor=rng.random() < 0.3)
    rooms[0].use = use
    return _furnished(b, name, rooms, rng.uniform(0.4, 1), rng.uniform(0.75, 1), robot=0.1, distance=0.9)


def desk(b: Decorator, name: str) -> Scene:
    """A cluttered table in a furnished room, seen from about a metre."""
    rng = b.rng
    room = _plan(b, rng.uniform((3.4, 3.2), (5.0, 4.2)), 1, 2.6, corridor=False)[0]
    room.use = b.pick("office", "office", "living", "kitchen")
    furnisher = Furnisher(b, room, build_shell(b, room, draw_finish(b)), 0.5, 0.8)
    width, depth = rng.uniform((1.2, 0.7), (2.2, 1.2))
    centre = np.array([0, b.pick(0, (depth - room.size[1]) / 2 + 0.05)])
    furnisher.reserve(centre, (width + 0.8, depth + 1.2))
    table = room.inside(b).at(*centre)
    furniture.table(
        table, replace(furniture.draw_style(b, 0), wood=b.pick(b.wood(), b.material("paint"))), width, depth
    )
    top = table.at(0, 0, 0.75)
    top.strew(width, depth, rng.uniform(0.5, 2))
    for x in rng.permutation([-0.3, 0.3])[: rng.integers(3)] * width:
        furnisher.screen(top.at(x, 0.2 - depth / 2, 0, rng.normal(0, 0.25)))
    furnisher.furnish()
    middle, half = top.to_world((0, 0, 0)), np.array([width / 2, depth / 2, 0])
    roam = np.clip([middle - half - (0.6, 0.6, -0.2), middle + half + (0.6, 0.8, 0.85)], *_space(room))
    return _scene(b, name, [room], Tour(roam[None], 0.55, 0, np.array([middle - half, middle + half + (0, 0, 0.2)])))


def _plan(b: Decorator, size: np.ndarray, count: int, height: float, corridor: bool) -> list[Room]:
    rooms = [Room(cell, height) for cell in divide(b.rng, np.array([(0, 0), size]), count)]
    if corridor:
        rooms.append(Room(np.array([(0, -b.rng.uniform(1.15, 2.0)), (size[0], 0)]), height, "corridor"))
    connect(b.rng, rooms)
    return rooms


def _furnished(
    b: Decorator, name: str, rooms: list[Room], mess: float, fill: float, robot: float, distance: float = 1.1
) -> Scene:
    finish = draw_finish(b)
    for room in rooms:
        share = 0.5 if room.use == "corridor" else 1
        Furnisher(b, room, build_shell(b, room, finish), share * mess * b.rng.uniform(0.6, 1), share * fill).furnish()
    return _scene(b, name, rooms, Tour(np.array([_space(room) for room in rooms]), distance, robot))


def _space(room: Room) -> np.ndarray:
    return np.column_stack([room.cell + [[0.3], [-0.3]], [0.3, 1.95]])


def _scene(b: Decorator, name: str, rooms: list[Room], tour: Tour) -> Scene:
    cells = np.concatenate([room.cell for room in rooms])
    bounds = np.array([[*cells.min(axis=0), -0.05], [*cells.max(axis=0), rooms[0].height + 0.05]])
    # Ceilings get only what comes back from the floor, which is warmer and dimmer.
    ambient = 0.5 * b.rng.uniform(0.25, 1) ** 2 * np.array([[1, 1, 1], [0.95, 0.93, 0.9], [0.9, 0.84, 0.76]])
    lights = Lights(ambient * np.exp(b.rng.normal(0, 0.03, (3, 3))), tuple(b.lamps), b.rng.uniform(0.05, 0.45))
    subject = bounds if tour.subject is None else tour.subject
    visitor, person = b.apart(), b.item("person")
    visitor.put(person) if person else props.person(visitor)
    place = (b.solids(), tuple(b.textures), bounds, tour.spaces[0], subject, np.zeros((0, 3)))
    return Scene(name, *place, assets=b.assets, lights=lights, tour=tour, visitor=visitor.solids())
