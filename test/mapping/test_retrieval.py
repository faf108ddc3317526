import numpy as np
import walks

from v3reg_ros import Frame
from v3reg_ros.geometry.se3 import motion_of, transform_points
from v3reg_ros.mapping.retrieval import describe


def descriptors(frames, preset):
    return np.array([describe(frame, walks.registrar(preset).encode(frame)) for frame in frames])


def test_a_view_is_most_like_the_one_beside_it():
    known, asked = (
        descriptors((walks.view(step).frame() for step in steps), "indoor") for steps in ((0, 15, 32), (2, 14, 30))
    )
    assert (asked @ known.T).argmax(axis=1).tolist() == [0, 1, 2]


def test_a_scan_with_no_camera_is_recognised_at_any_heading():
    drive = walks.synthetic.street_sequence(frames=60, seed=1, sensor=walks.LIDAR)
    turn = motion_of(np.array([0, 0, 0, 0, 0, 2.5]))
    known = [Frame.from_points(drive[index].points, np.zeros(3)) for index in (0, 25, 50)]
    asked = [Frame.from_points(transform_points(turn, drive[index].points), np.zeros(3)) for index in (2, 27, 52)]
    assert (descriptors(asked, "outdoor") @ descriptors(known, "outdoor").T).argmax(axis=1).tolist() == [0, 1, 2]
