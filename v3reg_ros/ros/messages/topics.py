"""What the name of an image's topic says about it."""

import re

from v3reg_ros.ros.settings import NodeConfig

COMPRESSED = {"color": ("/compressed",), "depth": ("/compressedDepth", "/compressed")}


def kind_of(role: str) -> str:
    """A further camera's roles are numbered, and otherwise like the first one's."""
    return re.sub(r"\d", "", role)


def forms_of(role: str, topic: str) -> list[str]:
    """The topics that can serve for the one that was asked for, the best first."""
    names, role = [topic], kind_of(role)
    # A RealSense D405 takes colour from its depth module, all of whose streams have this name.
    if role == "color" and topic.endswith("/image_raw"):
        names.append(topic.removesuffix("raw") + "rect_raw")
    return [name + suffix for name in names for suffix in ("", *COMPRESSED.get(role, ()))]


def is_rectified(config: NodeConfig, color: str, depth: str, aligned: bool) -> dict[str, bool]:
    """Whether the images on the colour and on the depth topic are, by role. aligned: they share a camera."""
    # The D405's colour has that name, and its lens's distortion all the same.
    color_named = bool(_named_rectified(color)) and "/image_rect_raw" not in color
    found = color_named if config.rectified == "auto" else config.rectified
    if config.depth_rectified != "auto":
        return {"color": found, "depth": config.depth_rectified}
    # A setting that contradicts the colour's name shows that this driver's names cannot be trusted.
    if found != color_named:
        return {"color": found, "depth": found}
    depth_named = _named_rectified(depth)
    unnamed = found and (aligned or config.rectified is True)
    return {"color": found, "depth": unnamed if depth_named is None else depth_named}


def _named_rectified(topic: str) -> bool | None:
    words = set(re.split("[/_]", topic))
    return True if words & {"rect", "rectified", "undistorted"} else False if "raw" in words else None
