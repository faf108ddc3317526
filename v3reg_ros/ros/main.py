"""The node's process. Ctrl-C ends it with code 0 at any moment, also while PyTorch is still loading."""

import os
import signal
import sys
import threading
from types import FrameType

# Seconds for a save or a registration in progress. Neither leaves anything broken when it is cut off.
_GRACE = 3.0


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from v3reg_ros.ros.node import RegistrationNode

    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = RegistrationNode()
    except ValueError as error:
        sys.exit(f"v3reg: {error}")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    if node.settings.read().autostart and not node.start():
        sys.exit(1)
    stopping = threading.Event()

    def stop(number: int, frame: FrameType | None) -> None:
        if not stopping.is_set():
            stopping.set()
            deadline = threading.Timer(_GRACE, os._exit, [0])
            deadline.daemon = True
            deadline.start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    while not stopping.is_set():
        executor.spin_once(timeout_sec=0.1)
    node.finish()
    executor.shutdown()
    node.destroy_node()
    rclpy.shutdown()
    # Unloading PyTorch can take longer than launch waits before it kills a process.
    os._exit(0)
