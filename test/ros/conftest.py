import pytest
import rclpy
import walks
from rclpy.signals import SignalHandlerOptions

from v3reg_ros.ros.bags.writer import write_bag
from v3reg_ros.ros.loopback import stay_on_loopback


@pytest.fixture(scope="session", autouse=True)
def ros_home(tmp_path_factory):
    """Nodes leave logs and recovery files there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_HOME", str(tmp_path_factory.mktemp("ros_home")))
        yield


@pytest.fixture(scope="session")
def ros():
    stay_on_loopback()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.fixture(scope="session")
def room_bag(tmp_path_factory):
    path = tmp_path_factory.mktemp("bags") / "room"
    write_bag(walks.recording(range(0, 12, 2)), path, "3dmatch")
    return path
