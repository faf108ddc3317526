"""Start the node, and Nav2 on top of it. The node stands in for Nav2's map server and for AMCL.

It takes all of register.launch.py's arguments too.
"""

from pathlib import Path

from ament_index_python import PackageNotFoundError, get_package_share_directory
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.launch_description_sources import PythonLaunchDescriptionSource

from launch import LaunchContext, LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "nav2_params", default_value="", description="Nav2's parameters; by default its own."
            ),
            DeclareLaunchArgument("tf_mode", default_value="map_to_odom", description="full if nothing gives odom."),
            OpaqueFunction(function=_nav2),
            _included(Path(get_package_share_directory("v3reg_ros"), "launch", "register.launch.py")),
        ]
    )


def _nav2(context: LaunchContext) -> list:
    given = {name: value for name, value in context.launch_configurations.items() if value}
    try:
        bringup = Path(get_package_share_directory("nav2_bringup"))
    except PackageNotFoundError:
        raise ValueError("Nav2 is not installed: sudo apt install ros-$ROS_DISTRO-nav2-bringup") from None
    # In a namespace Nav2 listens to a /tf of its own, which the node does not publish on.
    if given.get("namespace", "").strip("/"):
        raise ValueError("namespace is not supported here: start register.launch.py and Nav2 from your own launch file")
    parameters = Path(given.get("nav2_params", bringup / "params" / "nav2_params.yaml")).expanduser()
    if not parameters.is_file():
        raise ValueError(f"nav2_params '{parameters}' is not a file")
    simulated = given.get("use_sim_time", str("bag" in given)).lower() in ("true", "1")
    # Both launch files have arguments named params_file and autostart, and each must see only its own.
    arguments = {"params_file": str(parameters), "use_sim_time": str(simulated).lower()}
    nav2 = _included(bringup / "launch" / "navigation_launch.py")
    return [GroupAction([nav2], forwarding=False, launch_configurations=arguments)]


def _included(path: Path) -> IncludeLaunchDescription:
    return IncludeLaunchDescription(PythonLaunchDescriptionSource(str(path)))
