"""The parameter files that come with the package, one for each rig."""

import sys
from pathlib import Path

from ament_index_python import get_search_paths

from v3reg_ros.ros.settings import read_parameters


def rig_parameters(rig: str) -> dict[str, object]:
    """The parameters of a rig, by its name or the path of its file."""
    if Path(rig).suffix in (".yaml", ".yml"):
        return read_parameters(Path(rig).expanduser())
    # colcon installs them into a prefix that ament knows, and pip into Python's own.
    folders = [Path(prefix, "share", "v3reg_ros", "config") for prefix in (sys.prefix, *reversed(get_search_paths()))]
    files = (path for folder in folders for path in folder.glob("*.yaml"))
    rigs = {path.stem: path for path in files if b"ros__parameters" in path.read_bytes()}
    if rig not in rigs:
        raise ValueError(f"there is no rig '{rig}': choose from {', '.join(sorted(rigs))}, or give a YAML file")
    return read_parameters(rigs[rig])
