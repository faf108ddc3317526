"""Keyframes, tracking, relocalisation, the pose graph and map files. Nothing here imports ROS."""
