"""One frame never moves the robot across the map."""

import dataclasses

import numpy as np
import pytest
import walks
from walker import Walker
from walks import assert_near, true_base

from v3reg_ros.geometry.se3 import motion_of
from v3reg_ros.mapping.map_file import Snapshot
from v3reg_ros.mapping.pose_graph import Edge
from v3reg_ros.mapping.state import State


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    Snapshot.of(walks.mapped()).write(path := tmp_path_factory.mktemp("maps") / "room.v3map")
    return path


def test_a_glimpse_of_another_place_moves_nothing(saved):
    walker = Walker(saved, localize_only=True)
    assert walker.see(0) is None and walker.update.places == 1
    before = walker.find(0)
    assert walker.see(19) is None and walker.tracker.state is State.LOST and walker.tracker.counts["losses"] == 1
    after = walker.see(1)
    assert_near(after.T_map_base, true_base(1))
    assert_near(after.T_map_odom, before.T_map_odom)


def test_a_corner_that_is_in_the_map_twice_gives_no_pose_until_the_view_differs(saved):
    walker = Walker(saved, localize_only=True)
    first, far = walker.map.keyframes[0], motion_of(np.array([20.0, 0, 0, 0, 0, 0]))
    walker.map.add(twin := dataclasses.replace(first, id=-1, pose=far @ first.pose))
    walker.map.link(Edge(twin.id, 0, np.linalg.solve(first.pose, twin.pose), np.eye(6)))
    assert walker.find(-1) is None and walker.update.places == 2
    found = next(filter(None, ((step, estimate) for step in range(2, 14, 2) if (estimate := walker.see(step)))))
    assert_near(found[1].T_map_base, true_base(found[0]))
