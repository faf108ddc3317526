"""Each rig, against the topics and frames that its driver publishes."""

from contextlib import closing

import numpy as np
import pytest
import ros_messages as make
import walks
from ros_bags import record, write

from v3reg_ros.geometry.se3 import motion_of
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.ros.bags.bundles import BagBundles
from v3reg_ros.ros.bags.reader import Bag
from v3reg_ros.ros.bags.survey import survey
from v3reg_ros.ros.messages.receiver import Receiver
from v3reg_ros.ros.rigs import rig_parameters
from v3reg_ros.ros.settings import node_config

SAME, XYZ = np.eye(4), [(axis, "f4") for axis in "xyz"]
TILTED = T_BODY_OPTICAL @ motion_of(np.array([0, 0, 0, np.radians(-6), 0, 0]))
TURNED = motion_of(np.array([0, 0, 0, 0, 0, 3.14]))
POINTS = np.random.default_rng(0).uniform(2, 9, (500, 3))
DEPTH = np.full((240, 320), 1500, np.uint16)


def camera(topic, frame, pixels=None, encoding="rgb8"):
    image = make.image(walks.view(0).color if pixels is None else pixels, encoding, frame=frame)
    return {f"{topic.rpartition('/')[0]}/camera_info": make.info(walks.CAMERA.intrinsics, frame=frame), topic: image}


def cloud(frame, *fields):
    return make.cloud(make.records(POINTS, [*XYZ, *fields]), frame=frame)


def two_cameras(color, depth):
    frames = "camera_color_optical_frame", "camera_depth_optical_frame"
    return {
        "/tf_static": make.tf(*(("camera_link", frame, T_BODY_OPTICAL) for frame in frames)),
        **camera(color, frames[0]),
        **camera(depth, frames[1], DEPTH, "16UC1"),
        **camera("/camera/left_ir/image_raw", frames[1], DEPTH, "16UC1"),
        "/camera/depth/points": cloud(frames[1]),
    }


def zed(color="rgb/color/rect/image", optical="zed_left_camera_frame_optical"):
    body, metres = "zed_left_camera_frame", DEPTH / np.float32(1000)
    return {
        "/tf_static": make.tf(("zed_camera_link", body, SAME), (body, optical, T_BODY_OPTICAL)),
        **camera(f"/zed/zed_node/{color}", optical),
        **camera("/zed/zed_node/depth/depth_registered", optical, metres, "32FC1"),
        "/zed/zed_node/confidence/confidence_map": make.image(metres, "32FC1", frame=optical),
        "/zed/zed_node/point_cloud/cloud_registered": cloud(body, ("rgb", "f4")),
        "/zed/zed_node/mapping/fused_cloud": cloud("map"),
    }


def azure_kinect():
    links = ("camera_base", "depth_camera_link", TILTED), ("depth_camera_link", "rgb_camera_link", SAME)
    return {
        "/tf_static": make.tf(*links),
        **camera("/rgb/image_raw", "rgb_camera_link"),
        **camera("/depth/image_raw", "depth_camera_link", DEPTH, "16UC1"),
        **camera("/ir/image_raw", "depth_camera_link", DEPTH, "mono16"),
        "/points2": cloud("rgb_camera_link", ("rgb", "f4")),
    }


def ouster():
    return {
        "/tf_static": make.tf(("os_sensor", "os_lidar", TURNED)),
        **{f"/ouster/{name}_image": make.image(DEPTH, "mono16", frame="os_lidar") for name in ("range", "nearir")},
        "/ouster/points": cloud("os_lidar", ("t", "u4"), ("ring", "u2")),
    }


DRIVERS = {
    "realsense": (
        lambda: two_cameras("/camera/camera/color/image_rect_raw", "/camera/camera/depth/image_rect_raw"),
        T_BODY_OPTICAL,
    ),
    "orbbec": (lambda: two_cameras("/camera/color/image_raw", "/camera/depth/image_raw"), T_BODY_OPTICAL),
    "zed": (zed, T_BODY_OPTICAL),
    "azure_kinect": (azure_kinect, TILTED),
    "ouster": (ouster, TURNED),
    "livox": (lambda: {"/livox/lidar": cloud("livox_frame", ("timestamp", "f8"))}, SAME),
}


def recorded(path, messages):
    return closing(Bag(write(path / "bag", [record(topic, message) for topic, message in messages.items()])))


@pytest.mark.parametrize("named", [True, False], ids=["by its rig", "found"])
@pytest.mark.parametrize("rig", DRIVERS)
def test_a_drivers_output_gives_a_frame_and_no_warning(tmp_path, rig, named):
    messages, T_base_sensor = DRIVERS[rig]
    with recorded(tmp_path, messages()) as bag:
        config, usual = node_config(survey(bag, rig_parameters(rig) if named else {})), node_config(rig_parameters(rig))
        bundles = BagBundles(bag)
        receiver = Receiver(config, bundles.emit)
        (found,) = map(receiver.assembler.assemble, bundles.through(receiver))
    assert (config.sensor, config.preset, config.base_frame) == (usual.sensor, usual.preset, usual.base_frame)
    assert not receiver.assembler.warnings
    np.testing.assert_allclose(found.T_base_sensor, T_base_sensor, atol=1e-9)
    if config.sensor == "lidar":
        np.testing.assert_allclose(found.frame.points, POINTS, rtol=1e-6)
    else:
        np.testing.assert_allclose(found.frame.points[:, 2], 1.5, rtol=1e-6)
        np.testing.assert_array_equal(found.frame.views[0].image, walks.view(0).color)


def test_a_zeds_cloud_is_no_lidar_beside_one_or_alone(tmp_path):
    messages = zed("rgb/image_rect_color", "zed_left_camera_optical_frame")
    with recorded(tmp_path / "all", messages) as bag:
        assert survey(bag, {})["sensor"] == "rgbd"
    del messages["/zed/zed_node/depth/depth_registered"]
    with recorded(tmp_path / "alone", messages) as bag:
        found = survey(bag, {})
    assert (found["topics.points"], found["preset"]) == ("zed/zed_node/point_cloud/cloud_registered", "indoor")
    with recorded(tmp_path / "beside", messages | {"/velodyne_points": cloud("velodyne")}) as bag:
        found = survey(bag, {})
    assert (found["topics.points"], found["preset"]) == ("velodyne_points", "outdoor")


def test_a_link_whose_z_points_up_is_still_no_optical_frame():
    bundles = []
    receiver = Receiver(node_config({}), bundles.append)
    messages = make.rgbd(walks.view(0), frame="rgb_camera_link")
    for role, message in (messages | {"tf_static": make.tf(("base_link", "rgb_camera_link", SAME))}).items():
        receiver.hear(role, message)
    receiver.assembler.assemble(bundles[0])
    assert "not an optical frame" in receiver.assembler.warnings["color"]
