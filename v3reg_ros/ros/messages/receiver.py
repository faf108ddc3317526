"""Where each incoming message goes."""

from collections.abc import Callable
from typing import Any

from v3reg_ros.ros.messages.assembly import Assembler
from v3reg_ros.ros.messages.intake import Bundle, Intake
from v3reg_ros.ros.messages.transforms import Transforms
from v3reg_ros.ros.settings import NodeConfig


class Receiver:
    """`hear` takes messages and calls `emit` with bundles, which the `assembler` turns into observations."""

    def __init__(self, config: NodeConfig, emit: Callable[[Bundle], None]) -> None:
        self.config, self.transforms = config, Transforms()
        self.intake = Intake(config, emit, self.transforms.clear)
        self.assembler = Assembler(config, self.transforms, self.intake.streams)

    def hear(self, role: str, message: Any) -> None:
        """role: one of the configuration's subscriptions, `tf` or `tf_static`."""
        if role in ("tf", "tf_static"):
            self.transforms.hear(message, static=role == "tf_static")
        elif role.endswith("_info"):
            self.assembler.hear(role, message)
        elif role in self.intake.streams:
            self.intake.add(role, message)
        elif role in ("odometry", "imu"):
            self.assembler.aids.hear(role, message)
        else:
            self.assembler.more_cameras.hear(role, message)
