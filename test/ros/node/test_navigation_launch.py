"""What the launch file hands to Nav2's own, which is not installed here."""

import importlib.util
from pathlib import Path

import pytest

from launch import LaunchContext

FILE = Path(__file__).parents[3] / "launch" / "navigation.launch.py"


def actions_for(monkeypatch, prefix, **arguments):
    spec = importlib.util.spec_from_file_location("navigation", FILE)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.generate_launch_description()
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(prefix))
    context = LaunchContext()
    context.launch_configurations.update(arguments)
    return context, module._nav2(context)


def test_without_nav2_it_says_what_to_install(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="nav2-bringup"):
        actions_for(monkeypatch, tmp_path)


def test_nav2_gets_its_own_parameters_and_none_of_the_nodes_arguments(monkeypatch, tmp_path):
    for name in ("ament_index/resource_index/packages/nav2_bringup", "nav2_bringup/params/nav2_params.yaml"):
        (path := tmp_path / "share" / name).parent.mkdir(parents=True)
        path.touch()
    context, (group,) = actions_for(monkeypatch, tmp_path, params_file="rig.yaml", autostart="false", bag="walk")
    for action in group.execute(context):
        if type(action).__name__ == "IncludeLaunchDescription":
            assert context.launch_configurations == {"params_file": str(path), "use_sim_time": "true"}
        else:
            action.execute(context)
    assert context.launch_configurations["params_file"] == "rig.yaml"
