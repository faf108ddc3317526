"""Recordings on disk, and generated ones."""

from v3reg_ros.datasets.layouts import open_sequence
from v3reg_ros.datasets.sequence import Sample, Sequence

__all__ = ["Sample", "Sequence", "open_sequence"]
