import dataclasses

import numpy as np
import walks

from v3reg_ros.mapping.keyframe import PackedFrame


def test_a_packed_frame_is_small_and_all_but_the_same():
    frame = walks.view(0).frame()
    packed = PackedFrame.pack(frame)
    again = packed.unpack()
    assert packed.nbytes < (frame.points.nbytes + frame.views[0].image.nbytes) / 2
    np.testing.assert_allclose(again.points, frame.points, atol=2e-4)
    assert np.abs(again.views[0].image.astype(int) - frame.views[0].image).mean() < 4
    np.testing.assert_array_equal(again.views[0].intrinsics, frame.views[0].intrinsics)


def test_a_stray_return_far_away_does_not_cost_precision():
    frame = walks.view(0).frame()
    stray = dataclasses.replace(frame, points=np.vstack([frame.points, [[0, 0, 1e6]]]).astype(np.float32))
    np.testing.assert_allclose(PackedFrame.pack(stray).unpack().points, frame.points, atol=2e-4)
