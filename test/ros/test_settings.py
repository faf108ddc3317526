import re
from pathlib import Path

import pytest
import yaml

from v3reg_ros.ros.node.outputs import TOPICS
from v3reg_ros.ros.rigs import rig_parameters
from v3reg_ros.ros.settings import node_config, parameter_file, read_parameters

CONFIG = Path(__file__).parents[2] / "config"
RIGS = ["3dmatch", "azure_kinect", "kitti", "livox", "orbbec", "ouster", "realsense", "tum", "velodyne", "zed"]


@pytest.mark.parametrize("rig", RIGS)
def test_every_rig_is_valid_and_its_topics_are_relative(rig):
    assert not any(topic.startswith("/") for topic in node_config(rig_parameters(rig)).inputs.values())


def test_an_unknown_rig_lists_the_known_ones():
    with pytest.raises(ValueError, match=f"choose from {', '.join(RIGS)},"):
        rig_parameters("kinect")


def test_a_parameter_file_is_read_as_ros_reads_it(tmp_path):
    path = tmp_path / "robot.yaml"
    path.write_text(
        "amcl:\n  ros__parameters: {alpha1: 0.2}\n"
        "robot:\n  v3reg:\n    ros__parameters:\n      use_sim_time: true\n      mapping: {track: false}\n"
        "      topics.depth: d\n"
    )
    assert read_parameters(path) == {"mapping.track": False, "topics.depth": "d"}
    path.write_text(parameter_file({"topics.color": "", "min_range": 1.5}))
    assert read_parameters(path) == {"topics.color": "", "min_range": 1.5}
    path.write_text("min_range: 1.5\n")
    with pytest.raises(ValueError, match="ros__parameters"):
        read_parameters(path)


def test_rviz_shows_every_output_but_odometry():
    text = (CONFIG / "register.rviz").read_text()
    assert set(re.findall(r"Value: v3reg/(\w+)", text)) == TOPICS.keys() - {"odometry"}
    assert yaml.safe_load(text)["Visualization Manager"]["Global Options"]["Fixed Frame"] == "map"
