"""Camera models, as camera_info gives them."""

import cv2
import numpy as np
import pytest
import ros_messages as make
import walks
from ros_robot import K, Robot, millimetres, pose_after, raw, second
from sensor_msgs.msg import RegionOfInterest
from walks import assert_near, true_base

from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.motion import T_BODY_OPTICAL


def test_depth_with_its_own_size_intrinsics_and_frame_is_projected_through_both():
    camera, T_color_depth = walks.synthetic.Camera(212, 120, focal=130), motion_of(np.array([0.06, 0, 0, 0, 0.03, 0]))
    depth = walks.synthetic.render(walks.room(), walks.view(2).T_world_sensor @ T_color_depth, camera).depth
    messages = {"depth_info": make.info(camera.intrinsics, depth.shape, "depth_optical_frame")} | second(
        tf_static=make.tf(
            ("base_link", make.CAMERA, T_BODY_OPTICAL), (make.CAMERA, "depth_optical_frame", T_color_depth)
        ),
        depth=raw(depth, "16UC1" if depth.dtype == np.uint16 else "32FC1", frame="depth_optical_frame"),
    )
    np.testing.assert_allclose(Robot().observe(messages).frame.views[0].T_camera_sensor, T_color_depth, atol=1e-9)
    assert_near(pose_after(messages), true_base(2, 0))
    with pytest.raises(ValueError, match="no camera_info on depth/camera_info"):
        Robot().observe(messages | {"depth_info": None})


def test_aligned_depth_ignores_the_unaligned_cameras_calibration():
    found = Robot().observe({"depth_info": make.info(2 * K, frame="depth_optical_frame")} | second())
    np.testing.assert_allclose(found.frame.points, walks.view(2).frame().points, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        ("plumb_bob", [-0.25, 0.08, 0.002, -0.003, 0]),
        ("rational_polynomial", [0.3, 0.1, 0.002, 0.001, 0, 0.55, 0.15, 0.01]),
        ("equidistant", [0.05, -0.02, 0.01, 0]),
    ],
)
def test_distortion_is_undone(model, coefficients):
    pixels = np.mgrid[:240, :320][::-1].transpose(1, 2, 0).reshape(-1, 1, 2).astype(np.float32)
    undo = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
    sources = undo(pixels, K, np.array(coefficients, float), P=K).reshape(240, 320, 2)
    color = cv2.remap(walks.view(2).color, sources, None, cv2.INTER_LINEAR)
    depth = cv2.remap(millimetres(), sources, None, cv2.INTER_NEAREST)
    info = make.info(K, distortion_model=model, d=list(map(float, coefficients)))
    messages = second(color=raw(color, "rgb8"), depth=raw(depth, "16UC1"), color_info=info)
    restored, clean = Robot().observe(messages).frame.views[0].image, walks.view(2).color.astype(int)
    assert np.abs(restored - clean)[4:-4, 4:-4].mean() < np.abs(color - clean).mean() / 4
    assert_near(pose_after(messages), true_base(2, 0), metres=0.03, degrees=0.7)


@pytest.mark.parametrize(
    ("fields", "parameters"),
    [
        ({"k": np.zeros(9)}, {}),
        ({"k": (K * [[1.3], [1.3], [1]]).ravel(), "d": [-0.3, 0.1, 0.0, 0.0, 0.0]}, {"rectified": True}),
        ({"shape": (320, 240)}, {"rectified": True}),
    ],
    ids=["all-zero K", "rectified", "swapped size"],
)
def test_rectified_images_use_P(fields, parameters):
    view = Robot(**parameters).observe(second(color_info=make.info(K, **fields))).frame.views[0]
    np.testing.assert_allclose(view.intrinsics, K)
    np.testing.assert_array_equal(view.image, walks.view(2).color)


