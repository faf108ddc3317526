"""Start the node, and with it a bag and RViz if asked.

`ros2 launch` runs on ROS's own Python, outside the package's environment, so this imports nothing of the package.
"""

import filecmp
import os
import subprocess
import tempfile
from pathlib import Path

from ament_index_python import get_package_prefix, get_package_share_directory
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, RegisterEventHandler, Shutdown
from launch.event_handlers import OnShutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

CONFIG = Path(get_package_share_directory("v3reg_ros"), "config")
COMMAND = str(Path(get_package_prefix("v3reg_ros"), "lib", "v3reg_ros", "v3reg"))
RIGS = {path.stem: path for path in sorted(CONFIG.glob("*.yaml")) if "ros__parameters" in path.read_text()}
ARGUMENTS = {
    "rig": f"{', '.join(RIGS)}, or a rig's file. With a bag and no rig, the topics are looked for.",
    "params_file": "Parameters that override the rig's.",
    "namespace": "For the node and its inputs. Give each robot its own frames too.",
    "bag": "A rosbag2 or ROS 1 bag to replay.",
    "rate": "The bag's speed: 1 by default, and 0 for as fast as the node poses every frame.",
    "loop": "true to replay the bag for ever.",
    "rviz": "true to start RViz.",
    "use_sim_time": "By default true with a bag, and else false.",
}
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
TEXTS = ("preset", "sensor", "device", "weights", "backbone_path", "tf_mode", "base_frame", "map_path")
SWITCHES = {name: f"mapping.{name}" for name in ("track", "localize_only", "planar")} | {"autostart": "autostart"}


def generate_launch_description() -> LaunchDescription:
    names = {name: name for name in TEXTS} | SWITCHES
    described = ARGUMENTS | {name: f"The node's parameter {parameter}." for name, parameter in names.items()}
    declared = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in described.items()]
    return LaunchDescription([*declared, OpaqueFunction(function=_actions)])


def _actions(context: LaunchContext) -> list:
    given = {name: value for name, value in context.launch_configurations.items() if value}
    namespace, bag = given.get("namespace", ""), os.path.expanduser(given.get("bag", ""))
    clock = {"use_sim_time": _switch(given, "use_sim_time", bool(bag))}
    overrides: dict = {name: ParameterValue(given[name], value_type=str) for name in TEXTS if name in given}
    overrides |= {parameter: _switch(given, name) for name, parameter in SWITCHES.items() if name in given}
    files = [_existing(RIGS.get(given[name], given[name]), name) for name in ("rig", "params_file") if name in given]
    common = {"output": "screen", "additional_env": _dds_profile()}
    actions: list = []
    if bag:
        if "rig" not in given:
            surveyed = _survey(bag, files, given)
            files.insert(0, surveyed)
            actions.append(RegisterEventHandler(OnShutdown(on_shutdown=lambda *_: surveyed.unlink(missing_ok=True))))
        rate = given.get("rate", "1")
        if not float(rate):
            # The player paces itself by the diagnostics.
            overrides["diagnostics_period"] = 0.02
        player = [COMMAND, "play", bag, f"--rate={rate}", f"--namespace={namespace}"]
        player += ["--loop"] if _switch(given, "loop") else []
        actions.append(ExecuteProcess(cmd=player, name="player", on_exit=_stop_on_failure, **common))
    if _switch(given, "rviz"):
        view = ["-d", str(CONFIG / "register.rviz")]
        actions.append(
            Node(package="rviz2", executable="rviz2", namespace=namespace, arguments=view, parameters=[clock], **common)
        )
    node = Node(
        package="v3reg_ros",
        executable="v3reg_node",
        name="v3reg",
        namespace=namespace,
        parameters=[*files, overrides | clock],
        # By default launch kills a node ten seconds after Ctrl-C, and a large map takes longer to save.
        sigkill_timeout="600",
        on_exit=lambda event, context: None if context.is_shutdown else Shutdown(reason="the node has stopped"),
        **common,
    )
    return [*actions, node]


def _dds_profile() -> dict:
    """The variables that give Fast DDS room for large messages. A profile of the user's own stays as it is."""
    chosen = {name: os.environ[name] for name in PROFILE_VARIABLES if name in os.environ}
    robot = CONFIG / "fastdds_robot.xml"
    is_ours = [Path(path).is_file() and filecmp.cmp(path, robot) for path in chosen.values()]
    if not all(is_ours) or Path("DEFAULT_FASTRTPS_PROFILES.xml").exists() and not chosen:
        return {}
    # On Humble that variable only adds a loopback transport, and the robot's profile would stay on the network.
    profile = CONFIG / "fastdds_loopback.xml" if os.environ.get("ROS_LOCALHOST_ONLY") == "1" else robot
    return dict.fromkeys(chosen or PROFILE_VARIABLES[:1], str(profile))


def _stop_on_failure(event, context: LaunchContext):
    return Shutdown(reason="the bag cannot be played") if event.returncode and not context.is_shutdown else None


def _switch(given: dict, name: str, default: bool = False) -> bool:
    text = given.get(name, str(default)).lower()
    if text not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} is '{given[name]}': give true or false")
    return text in ("true", "1")


def _existing(path: Path | str, name: str) -> Path:
    path = Path(path).expanduser()
    if not path.is_file():
        raise ValueError(f"{name} '{path}' is not a file" + f", nor one of {', '.join(RIGS)}" * (name == "rig"))
    return path


def _survey(bag: str, files: list, given: dict) -> Path:
    """A parameter file with the topics and frames that the bag holds."""
    command = [COMMAND, "rig", bag, *(f"--rig={path}" for path in files)]
    command += [f"--set={name}={given[name]}" for name in ("sensor", "base_frame") if name in given]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise ValueError(f"{result.stderr.strip()} (here, with rig:= or params_file:=)")
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", delete=False) as file:
        file.write(result.stdout)
    return Path(file.name)
