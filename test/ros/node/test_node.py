"""The node over real DDS, in this process."""

import dataclasses
import time

import cv2
import numpy as np
import pytest
import ros_messages as make
import walks
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import OccupancyGrid, Odometry, Path
from rcl_interfaces.srv import DescribeParameters, ListParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from ros_bench import LATCHED, Robot, Spinning, wait_for
from sensor_msgs.msg import Image, Imu, PointCloud2
from sensor_msgs_py.point_cloud2 import read_points
from tf2_ros import Buffer
from visualization_msgs.msg import MarkerArray
from walks import assert_near, true_base

from v3reg_ros.geometry.se3 import motion_of, transform_points
from v3reg_ros.mapping.map_file import Snapshot, load_map
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.mapping.settings import MappingConfig
from v3reg_ros.ros.messages.conversions import matrix_of, pose_of, seconds_of
from v3reg_ros.ros.node.lifecycle import RegistrationNode


def node_for(robot, **parameters):
    values = {"device": "cpu", "diagnostics_period": 0.05, "tf_timeout": 2, **robot.frames, **parameters}
    overrides = [Parameter(name.replace("__", "."), value=value) for name, value in values.items()]
    return RegistrationNode(namespace=robot.name, parameter_overrides=overrides)


@pytest.fixture
def start(ros):
    started = []

    def start(robot=None, active=True, **parameters):
        robot = robot or Robot()
        node = node_for(robot, **parameters)
        assert not active or node.start()
        started.append((robot, Spinning(node)))
        return robot

    yield start
    for robot, spinning in started:
        spinning.stop()
        spinning.node.finish()
        spinning.node.destroy_node()
        robot.close()


def covered():
    return dataclasses.replace(walks.view(0), color=0 * walks.view(0).color, depth=0 * walks.view(0).depth)


def set_parameter(robot, name, value):
    change = Parameter(name, value=value).to_parameter_msg()
    return robot.call("set_parameters", SetParameters, parameters=[change]).results[0]


def test_it_publishes_tf_odometry_and_all_that_rviz_shows(start):
    robot = start(mapping__track=False)
    kinds = dict.fromkeys(("aligned_cloud", "keyframe_cloud", "map"), PointCloud2) | {
        "path": Path,
        "match_image": Image,
    }
    kinds |= dict.fromkeys(("correspondences", "keyframes"), MarkerArray)
    heard = {name: robot.listen(kind, f"v3reg/{name}") for name, kind in kinds.items()}
    assert_near(robot.pose(0), true_base(0), metres=0.005, degrees=1)
    robot.pose(2)
    assert_near(robot.base_in_map(), true_base(2))
    odometry = robot.heard["v3reg/odometry"][-1]
    assert (odometry.header.frame_id, odometry.child_frame_id) == (robot.odom, robot.base)
    assert odometry.header.stamp == robot.transforms(robot.base)[-1].header.stamp
    assert (np.linalg.eigvalsh(odometry.pose.covariance.reshape(6, 6)) > 0).all()
    wait_for(lambda: all(heard.values()) and heard["aligned_cloud"][-1].header.stamp == odometry.header.stamp)
    cloud, frame = read_points(heard["aligned_cloud"][-1]), walks.view(2).frame()
    expected = transform_points(true_base(2) @ T_BODY_OPTICAL, frame.points)
    np.testing.assert_allclose(np.stack([cloud[axis] for axis in "xyz"], axis=1), expected, atol=0.1)
    red = np.ascontiguousarray(cloud["rgb"]).view(np.uint32) >> 16
    assert red.mean() == pytest.approx(frame.views[0].image[..., 0].mean(), abs=6)
    assert heard["correspondences"][-1].markers[0].points and heard["match_image"][-1].width == 640
    wait_for(lambda: heard["path"][-1].header.stamp == odometry.header.stamp)
    assert_near(matrix_of(heard["path"][-1].poses[-1].pose), true_base(2))
    assert {"confidence", "overlap", "inliers", "reason", "device", "skew (s)", "dropped frames"} <= robot.status.keys()


