"""What is made of keyframes, and can be made again."""

from __future__ import annotations

import threading
from collections import OrderedDict
from typing import Any

import numpy as np

from v3reg_ros.encoding import Encoding
from v3reg_ros.mapping.bend import NO_BEND
from v3reg_ros.mapping.foreground import background_of
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.surfels import Surfels
from v3reg_ros.registrar import Registrar


class EncodingCache:
    """The encodings and surfels of the keyframes that were used last, within a number of bytes.

    disturbed: the keyframes whose near layer was seen to move. bend: that of the depth camera which gives the frames.
    """

    def __init__(self, registrar: Registrar, budget: float) -> None:
        self.registrar = registrar
        self._budget = budget
        self._held: OrderedDict[tuple[Keyframe, str], tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
        self.nbytes = 0
        self.disturbed: set[Keyframe] = set()
        self.bend = NO_BEND

    def get(self, keyframe: Keyframe, background: bool = False) -> Encoding:
        """background: without its near layer, if it has one."""
        kind = "background" if background else "whole"
        if (encoding := self._find(keyframe, kind)) is None:
            frame = keyframe.frame.unpack()
            shown = background_of(frame) if background else frame
            encoding = self.get(keyframe) if shown is None else self.registrar.encode(shown)
            self._keep(keyframe, kind, encoding, encoding.nbytes)
        return encoding

    def put(self, keyframe: Keyframe, encoding: Encoding) -> None:
        self._keep(keyframe, "whole", encoding, encoding.nbytes)

    def surfels(self, keyframe: Keyframe) -> Surfels:
        held = self._find(keyframe, "surfels")
        if held is None or held[0] is not keyframe.bend:
            held = keyframe.bend, keyframe.surfels()
            self.put_surfels(keyframe, *held)
        return held[1]

    def put_surfels(self, keyframe: Keyframe, bend: np.ndarray, surfels: Surfels) -> None:
        self._keep(keyframe, "surfels", (bend, surfels), surfels.nbytes)

    def drop(self, keyframe: Keyframe) -> None:
        with self._lock:
            self.disturbed.discard(keyframe)
            for kind in ("whole", "background", "surfels"):
                self.nbytes -= self._held.pop((keyframe, kind), (None, 0))[1]

    def _find(self, keyframe: Keyframe, kind: str) -> Any:
        with self._lock:
            if (keyframe, kind) not in self._held:
                return None
            self._held.move_to_end((keyframe, kind))
            return self._held[keyframe, kind][0]

    def _keep(self, keyframe: Keyframe, kind: str, item: Any, nbytes: int) -> None:
        with self._lock:
            self.nbytes += nbytes - self._held.pop((keyframe, kind), (None, 0))[1]
            self._held[keyframe, kind] = item, nbytes
            while self.nbytes > self._budget and len(self._held) > 1:
                self.nbytes -= self._held.popitem(last=False)[1][1]

    def shrink(self) -> None:
        """Free everything, and from now on hold half as much as was held."""
        with self._lock:
            self._budget, self.nbytes = min(self._budget, self.nbytes / 2), 0
            self._held.clear()
