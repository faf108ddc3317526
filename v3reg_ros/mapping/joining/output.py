"""What the two joining commands share: the preset that suits their input, and writing their map."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.levelling import OUTDOOR_RANGE
from v3reg_ros.mapping.map_file import Snapshot
from v3reg_ros.runtime.outputs import written_whole


def preset_for(median_ranges: Sequence[float]) -> str:
    return "outdoor" if median_ranges and np.median(median_ranges) > OUTDOOR_RANGE else "indoor"


def write_new_map(path: Path, keyframes: KeyframeMap) -> None:
    """Unlike a node's save, it replaces any file."""
    with written_whole(path) as draft:
        Snapshot.of(keyframes).write(draft)