def test_best_effort_sensors_with_a_latched_calibration_work_by_default(start):
    robot = Robot(qos_profile_sensor_data, LATCHED)
    robot.send(0)
    start(robot)
    assert_near(robot.pose(0, change=lambda messages: messages | {"color_info": None}), true_base(0))


def test_an_incompatible_qos_is_reported_with_its_topic(start):
    robot = start(Robot(qos_profile_sensor_data), qos="reliable")
    robot.send(0)
    robot.until(f"/{robot.name}/depth/image has an incompatible QoS")
    assert robot.level == DiagnosticStatus.ERROR


def test_a_compressed_topic_serves_where_there_is_no_raw_one(start):
    robot = start()
    robot.topics["color"] += "/compressed"

    def compress(messages):
        jpeg = make.compressed(cv2.imencode(".jpg", walks.view(0).color[..., ::-1])[1], "jpeg")
        jpeg.header = messages["color"].header
        return messages | {"color": jpeg}

    assert_near(robot.pose(0, change=compress), true_base(0))


def test_a_silent_topic_and_a_missing_transform_are_named_and_nothing_is_published(start):
    robot = start(tf_timeout=0.1)
    without = {"tf_static": None, "depth": None}
    robot.until(f"no message on /{robot.name}/depth/image", lambda: robot.send(0, change=lambda all_: all_ | without))
    del without["depth"]
    robot.until(f"'{robot.camera}' to '{robot.base}'", lambda: robot.send(0, change=lambda all_: all_ | without))
    assert not robot.heard["v3reg/odometry"] and not robot.transforms(robot.odom)


def test_a_second_parent_of_the_base_stops_our_transforms(start):
    robot = start()
    robot.pose(0)
    wheels = make.tf(("wheels", robot.base, np.eye(4)), seconds=time.time())
    robot.until("set tf_mode to map_to_odom", lambda: robot.publish({"tf": wheels}))
    assert robot.level == DiagnosticStatus.ERROR
    robot.pose(1)
    stamp = robot.heard["v3reg/odometry"][-1].header.stamp
    assert all(each.header.stamp != stamp for each in robot.transforms(robot.base))


def test_map_to_odom_is_post_dated_and_held_only_for_a_while_when_lost(start):
    robot, drift = start(tf_mode="map_to_odom", hold_time=1.5, transform_tolerance=5), motion_of(np.full(6, 0.03))
    robot.pose(0, odometry=np.eye(4))
    assert_near(robot.pose(2, odometry=true_base(2, 0) @ drift), true_base(2, 0))
    assert robot.heard["v3reg/odometry"][-1].header.frame_id == robot.map
    assert_near(robot.base_in_map(), true_base(2, 0))
    wait_for(lambda: len(robot.transforms(robot.odom)) > 2 * len(robot.heard["v3reg/odometry"]) + 2)
    # The last of each message is the post-dated one.
    sent = [message.transforms[-1] for message in list(robot.heard["/tf"])]
    stamps, buffer = [seconds_of(each.header.stamp) for each in sent if each.child_frame_id == robot.odom], Buffer()
    for transform in robot.transforms(robot.odom):
        buffer.set_transform(transform, "test")
    assert (np.diff(stamps) > 0).all() and stamps[-1] > seconds_of(robot.heard["v3reg/odometry"][-1].header.stamp) + 5
    assert buffer.can_transform(robot.map, robot.odom, Time(seconds=stamps[-1] - 0.01))
    poses = len(robot.heard["v3reg/odometry"])

    def has_stopped():
        return seconds_of(robot.transforms(robot.odom)[-1].header.stamp) - 5 < time.time() - 1

    wait_for(lambda: robot.status["state"] == "lost" and has_stopped(), meanwhile=lambda: robot.send(covered(), drift))
    assert len(robot.heard["v3reg/odometry"]) == poses


