import numpy as np
import pytest

from v3reg_ros import Frame

K = np.array([[100.0, 0, 60], [0, 100, 45], [0, 0, 1]])
COLOR, DEPTH = np.zeros((90, 120, 3), np.uint8), np.full((90, 120), 1.5, np.float32)


def test_millimetres_and_metres_give_the_same_points_and_every_kind_of_hole_is_dropped():
    metres, millimetres = DEPTH.copy(), np.full(DEPTH.shape, 1500, np.uint16)
    metres[0, :4], millimetres[0, :4] = [0, np.nan, np.inf, -1], [0, 65535, 0, 65535]
    a, b = Frame.from_rgbd(COLOR, metres, K), Frame.from_rgbd(COLOR[..., 0], millimetres, K)
    assert len(a.points) == DEPTH.size - 4 and b.views[0].image.shape == COLOR.shape
    np.testing.assert_allclose(a.points, b.points, atol=1e-6)


def test_extra_columns_and_broken_rows_are_dropped_with_their_semantics():
    points = np.array([[1, 2, 3, 9], [np.nan, 0, 0, 9], [4, 5, 6, 9.0]])
    frame = Frame.from_points(points, semantics=np.arange(3)[:, None])
    assert frame.points.tolist() == [[1, 2, 3], [4, 5, 6]] and frame.semantics.tolist() == [[0], [2]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"color": COLOR / 255}, "uint8"),
        ({"color": COLOR.transpose(2, 0, 1)}, r"\(H, W, 3\)"),
        ({"color": np.zeros((180, 240, 3), np.uint8)}, "own intrinsics"),
        ({"depth": DEPTH * 1000}, "median depth is 1500"),
        ({"depth": DEPTH.astype(np.uint16)}, "median depth is 0.001"),
        ({"depth": DEPTH.astype(np.uint8)}, "uint16 millimetres"),
        ({"depth": COLOR}, "one channel"),
        ({"intrinsics": K.T}, "transposed"),
        ({"intrinsics": 0 * K}, "focal length"),
        ({"intrinsics": K * [[4], [4], [1]]}, "does not fit a 120x90"),
        ({"intrinsics": K.ravel()}, "3x3"),
    ],
)
def test_a_malformed_depth_frame_is_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Frame.from_rgbd(**{"color": COLOR, "depth": DEPTH, "intrinsics": K, **change})


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (np.ones((3, 500)), "one point a row"),
        (np.ones((500, 2)), r"\(N, 3\)"),
        (np.ones((500, 3), int), "floats"),
        (np.full((500, 3), 4000.0), "in metres"),
        (np.broadcast_to(np.ones(3), (60_000_000, 3)), "above the limit"),
    ],
)
def test_a_malformed_scan_is_refused_with_the_cause(points, cause):
    with pytest.raises(ValueError, match=cause):
        Frame.from_lidar(COLOR, points, K, np.eye(4))
