"""Maps of made-up keyframes, for the tests that need no registration."""

import resource
from contextlib import contextmanager

import numpy as np

from v3reg_ros.frame import Frame, View
from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.keyframe import Keyframe, PackedFrame
from v3reg_ros.mapping.keyframe_map import KeyframeMap, Waypoint
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.settings import MappingConfig

SIGMAS = np.array([0.01, 0.01, 0.01, 0.01, 0.01, 0.01])
COVARIANCE = np.diag(SIGMAS**2)


def toy_keyframe(pose, rng, segment=0, points=50):
    cloud = rng.uniform(-2, 2, (points, 3)).astype(np.float32)
    view = View(rng.integers(0, 255, (16, 16, 3), dtype=np.uint8), [[20, 0, 8], [0, 20, 8], [0, 0, 1]])
    descriptor = rng.normal(size=16).astype(np.float32)
    frame, colors = PackedFrame.pack(Frame(cloud, (view,), np.zeros(3))), np.full((50, 3), 9, np.uint8)
    return Keyframe(-1, 0.0, segment, pose, frame, descriptor / np.linalg.norm(descriptor), cloud[:50], colors, 2.0)


def ring(count, seed=0, noise=1.0, points=50, start=None):
    """A drifting chain of keyframes round a circle, not yet closed, and their true poses."""
    rng, keyframes = np.random.default_rng(seed), KeyframeMap(MappingConfig())
    step = motion_of(np.array([0.5, 0, 0, 0, 0, 2 * np.pi / count]))
    truths = [np.eye(4) if start is None else start]
    keyframes.add(toy_keyframe(truths[0], rng, points=points))
    for index in range(1, count):
        truths.append(truths[-1] @ step)
        measured = step @ motion_of(noise * SIGMAS * rng.normal(size=6))
        keyframes.add(toy_keyframe(keyframes.keyframes[index - 1].pose @ measured, rng, points=points))
        keyframes.link(Edge(index, index - 1, measured, COVARIANCE))
    for index, keyframe in keyframes.keyframes.items():
        keyframes.waypoints.append(Waypoint(float(index), keyframe, motion_of(0.1 * rng.normal(size=6))))
    return keyframes, np.array(truths)


def grow(keyframes):
    """The same map with one more keyframe, and a pose there."""
    last, step = keyframes.keyframes[max(keyframes.keyframes)], motion_of(np.array([0.5, 0, 0, 0, 0, 0]))
    keyframes.add(new := toy_keyframe(last.pose @ step, np.random.default_rng(last.id)))
    keyframes.link(Edge(new.id, last.id, step, COVARIANCE))
    keyframes.waypoints.append(Waypoint(float(new.id), new, np.eye(4)))
    return keyframes


@contextmanager
def full_disk(room):
    """No file of this process can grow beyond `room` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def true_edge(truths, source, target):
    return Edge(source, target, invert(truths[target]) @ truths[source], COVARIANCE)


def poses_of(keyframes):
    return np.array([keyframe.pose for keyframe in keyframes.keyframes.values()])