@pytest.mark.parametrize("tf_mode", ["full", "map_to_odom"])
def test_a_look_up_at_each_frames_stamp_gives_that_frames_pose(start, tmp_path, tf_mode):
    Snapshot.of(walks.mapped()).write(path := tmp_path / "room.v3map")
    robot = start(map_path=str(path), mapping__localize_only=True, tf_mode=tf_mode, transform_tolerance=10)
    poses = robot.listen(PoseWithCovarianceStamped, "v3reg/pose")
    # The robot is carried, so its wheels see no motion, and all of it goes to map -> odom.
    wheels = {"odometry": np.eye(4)} if tf_mode == "map_to_odom" else {}
    for step in (1, 16, 2):
        assert robot.call("relocalize").success
        robot.pose(step, **wheels)
        assert_near(robot.base_in_map(), true_base(step))
    wait_for(lambda: poses and poses[-1].header.stamp == robot.heard["v3reg/odometry"][-1].header.stamp)
    for pose in poses:
        assert pose.header.frame_id == robot.map and (np.linalg.eigvalsh(pose.pose.covariance.reshape(6, 6)) > 0).all()
        np.testing.assert_allclose(robot.look_up(pose.header.stamp), matrix_of(pose.pose.pose), atol=1e-6)


def test_the_optional_inputs_are_subscribed_and_a_hints_fate_is_logged(start, capfd):
    robot = start(topics__imu="imu", topics__odometry="wheels")
    robot.pose(0)
    robot.until("imu is not used: it has sent no message")
    imu = robot.node.create_publisher(Imu, "imu", qos_profile_sensor_data)
    wheels = robot.node.create_publisher(Odometry, "wheels", 10)
    hints = robot.node.create_publisher(PoseWithCovarianceStamped, "initialpose", 1)
    wait_for(hints.get_subscription_count)

    def send():
        header = make.header(robot.send(0), robot.base)
        imu.publish(Imu(header=header))
        wheels.publish(Odometry(header=header, child_frame_id=robot.base))

    wait_for(lambda: "is not used" not in robot.message, meanwhile=send)

    def hint():
        hints.publish(PoseWithCovarianceStamped(header=make.header(frame=robot.map)))
        send()

    # Reading the captured output loses what another thread writes at that moment, so one hint is not enough.
    wait_for(lambda: "initialpose: a frame confirms it" in capfd.readouterr().err, meanwhile=hint)


def test_in_a_flood_the_newest_frame_wins_and_services_answer(start):
    robot = start(mapping__track=False)
    robot.pose(0)
    wait_for(lambda: int(robot.status["dropped frames"]) > 5, meanwhile=lambda: robot.send(1))
    assert robot.call("add_keyframe").success
    last = robot.send(2)
    wait_for(lambda: seconds_of(robot.heard["v3reg/odometry"][-1].header.stamp) == pytest.approx(last, abs=1e-4))
    assert_near(robot.base_in_map(), true_base(2))


def test_maps_are_saved_loaded_and_reset_by_service(start, tmp_path):
    robot = start()
    assert "map_path is empty" in robot.call("save_map").message
    assert set_parameter(robot, "map_path", str(tmp_path / "room.v3map")).successful
    assert "empty" in robot.call("save_map").message and not robot.call("load_map").success
    robot.pose(0)
    assert robot.call("save_map").success and robot.call("reset").success
    robot.pose(3)
    assert np.linalg.norm(robot.base_in_map()[:3, 3]) < 0.05
    assert "is not this map" in robot.call("save_map").message
    assert robot.call("load_map").success
    robot.pose(3)
    assert_near(robot.base_in_map(), true_base(3))

    other = start(map_path=str(tmp_path / "room.v3map"), mapping__localize_only=True)
    hint = PoseWithCovarianceStamped(header=make.header(frame=other.map))
    hint.pose.pose = pose_of(true_base(1))
    other.node.create_publisher(PoseWithCovarianceStamped, "initialpose", 1).publish(hint)
    other.pose(2)
    assert other.call("relocalize").success and not other.call("add_keyframe").success
    other.pose(1)
    assert_near(other.base_in_map(), true_base(1))
    assert other.status["recoveries"] == "1"
    # The first node, in its own namespace, has heard none of that.
    assert_near(robot.base_in_map(), true_base(3))
    assert "another node" not in robot.message + other.message


