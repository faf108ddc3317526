"""The tracker's states, apart from it so that reading diagnostics needs no PyTorch."""

from enum import Enum


class State(str, Enum):
    WAITING = "waiting"
    TRACKING = "tracking"
    LOST = "lost"
