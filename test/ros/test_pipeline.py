"""Frames, clocks and memory."""

import numpy as np
import ros_messages as make
import torch
import walks
from ros_robot import Robot, second
from walks import assert_near, true_base

from v3reg_ros import Registrar
from v3reg_ros.mapping.motion import T_BODY_OPTICAL


def test_a_body_frame_where_an_optical_one_belongs_is_named_and_mended():
    robot, messages = Robot(), make.rgbd(walks.view(0), frame="/camera_link")
    links = ("base_link", "camera_link", np.eye(4)), ("camera_link", "camera_color_optical_frame", T_BODY_OPTICAL)
    found = robot.observe(messages | {"tf_static": make.tf(*links)})
    np.testing.assert_allclose(found.T_base_sensor, T_BODY_OPTICAL, atol=1e-9)
    assert "'camera_color_optical_frame'" in robot.pipeline.receiver.assembler.warnings["color"]
    unknown = Robot()
    unknown.observe(make.rgbd(walks.view(0), frame="camera_link"))
    assert "likely to 'camera_optical_frame'" in unknown.pipeline.receiver.assembler.warnings["color"]


def test_leading_slashes_are_stripped():
    found = Robot(base_frame="/base_link").observe(make.rgbd(walks.view(0), base="/base_link", frame="/rgb_optical"))
    np.testing.assert_allclose(found.T_base_sensor, T_BODY_OPTICAL, atol=1e-9)


def test_after_a_clock_jump_old_odometry_is_forgotten_and_tracking_goes_on():
    robot = Robot(tf_mode="map_to_odom")

    def send(step, seconds, static):
        odometry = {"tf": make.tf(("odom", "base_link", true_base(step)), seconds=seconds)}
        return robot.send(make.rgbd(walks.view(step), seconds) | ({} if static else {"tf_static": None}) | odometry)

    send(0, 500.0, static=True), send(2, 500.2, static=False)
    assert_near(send(0, 100.0, static=False).estimate.T_map_base, true_base(0))
    assert robot.pipeline.receiver.intake.jumps == 1


def test_running_out_of_gpu_memory_costs_one_frame():
    class Exhaustible(Registrar):
        exhausted = False

        def encode(self, frame):
            if self.exhausted:
                self.exhausted = False
                raise torch.cuda.OutOfMemoryError
            return super().encode(frame)

    robot = Robot(Exhaustible.from_preset("indoor", device="cpu"), mapping__track=False)
    robot.send(make.rgbd(walks.view(0)))
    robot.pipeline.registrar.exhausted = True
    assert robot.send(second()) is None
    assert "out of memory" in robot.pipeline.fault and not robot.pipeline.tracker.mapper.cache.nbytes
    assert_near(robot.send(make.rgbd(walks.view(2), 100.4)).estimate.T_map_base, true_base(2))
