import dataclasses

import numpy as np
import walks

from v3reg_ros.frame import colors_of
from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.geometry.voxels import downsample
from v3reg_ros.mapping.bend import straightened
from v3reg_ros.mapping.keyframe import Keyframe, PackedFrame
from v3reg_ros.mapping.keyframe_map import KeyframeMap
from v3reg_ros.mapping.map_file import Snapshot, load_map
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.refinement import refine_map
from v3reg_ros.mapping.settings import MappingConfig

STEPS = range(0, 60, 3)


def drifting_lap(bend):
    """Keyframes once round the room, each a little off from the one before, and their true poses."""
    rng, keyframes = np.random.default_rng(0), KeyframeMap(MappingConfig())
    truths = np.array([walks.view(step).T_world_sensor for step in STEPS])
    pose = truths[0]
    for index, step in enumerate(STEPS):
        frame = walks.view(step).frame()
        points = downsample(frame.points, 0.03)[0]
        measured = invert(truths[index - 1]) @ truths[index] @ motion_of(0.003 * rng.normal(size=6))
        pose = pose @ measured if index else pose
        contents = PackedFrame.pack(frame), np.ones(1), straightened(points, bend), colors_of(points, frame.views)
        keyframes.add(Keyframe(-1, float(step), 0, pose, *contents, 2.0))
        if index:
            keyframes.link(Edge(index, index - 1, measured, 1e-4 * np.eye(6)))
    return keyframes, truths


def worst(keyframes, truths):
    return max(
        np.abs(each.pose - truth).max() for each, truth in zip(keyframes.keyframes.values(), truths, strict=True)
    )


def test_every_overlap_becomes_an_edge_and_the_drift_goes():
    keyframes, truths = drifting_lap(np.zeros(7))
    before = worst(keyframes, truths)
    refine_map(keyframes)
    assert worst(keyframes, truths) < before / 2 and 0 in keyframes.links[len(STEPS) - 1]
    assert not keyframes.keyframes[0].bend.any()


def test_a_depth_cameras_bend_is_measured_and_saved(tmp_path):
    bend = np.array([0, 0.02, 0, -0.06, 0, 0.03, 0.01])
    keyframes, truths = drifting_lap(bend)
    refine_map(keyframes)
    Snapshot.of(keyframes).write(tmp_path / "map")
    loaded = load_map(tmp_path / "map", MappingConfig()).keyframes[5]
    true = dataclasses.replace(loaded, points=straightened(np.asarray(loaded.points), -bend)).points
    left, was = (np.std(points[:, 2] / true[:, 2]) for points in (loaded.surfels().points, np.asarray(loaded.points)))
    assert left < was / 2 and worst(keyframes, truths) < 0.04
