"""Keeping the demo and the tests off the network, and away from any robot on this machine."""

import fcntl
import os
import tempfile
from pathlib import Path

from ament_index_python import get_package_share_directory

# Clear of the low numbers that robots use, and of Linux's ephemeral ports.
_DOMAINS = range(215, 233)


def stay_on_loopback() -> None:
    """Set this process's environment, before the first `rclpy.init`, with a domain that no other caller has."""
    humble = os.environ.get("ROS_DISTRO") == "humble"
    os.environ.update({"ROS_LOCALHOST_ONLY": "1"} if humble else {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"})
    profile = Path(get_package_share_directory("v3reg_ros"), "config", "fastdds_loopback.xml")
    os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(profile)
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "FASTDDS_DEFAULT_PROFILES_FILE", "CYCLONEDDS_URI"):
        os.environ.pop(name, None)
    for domain in _DOMAINS:
        # The descriptor stays open, so the claim ends when the process does.
        claim = os.open(Path(tempfile.gettempdir(), f"v3reg-domain-{os.getuid()}-{domain}"), os.O_CREAT, 0o600)
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(claim)
            continue
        os.environ["ROS_DOMAIN_ID"] = str(domain)
        return
    raise OSError(f"{len(_DOMAINS)} demos or test runs are going on already: wait for one to end")
