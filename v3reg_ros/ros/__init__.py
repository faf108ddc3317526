"""The node, message conversion and bags. Only this package imports ROS."""
