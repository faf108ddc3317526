"""What a robot installs, and the DDS profile that the launch file gives to its processes."""

import ast
import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
from launch.utilities import perform_substitutions
from packaging.requirements import Requirement

from launch import LaunchContext

ROOT = Path(__file__).parents[2]
LAUNCH = ROOT / "launch" / "register.launch.py"
OLD, NEW = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
ROBOTS = str(ROOT / "config" / "fastdds_robot.xml")


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, {OLD: "fastdds_robot.xml"}),
        ({"ROS_LOCALHOST_ONLY": "0"}, {OLD: "fastdds_robot.xml"}),
        ({"ROS_LOCALHOST_ONLY": "1"}, {OLD: "fastdds_loopback.xml"}),
        ({"ROS_LOCALHOST_ONLY": "1", OLD: ROBOTS}, {OLD: "fastdds_loopback.xml"}),
        ({"ROS_LOCALHOST_ONLY": "1", NEW: ROBOTS}, {NEW: "fastdds_loopback.xml"}),
        ({"ROS_LOCALHOST_ONLY": "1", OLD: "mine.xml"}, {}),
    ],
)
def test_the_launch_file_keeps_to_localhost_when_told_and_leaves_a_users_profile(monkeypatch, environment, expected):
    for name in (OLD, NEW, "ROS_LOCALHOST_ONLY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    context = LaunchContext()
    context.launch_configurations.update(rig="zed", bag="recording", rviz="true")
    processes = runpy.run_path(LAUNCH)["generate_launch_description"]().entities[-1].execute(context)
    assert len(processes) == 3
    for process in processes:
        pairs = [[perform_substitutions(context, part) for part in pair] for pair in process.additional_env]
        assert {name: Path(path).name for name, path in pairs} == expected


def test_every_package_that_the_launch_file_and_rviz_use_is_declared():
    used = re.findall(r'package="(\w+)"', LAUNCH.read_text())
    used += re.findall(r"Class: (rviz_default_plugins)/", (ROOT / "config" / "register.rviz").read_text())
    declared = {each.text for each in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}
    assert "rviz2" in used and set(used) - declared == {"v3reg_ros"}


def test_jetpacks_pytorch_and_torchvision_meet_the_requirements():
    requires = next(each for each in ast.parse((ROOT / "setup.py").read_text()).body if isinstance(each, ast.Assign))
    pins = {each.name: each.specifier for each in map(Requirement, ast.literal_eval(requires.value))}
    assert pins["torch"].contains("2.5.0a0+872d972e41.nv24.08", prereleases=True)
    assert pins["torchvision"].contains("0.20.0a0+afc54f7", prereleases=True)
    # With PyTorch held, pip would otherwise go back to a torchvision so old that it names no version of it.
    assert not pins["torchvision"].contains("0.2.2")
