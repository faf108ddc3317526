"""Joining what has no order in time: a folder's views, or several maps. Both become segments of one keyframe map."""
