"""Declaring the settings as ROS parameters, and reading them back."""

from __future__ import annotations

import array
import difflib
from typing import Any

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from v3reg_ros.config import load_config
from v3reg_ros.ros.settings import REGISTRAR, NodeConfig, bounds, choices, leaves, node_config

# Read each time that it is used. All others are read when the node is configured.
_LIVE = {"map_path"}
_UNBOUNDED = 2**31 - 1


class Parameters:
    """The node must have declared its overrides automatically, which is how a misspelt one is noticed.

    frozen: whether to refuse changes that would have no effect.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self.frozen = False
        given = {name: _plain(parameter.value) for name, parameter in node.get_parameters_by_prefix("").items()}
        known = {name for name, _, _ in leaves(NodeConfig())}
        for name in list(given):
            groups = (REGISTRAR, "mapping.", "topics.")
            if name in known or name.startswith(groups):
                node.undeclare_parameter(name)
                continue
            # A parameter file for `/**` may hold other nodes' parameters too.
            del given[name]
            if meant := difflib.get_close_matches(name, known, 1, 0.85) or [k for k in known if k.endswith(f".{name}")]:
                raise ValueError(f"there is no parameter {name}: did you mean {meant[0]}?")
            if name not in ("use_sim_time", "start_type_description_service") and not name.startswith("qos_overrides"):
                node.get_logger().warning(f"there is no parameter {name}, so it is ignored")
        config = node_config(given)
        for name, value, field in (*leaves(config), *leaves(load_config(config.preset, config.registrar), REGISTRAR)):
            node.declare_parameter(name, _plain(value), _describe(value, field), ignore_override=True)
        self._names = known
        self._preset = {name: _plain(value) for name, value, _ in leaves(load_config(config.preset), REGISTRAR)}
        node.add_on_set_parameters_callback(self._check)

    def read(self, **changes: Any) -> NodeConfig:
        values = {
            name: _plain(self._node.get_parameter(name).value) for name in (*self._names, *self._preset)
        } | changes
        # What still has the first preset's value must not override a preset that is chosen later.
        return node_config({name: value for name, value in values.items() if self._preset.get(name, ...) != value})

    def _check(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {p.name: _plain(p.value) for p in parameters if p.name in self._names or p.name in self._preset}
        try:
            self.read(**changes)
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        if self.frozen and (fixed := sorted(changes.keys() - _LIVE)):
            reason = f"{fixed[0]} is read when the node is configured: restart it, or deactivate and clean it up first"
            return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple | array.array) else value


def _describe(value: Any, field: FieldInfo) -> ParameterDescriptor:
    # Dynamic typing lets `1` stand for `1.0`. The settings check the type themselves.
    descriptor = ParameterDescriptor(description=field.description or "", dynamic_typing=True)
    low, high = bounds(field)
    low, high = -_UNBOUNDED if low is None else low, _UNBOUNDED if high is None else high
    if type(value) is int:
        descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    elif type(value) is float:
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    descriptor.additional_constraints = " or ".join(choices(field))
    return descriptor
