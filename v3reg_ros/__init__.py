"""Registration of RGB-D and camera-LiDAR views that barely overlap."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from v3reg_ros.encoding import Encoding
    from v3reg_ros.frame import Frame, View
    from v3reg_ros.registrar import Registrar
    from v3reg_ros.registration import Reason, Registration

__version__ = "0.1.0"
__all__ = ["Encoding", "Frame", "Reason", "Registrar", "Registration", "View"]

_HOMES = {
    "Encoding": "encoding",
    "Frame": "frame",
    "View": "frame",
    "Registrar": "registrar",
    "Reason": "registration",
    "Registration": "registration",
}


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, which `v3reg --help` and the launch file should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