def test_the_map_is_saved_unasked_and_goes_to_map_path_once_that_is_set(start, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    robot = start(mapping__save_period=0.1)
    robot.pose(0)
    (recovery,) = wait_for(lambda: list(tmp_path.glob("v3reg/recovery-*.v3map")))
    assert len(load_map(recovery, MappingConfig())) == 1
    wait_for(lambda: str(recovery) in capfd.readouterr().err)
    assert set_parameter(robot, "map_path", str(path := tmp_path / "room.v3map")).successful
    wait_for(lambda: path.exists() and not recovery.exists())
    robot.pose(2)
    wait_for(lambda: np.abs(load_map(path, MappingConfig()).trajectory()[1][-1] - true_base(2)).max() < 0.05)


def test_a_lifecycle_manager_can_drive_it(start):
    robot = start(active=False, autostart=False, mapping__localize_only=True)

    def change(name):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        return robot.call("change_state", ChangeState, transition=transition).success

    assert not change("CONFIGURE") and not robot.call("reset").success
    robot.until("mapping.localize_only needs a map")
    assert set_parameter(robot, "mapping.localize_only", False).successful
    assert change("CONFIGURE") and change("ACTIVATE")
    robot.pose(0)
    assert "configured" in set_parameter(robot, "min_range", 1).reason
    assert change("DEACTIVATE")
    robot.until("inactive")
    assert change("ACTIVATE")
    robot.pose(2)
    assert_near(robot.base_in_map(), true_base(2))
    assert change("DEACTIVATE") and change("CLEANUP") and set_parameter(robot, "min_range", 1).successful


def test_every_parameter_is_described_and_every_number_has_a_range(start):
    robot = start(active=False, registrar__pose__min_confidence=0.97)
    names = robot.call("list_parameters", ListParameters).result.names
    names = [name for name in names if name not in ("use_sim_time", "start_type_description_service")]
    assert {"topics.color", "mapping.memory", "registrar.pose.min_confidence"} <= set(names)
    for each in robot.call("describe_parameters", DescribeParameters, names=names).descriptors:
        is_number = each.type in (Parameter.Type.INTEGER.value, Parameter.Type.DOUBLE.value)
        assert each.description and (not is_number or each.integer_range or each.floating_point_range), each.name
    assert "tf_mode" in set_parameter(robot, "tf_mode", "both").reason


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"max_skew": -1.0}, "parameter max_skew"),
        ({"mapping__candidates": "many"}, "parameter mapping.candidates"),
        ({"mapping__localise_only": True}, "parameter mapping.localise_only"),
        ({"localize_only": True}, "did you mean mapping.localize_only"),
        ({"registrar__pose__min_confidence": 2.0}, "pose.min_confidence"),
        ({"preset": "underwater"}, "underwater"),
    ],
)
def test_a_bad_parameter_fails_with_its_name(ros, parameters, named):
    robot = Robot()
    with pytest.raises(ValueError, match=named):
        node_for(robot, **parameters)
    robot.close()


def test_the_grid_is_latched_grows_with_the_map_and_gives_way_to_a_map_server(start):
    robot, first, late = start(grid__period=0.1), [], []
    robot.pose(0)
    robot.node.create_subscription(OccupancyGrid, "map", first.append, LATCHED)
    wait_for(lambda: first)
    robot.node.create_subscription(OccupancyGrid, "map", late.append, LATCHED)
    assert set(wait_for(lambda: late)[0].data) == {-1, 0, 100} and late[0].header.frame_id == robot.map
    assert (
        len(late[0].data) == late[0].info.width * late[0].info.height
        and abs(late[0].info.origin.position.z + 1.45) < 0.1
    )
    robot.pose(3), robot.pose(6)
    wait_for(lambda: late[-1].data.count(0) > 1.2 * late[0].data.count(0))

    other = Robot()
    other.node.create_publisher(OccupancyGrid, "map", LATCHED)
    heard = other.listen(OccupancyGrid, "map")
    start(other, grid__period=0.1).pose(0)
    other.until("another node publishes")
    assert not heard
