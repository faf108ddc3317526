"""Odometry, an IMU and further cameras, as they reach an observation."""

from pathlib import Path

import numpy as np
import pytest
import ros_messages as make
import walks
import yaml
from nav_msgs.msg import Odometry
from ros_robot import Robot
from sensor_msgs.msg import Imu

from v3reg_ros.geometry.se3 import invert, motion_of
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.ros.messages.conversions import pose_of, vector_of
from v3reg_ros.ros.settings import node_config, read_parameters

TWIST = np.array([1.0, 0, 0, 0, 0, 0.5])
# Mounted upside down and turned.
T_BASE_IMU = motion_of(np.array([0, 0, 0, np.pi, 0, 0])) @ motion_of(np.array([0, 0, 0, 0, 0, 1.0]))
T_WORLD_BASE = motion_of(np.array([0, 0, 0, 0.2, -0.1, 0]))


def base_at(seconds):
    return T_WORLD_BASE @ motion_of(TWIST * (seconds - 100))


def odometry(seconds):
    message = Odometry(header=make.header(seconds, "odom"), child_frame_id="base_link")
    message.pose.pose = pose_of(base_at(seconds))
    return message


def imu(seconds, oriented=False, gravity=9.81):
    T, message = base_at(seconds) @ T_BASE_IMU, Imu(header=make.header(seconds, "imu"))
    message.angular_velocity = vector_of(T_BASE_IMU[:3, :3].T @ TWIST[3:])
    message.linear_acceleration = vector_of(gravity * T[2, :3])
    if oriented:
        message.orientation = pose_of(T).orientation
    return message


def aided(role, message_at, until=100.5, **parameters):
    robot = Robot(**{f"topics__{role}": role}, **parameters)
    robot.pipeline.receiver.hear("tf_static", make.tf(("base_link", "imu", T_BASE_IMU)))
    for seconds in np.arange(99.803, until, 0.01):
        robot.pipeline.receiver.hear(role, message_at(seconds))
    return robot


def two_frames(robot):
    return [robot.observe(make.rgbd(walks.view(0), seconds)) for seconds in (100.0, 100.4)]


TRUE_MOTION = invert(T_BODY_OPTICAL) @ motion_of(0.4 * TWIST) @ T_BODY_OPTICAL


@pytest.mark.parametrize("until", [100.5, 100.35], ids=["ahead of the frame", "behind it"])
def test_odometry_gives_the_motion_between_the_frames_stamps(until):
    first, second = two_frames(aided("odometry", odometry, until))
    motion, counted = second.motion_since(first)
    np.testing.assert_allclose(motion, TRUE_MOTION, atol=1e-4)
    assert counted and second.T_odom_base is None


@pytest.mark.parametrize("options", [{}, {"oriented": True}, {"gravity": 1.0}], ids=["raw", "oriented", "in g"])
def test_an_imu_gives_the_turn_and_which_way_is_up(options):
    first, second = two_frames(aided("imu", lambda seconds: imu(seconds, **options)))
    motion, counted = second.motion_since(first)
    np.testing.assert_allclose(motion[:3, :3], TRUE_MOTION[:3, :3], atol=1e-4)
    np.testing.assert_allclose(second.level.up, (base_at(100.4) @ T_BODY_OPTICAL)[2, :3], atol=0.01)
    assert not counted


@pytest.mark.parametrize(
    ("role", "message_at", "cause"),
    [
        ("odometry", lambda seconds: odometry(seconds - 50), "from the frame's"),
        ("imu", lambda seconds: imu(seconds, gravity=np.nan), "NaN"),
        ("imu", lambda seconds: imu(seconds, oriented=True, gravity=-9.81), "which way is up"),
        ("imu", lambda seconds: Imu(header=make.header(seconds, "loose")), "no transform"),
    ],
)
def test_an_aid_that_fails_is_named_and_the_frame_goes_on_without_it(role, message_at, cause):
    robot = aided(role, message_at)
    first, second = two_frames(robot)
    assert second.motion_since(first) == (None, False) and second.level is None
    assert cause in robot.pipeline.receiver.assembler.warnings[role]


def test_odometry_deskews_the_very_first_scan():
    robot = aided("odometry", odometry, sensor="lidar", topics__color="")
    table = make.records(np.tile([10.0, 0, 1], (50, 1)), [(name, "f4") for name in ("x", "y", "z", "time")], time=-0.1)
    seen = robot.observe({"tf_static": make.tf(("base_link", make.LIDAR, np.eye(4))), "points": make.cloud(table)})
    np.testing.assert_allclose(seen.frame.points[0], (motion_of(-0.1 * TWIST) @ [10, 0, 1, 1])[:3], atol=2e-3)


def test_a_scan_takes_the_cameras_that_are_there_each_at_its_own_stamp():
    robot, scan = Robot(sensor="lidar", topics__more_colors=["rear/image", "left/image"]), walks.scan(0)
    assert robot.pipeline.config.subscriptions["color3_info"] == "left/camera_info"
    T_lidar_rear = motion_of(np.array([0, 0, 0, 0, 0, np.pi])) @ T_BODY_OPTICAL
    hear = robot.pipeline.receiver.hear
    hear("tf_static", make.tf((make.LIDAR, "rear_optical", T_lidar_rear)))
    hear("color2_info", make.info(scan.intrinsics, scan.color.shape, "rear_optical"))
    for seconds, image in ((99.92, scan.color), (100.02, 255 - scan.color), (100.12, scan.color)):
        hear("color2", make.image(image, "rgb8", seconds, "rear_optical"))
    _, rear = robot.observe(make.lidar(scan), TWIST).frame.views
    np.testing.assert_array_equal(rear.image, 255 - scan.color)
    np.testing.assert_allclose(invert(rear.T_camera_sensor), motion_of(0.02 * TWIST) @ T_lidar_rear, atol=1e-6)
    assert robot.pipeline.receiver.assembler.warnings == {"color3": "left/image is not used: it has sent no message"}


def test_further_cameras_need_a_lidar():
    with pytest.raises(ValueError, match="more_colors needs sensor 'lidar'"):
        node_config({"topics.more_colors": ["rear/image"]})


def test_in_the_robot_localization_example_each_transform_has_one_source():
    path = Path(__file__).parents[3] / "config" / "examples" / "robot_localization.yaml"
    config, nodes = node_config(read_parameters(path)), yaml.safe_load(path.read_text())
    local, whole = (nodes[name]["ros__parameters"] for name in ("ekf_odom", "ekf_map"))
    assert not config.published_frames and (local["world_frame"], whole["world_frame"]) == ("odom", "map")
    assert whole["pose0"] == "v3reg/pose" and "pose0" not in local
    assert {len(value) for each in (local, whole) for name, value in each.items() if name.endswith("_config")} == {15}


def test_a_new_map_waits_a_moment_for_gravity_and_then_starts_level():
    robot = Robot(topics__imu="imu")
    assert robot.send(make.rgbd(walks.view(0), 99.9)) is None and "waits for gravity" in robot.pipeline.fault
    robot.pipeline.receiver.hear("tf_static", make.tf(("base_link", "imu", T_BASE_IMU)))
    robot.pipeline.receiver.hear("imu", imu(100.0, oriented=True))
    estimate = robot.send(make.rgbd(walks.view(0), 100.0)).estimate
    np.testing.assert_allclose(estimate.T_map_base[2], T_WORLD_BASE[2], atol=1e-6)