@pytest.mark.parametrize("aligned", [True, False], ids=["aligned", "own camera"])
@pytest.mark.parametrize(
    ("color", "depth", "parameters", "rectified"),
    [
        ("rgb/image_rect_color", "depth/image_raw", {}, "color"),
        ("rgb/image_rect_color", "depth/image_raw", {"rectified": True}, "color"),
        ("rgb/image_raw", "depth/image_rect", {}, "depth"),
        ("rgb/image_raw", "depth/image_rect_raw", {"rectified": False}, "depth"),
        ("rgb/color/rect/image", "depth/image_rect/compressedDepth", {}, "color depth"),
        ("color/image_rect_raw", "aligned_depth_to_color/image_raw", {}, ""),
        ("color/image", "depth/image", {}, ""),
        ("color/image", "depth/image", {"rectified": True}, "color depth"),
        ("color/image_raw", "depth/image_raw", {"rectified": True}, "color depth"),
        ("color/image", "depth/image", {"rectified": True, "depth_rectified": False}, "color"),
        ("color/image", "depth/image", {"depth_rectified": True}, "depth"),
    ],
)
def test_each_streams_distortion_is_undone_exactly_once(color, depth, parameters, rectified, aligned):
    D, P = [-0.25, 0.08, 0.0, 0.0, 0.0], np.hstack([K * [[0.9], [0.9], [1]], np.zeros((3, 1))])
    frame = make.CAMERA if aligned else "depth_optical_frame"
    # A slanted wall, x + z = 2, through the lens or through the rectified camera.
    pixels = np.mgrid[:240, :320][::-1].transpose(1, 2, 0).reshape(-1, 1, 2).astype(np.float32)
    rays = cv2.undistortPoints(pixels, *((P[:, :3], None) if "depth" in rectified else (K, np.array(D))))
    messages = {"depth_info": None if aligned else make.info(K, frame=frame, d=D, p=P.ravel())} | second(
        tf_static=make.tf(("base_link", make.CAMERA, T_BODY_OPTICAL), (make.CAMERA, "depth_optical_frame", np.eye(4))),
        color_info=make.info(K, d=D, p=P.ravel()),
        depth=raw(2 / (1 + rays[..., 0].reshape(240, 320)), "32FC1", frame=frame),
    )
    found = Robot(topics__color=color, topics__depth=depth, **parameters).observe(messages).frame
    assert np.abs(found.points[:, 0] + found.points[:, 2] - 2).max() < 0.02
    view, clean = found.views[0], walks.view(2).color
    assert np.array_equal(view.image, clean) == ("color" in rectified)
    np.testing.assert_allclose(view.intrinsics, P[:, :3] if "color" in rectified else K)


def test_binning_and_a_region_of_interest_are_honoured():
    full = np.array([[600.0, 0, 399.5], [0, 600, 299.5], [0, 0, 1]])
    roi = RegionOfInterest(x_offset=100, y_offset=40, width=640, height=480)
    info = make.info(full, (600, 800), binning_x=2, binning_y=2, roi=roi)
    found = Robot().observe(second(color_info=info)).frame.views[0].intrinsics
    # The first binned pixel covers the sensor's pixels 100 and 101, 40 and 41.
    ray = np.linalg.solve(full, [100.5, 40.5, 1])[None]
    np.testing.assert_allclose(project(ray, found, (240, 320))[0], [[0, 0]], atol=1e-9)
    assert found[0, 0] == 300


@pytest.mark.parametrize("stereo_offset", [False, True])
def test_a_stereo_baseline_is_applied_at_most_once(stereo_offset):
    sample = walks.scan(0)
    P = np.hstack([sample.intrinsics, [[-0.5 * sample.intrinsics[0, 0]], [0], [0]]])
    messages = make.lidar(sample) | {"color_info": make.info(sample.intrinsics, sample.color.shape, p=P.ravel())}
    found = Robot(sensor="lidar", rectified=True, stereo_offset=stereo_offset).observe(messages).frame.views[0]
    shift = (found.T_camera_sensor @ invert(sample.T_camera_sensor))[:3, 3]
    np.testing.assert_allclose(shift, [-0.5 * stereo_offset, 0, 0], atol=1e-9)
