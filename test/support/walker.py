"""A tracker that is shown one frame after another."""

import itertools

import numpy as np
import walks

from v3reg_ros import Frame
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import load_map
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.mapping.tracker import Observation, Tracker

PERIOD = 0.2
COVERED = Frame.from_rgbd(np.zeros((240, 320, 3), np.uint8), np.zeros((240, 320), np.uint16), walks.CAMERA.intrinsics)


class Walker:
    """Shows a tracker one frame after another, each a step's number or a frame."""

    def __init__(self, path=None, registrar=None, **settings):
        config = MappingConfig(**settings)
        self.map = load_map(path, config) if path else KeyframeMap(config)
        self.tracker, self._clock = Tracker(registrar or walks.registrar(), self.map), itertools.count(1, PERIOD)

    def see(self, what, T_odom_base=None, **priors):
        frame = what if isinstance(what, Frame) else walks.view(what).frame()
        self.update = self.tracker.step(Observation(frame, next(self._clock), T_BODY_OPTICAL, T_odom_base, **priors))
        self.tracker.maintain()
        return self.update.estimate

    def find(self, what):
        """Stand still for the three frames that a search may take."""
        return next(filter(None, (self.see(what) for _ in range(3))), None)
