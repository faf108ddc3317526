"""The node's pipeline, fed real messages without DDS."""

import numpy as np
import ros_messages as make
import walks

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.ros.pipeline import Pipeline
from v3reg_ros.ros.settings import node_config

K = walks.CAMERA.intrinsics


class Robot:
    def __init__(self, registrar=None, **parameters):
        self._bundles = []
        config = node_config({name.replace("__", "."): value for name, value in parameters.items()})
        self.pipeline = Pipeline(config, registrar or walks.registrar(config.preset), self._bundles.append)

    def _bundle(self, messages):
        for role, message in messages.items():
            if message is not None:
                self.pipeline.receiver.hear(role, message)
        return self._bundles.pop()

    def send(self, messages):
        return self.pipeline.process(self._bundle(messages))

    def observe(self, messages, velocity=None):
        return self.pipeline.receiver.assembler.assemble(self._bundle(messages), velocity)


def second(**changes):
    return make.rgbd(walks.view(2), 100.2) | changes


def pose_after(messages, **parameters):
    """As seen from the base at step 0."""
    robot = Robot(**parameters)
    first = robot.send(make.rgbd(walks.view(0)))
    update = robot.send(messages)
    assert update is not None, robot.pipeline.fault
    return invert(first.estimate.T_map_base) @ update.estimate.T_map_base


def metres():
    depth = walks.view(2).depth
    return depth / np.float32(1000) if depth.dtype == np.uint16 else depth


def millimetres():
    return np.rint(metres() * 1000).astype(np.uint16)


def raw(pixels, encoding, **options):
    return make.image(pixels, encoding, 100.2, **options)
