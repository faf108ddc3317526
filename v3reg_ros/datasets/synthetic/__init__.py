"""Generated rooms and streets, seen by simulated sensors, with exact poses. See docs/scenes.md."""

from v3reg_ros.datasets.synthetic.demo import DEMO_JUMP, demo_sequence
from v3reg_ros.datasets.synthetic.kinds import KINDS, make_scene
from v3reg_ros.datasets.synthetic.pairs import Pair, Views, draw_lidar_pair, draw_pair, draw_views
from v3reg_ros.datasets.synthetic.rendering import render
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.sensors import Camera, Lidar
from v3reg_ros.datasets.synthetic.viewpoints import pose
from v3reg_ros.datasets.synthetic.walks import room_sequence, street_sequence

__all__ = [
    "DEMO_JUMP",
    "KINDS",
    "Camera",
    "Lidar",
    "Pair",
    "Scene",
    "Views",
    "demo_sequence",
    "draw_lidar_pair",
    "draw_pair",
    "draw_views",
    "make_scene",
    "pose",
    "render",
    "room_sequence",
    "street_sequence",
]
