"""What the node makes of a driver's topics, and of their silence."""

import time

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.parameter import Parameter
from ros_bench import Robot, Spinning, wait_for
from rosgraph_msgs.msg import Clock

from v3reg_ros.ros.messages.conversions import stamp_of
from v3reg_ros.ros.node.lifecycle import RegistrationNode


@pytest.fixture
def robot(ros):
    """A D405 in a replay, and a node that was told the colour topic of the other RealSenses."""
    robot = Robot()
    robot.topics["color"] = "color/image_rect_raw"
    values = {"device": "cpu", "diagnostics_period": 0.05, "use_sim_time": True, "topics.color": "color/image_raw"}
    overrides = [Parameter(name, value=value) for name, value in (values | robot.frames).items()]
    node = RegistrationNode(namespace=robot.name, parameter_overrides=overrides)
    assert node.start()
    spinning = Spinning(node)
    yield robot
    spinning.stop()
    node.finish()
    node.destroy_node()
    robot.close()


def test_a_d405_is_heard_and_its_silence_is_an_error_only_while_the_clock_runs(robot):
    clock = robot.node.create_publisher(Clock, "/clock", 1)

    def tick():
        clock.publish(Clock(clock=stamp_of(time.time_ns())))

    robot.pose(0)
    assert robot.status["color topic"] == f"/{robot.name}/color/image_rect_raw"
    robot.until("any more", tick)
    assert robot.level == DiagnosticStatus.ERROR
    wait_for(lambda: robot.level != DiagnosticStatus.ERROR)
    assert "no message" not in robot.message
