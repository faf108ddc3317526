"""Rendered frames and registrars that the tests of the tracker and the node share, each made once."""

import dataclasses
from functools import cache

import numpy as np

from v3reg_ros import Registrar
from v3reg_ros.datasets import synthetic
from v3reg_ros.datasets.synthetic.demo import living_room
from v3reg_ros.datasets.synthetic.viewpoints import draw_pose
from v3reg_ros.geometry.se3 import invert, rotation_angle
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.level import Level
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker

CAMERA = synthetic.Camera(320, 240, blur=0.5, exposure=0.5)
LIDAR = synthetic.Lidar(beams=32, steps=720)
room = cache(living_room)
scene = cache(synthetic.make_scene)


@cache
def registrar(preset="indoor"):
    return Registrar.from_preset(preset, device="cpu")


@cache
def view(step):
    """A camera that pans and drifts across a living room: 6 degrees and 3 cm a step, and once round in 60."""
    angle = np.radians(6 * step)
    position = (0.1 + 0.3 * np.cos(angle), -0.5 + 0.3 * np.sin(angle), 1.45)
    return synthetic.render(room(), synthetic.pose(CAMERA, position, 2.2 - angle, -0.28), CAMERA)


@cache
def elsewhere(kind, seed=0):
    other = scene(kind, seed)
    return synthetic.render(other, draw_pose(other, CAMERA, np.random.default_rng(seed)), CAMERA)


@cache
def scan(step):
    """A car's LiDAR and camera, 0.8 m a step."""
    return synthetic.street_sequence(frames=8, seed=1, sensor=LIDAR)[step]


@cache
def mapped():
    """The map of steps 0 to 16. Tests save it and load their own copy."""
    tracker = Tracker(registrar(), KeyframeMap(MappingConfig()))
    for step in range(0, 17, 2):
        tracker.step(Observation(view(step).frame(), 1 + 0.2 * step, T_BODY_OPTICAL))
        tracker.maintain()
    return tracker.map


def true_base(step, first=None):
    """The camera's body at a step: in the level map that starts at step 0, or as seen from step `first`."""
    start, now = (view(each).T_world_sensor @ invert(T_BODY_OPTICAL) for each in (first or 0, step))
    return invert(start) @ now if first is not None else upright(start) @ invert(start) @ now


def upright(T_world_base):
    """The pose at which a base starts a level map."""
    return Level(T_world_base[2, :3], 1.0).upright(np.eye(4))


def assert_near(found, truth, metres=0.05, degrees=1.5):
    error = invert(truth) @ found
    assert np.linalg.norm(error[:3, 3]) < metres and np.degrees(rotation_angle(error)) < degrees, error


def recording(steps, period=0.2):
    return [dataclasses.replace(view(step), stamp=100 + index * period) for index, step in enumerate(steps)]
