"""The node's process. Ctrl-C ends it with code 0 at any moment, also while PyTorch is still loading.

Only saving the map may delay that.
"""

import gc
import os
import signal
import sys
import threading
import traceback
from types import FrameType

from v3reg_ros.runtime.errors import one_line

# Seconds for a registration or a load in progress. Neither leaves anything broken when it is cut off.
_GRACE = 3.0


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    # By default an idle OpenMP worker spins for up to 0.2 s, so any small product keeps a core busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Going through all that the imports make takes the collector 0.2 s, at start-up and now and then between poses.
    gc.disable()
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from v3reg_ros.ros.node.lifecycle import RegistrationNode

    gc.freeze()
    gc.enable()
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        node = RegistrationNode()
    # ROS raises a RuntimeError for a parameter file that it cannot parse.
    except (RuntimeError, ValueError) as error:
        sys.exit(f"v3reg: {one_line(error)}")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    if node.settings.read().autostart and not node.start():
        sys.exit(1)
    stopping = threading.Event()

    def give_up() -> None:
        try:
            node.keep_map(last=True)
        finally:
            os._exit(0)

    def stop(number: int, frame: FrameType | None) -> None:
        if not stopping.is_set():
            stopping.set()
            deadline = threading.Timer(_GRACE, give_up)
            deadline.daemon = True
            deadline.start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    while not stopping.is_set():
        try:
            executor.spin_once(timeout_sec=0.1)
        # Such as an answer to a client that has gone, which must not end the node.
        except Exception:
            node.get_logger().error(traceback.format_exc(), throttle_duration_sec=5.0)
    node.finish()
    executor.shutdown()
    node.destroy_node()
    rclpy.shutdown()
    # Unloading PyTorch can take longer than launch waits before it kills a process.
    os._exit(0)
