import numpy as np
import torch
import walks

from v3reg_ros import Frame
from v3reg_ros.geometry.se3 import motion_of, transform_points
from v3reg_ros.mapping.retrieval import describe, similarities
from v3reg_ros.model.pooling import pooled


def descriptors(frames, preset):
    return np.array([describe(frame, walks.registrar(preset).encode(frame)) for frame in frames])


def test_a_view_is_most_like_the_one_beside_it():
    known, asked = (
        descriptors((walks.view(step).frame() for step in steps), "indoor") for steps in ((0, 15, 32), (2, 14, 30))
    )
    assert (asked @ known.T).argmax(axis=1).tolist() == [0, 1, 2]


def test_one_shared_object_outweighs_much_wall_and_floor():
    random = torch.Generator().manual_seed(0)
    wall, floor, *things = torch.nn.functional.normalize(torch.randn(14, 384, generator=random), dim=1)

    def frame(walls, thing):
        return pooled([torch.stack([*[wall] * walls, *[floor] * (180 - walls), *[things[thing]] * 12])[None]])

    known = np.array([frame(110, 0), *(frame(70, thing) for thing in range(1, 12))])
    assert similarities(frame(70, 0)[None], known).argmax() == 0


def test_a_scan_with_no_camera_is_recognised_at_any_heading():
    drive = walks.synthetic.street_sequence(frames=60, seed=1, sensor=walks.LIDAR)
    turn = motion_of(np.array([0, 0, 0, 0, 0, 2.5]))
    known = [Frame.from_points(drive[index].points, np.zeros(3)) for index in (0, 25, 50)]
    asked = [Frame.from_points(transform_points(turn, drive[index].points), np.zeros(3)) for index in (2, 27, 52)]
    assert (descriptors(asked, "outdoor") @ descriptors(known, "outdoor").T).argmax(axis=1).tolist() == [0, 1, 2]
