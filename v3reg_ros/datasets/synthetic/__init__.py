"""Generated rooms and streets, seen by simulated sensors, with exact poses. See docs/scenes.md."""

from v3reg_ros.datasets.synthetic.assets import Assets, load_assets
from v3reg_ros.datasets.synthetic.demo import DEMO_JUMP, demo_sequence
from v3reg_ros.datasets.synthetic.kinds import ASSET_KINDS, KINDS, make_scene
from v3reg_ros.datasets.synthetic.pairs import Pair, Views, draw_lidar_pair, draw_pair, draw_views
from v3reg_ros.datasets.synthetic.rendering import render
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.sensors import Camera, Lidar, draw_camera
from v3reg_ros.datasets.synthetic.viewpoints import pose
from v3reg_ros.datasets.synthetic.walks import room_sequence, street_sequence

__all__ = [
    "ASSET_KINDS",
    "DEMO_JUMP",
    "KINDS",
    "Assets",
    "Camera",
    "Lidar",
    "Pair",
    "Scene",
    "Views",
    "demo_sequence",
    "draw_camera",
    "draw_lidar_pair",
    "draw_pair",
    "draw_views",
    "load_assets",
    "make_scene",
    "pose",
    "render",
    "room_sequence",
    "street_sequence",
]
