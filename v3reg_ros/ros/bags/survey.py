"""Working out the node's parameters from what a bag holds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from v3reg_ros.ros.bags.reader import CAMERA_INFO, CLOUD, IMAGES, TF, Bag, absolute
from v3reg_ros.ros.messages.clouds import is_swept
from v3reg_ros.ros.messages.conversions import frame_of
from v3reg_ros.ros.messages.images import DEPTH_ENCODINGS, encoding_of
from v3reg_ros.ros.messages.topics import COMPRESSED, forms_of
from v3reg_ros.ros.messages.transforms import Transforms

_BASE_FRAMES = ("base_link", "base_footprint", "camera_link", "openni_camera")
_FIXED_FRAMES = ("map", "odom", "world")
_GREY = ("mono", "8UC1", "16UC1", "32FC1")
# Drivers send these in the encodings of depth.
_NOT_DEPTH = re.compile(r"/(\w+_)?(ir|infra\d?|confidence|disparity)[/_]")
# Nanoseconds from the start of /tf, by which every frame has been heard of.
_TF_SPAN = 5 * 10**9


def tf_roles(bag: Bag) -> dict[str, str]:
    """The role of each TF topic, also where they were recorded in a namespace."""
    topics = [topic for topic in bag.topics(TF) if topic in ("/tf", "/tf_static")] or bag.topics(TF)
    return {topic: "tf_static" if topic.endswith("_static") else "tf" for topic in topics}


def early_transforms(bag: Bag, static_only: bool = False) -> Transforms:
    """The static transforms, and the first seconds of the others."""
    transforms = Transforms()
    for topic, role in tf_roles(bag).items():
        start = None
        for _, time, message in () if static_only and role == "tf" else bag.messages([topic]):
            start = time if start is None else start
            if role == "tf" and time - start > _TF_SPAN:
                break
            transforms.hear(message, static=role == "tf_static")
    return transforms


def survey(bag: Bag, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given parameters, and the bag's answer for each of the sensor, topics and frames that is not given."""
    firsts = {topic: first for topic in bag.topics(*IMAGES, CLOUD, CAMERA_INFO) if (first := bag.first(topic))}
    images = [topic for topic in bag.topics(*IMAGES) if topic in firsts and not topic.endswith("/match_image")]
    depths = [topic for topic in images if _is_depth(topic, encoding_of(firsts[topic]))]
    clouds = [topic for topic in bag.topics(CLOUD) if topic in firsts and "/v3reg/" not in topic]
    # A cloud in a fixed frame is someone's map, such as a ZED's fused cloud.
    clouds = [topic for topic in clouds if frame_of(firsts[topic].header) not in _FIXED_FRAMES] or clouds * (not depths)
    cameras = [topic for topic in images if topic in depths or _calibrations(bag, topic, firsts)]
    scans = [topic for topic in clouds if _is_scan(firsts[topic], [firsts[camera] for camera in cameras])]
    # An Ouster sends its scan as panoramas too, which no camera took.
    lidars = {frame_of(firsts[topic].header) for topic in scans}
    pictures = [topic for topic in images if topic in cameras or frame_of(firsts[topic].header) not in lidars]
    pictures = [topic for topic in pictures if topic not in depths]
    colors = [topic for topic in pictures if not encoding_of(firsts[topic]).startswith(_GREY)] or pictures
    if not depths and not clouds:
        raise ValueError(f"{bag.path} holds neither a depth image nor a PointCloud2: record one of them")
    sensor = given.get("sensor") or ("lidar" if "topics.points" in given else "rgbd" if "topics.depth" in given else "")
    if not sensor and depths and scans:
        choices = [f"topics.depth={topic}" for topic in depths] + [f"topics.points={topic}" for topic in scans]
        raise ValueError(f"{bag.path} holds both depth and scans: choose with --set {' or '.join(choices)}")
    sensor = sensor or ("rgbd" if depths else "lidar")
    found: dict[str, Any] = {"sensor": sensor}

    def choose(role: str, choices: list[str], needed: bool = True) -> str:
        found[f"topics.{role}"] = topic = _choose(bag, role, given.get(f"topics.{role}"), choices, needed)
        return topic

    ranging = choose("points", scans or clouds) if sensor == "lidar" else choose("depth", depths)
    found["preset"] = "outdoor" if ranging in scans else "indoor"
    more = {form for topic in given.get("topics.more_colors", ()) for form in forms_of("color", absolute(topic))}
    if color := choose("color", [topic for topic in colors if topic not in more], needed=sensor == "rgbd"):
        choose("color_info", _calibrations(bag, color, firsts))
        if color.startswith("/kitti/"):
            found["rectified"] = True
    if sensor == "rgbd":
        aligned = len({frame_of(firsts[topic].header) for topic in (ranging, color) if topic in firsts}) == 1
        choose("depth_info", _calibrations(bag, ranging, {} if aligned else firsts), needed=False)
    if "base_frame" not in given and ranging in firsts:
        found["base_frame"] = _base_frame(bag, frame_of(firsts[ranging].header))
    topics = {name: topic.lstrip("/") for name, topic in found.items() if name.startswith("topics.")}
    return found | dict(given) | topics


def _is_depth(topic: str, encoding: str) -> bool:
    named = "depth" in topic.lower()
    return not _NOT_DEPTH.search(topic) and (
        named if encoding in ("mono16", "png", "") else encoding in DEPTH_ENCODINGS
    )


def _is_scan(cloud: Any, images: list[Any]) -> bool:
    """Whether a cloud is a LiDAR's. A depth camera's is in its optical frame or, as a ZED's, in its body's."""
    frame = frame_of(cloud.header)
    cameras = {frame_of(image.header).replace("_optical", "") for image in images}
    return is_swept(cloud) or "optical" not in frame and frame not in cameras


def _choose(bag: Bag, role: str, given: Any, choices: list[str], needed: bool) -> str:
    if given == "" and not needed:
        return ""
    if given is not None:
        forms = forms_of(role, absolute(str(given)))
        if found := [topic for topic in forms if topic in bag.types]:
            kinds = IMAGES if role in COMPRESSED else (CLOUD if role == "points" else CAMERA_INFO,)
            if bag.types[found[0]] not in kinds:
                raise ValueError(f"{found[0]} carries {bag.types[found[0]]}, which cannot be topics.{role}")
            return found[0]
        if role == "depth_info" or role == "color" and not needed and not choices:
            return ""
        raise ValueError(
            f"{bag.path} has no topic {forms[0]}: set topics.{role} to {' or '.join(choices) or 'another'}"
        )
    choices = [topic for topic in choices if topic.rpartition("/")[0] not in choices]
    if len(choices) > 1:
        raise ValueError(f"{bag.path} has several topics that fit: choose with --set topics.{role}={'|'.join(choices)}")
    if needed and not choices:
        raise ValueError(f"{bag.path} has no topic that could be topics.{role}: record one")
    return "".join(choices)


def _calibrations(bag: Bag, image: str, firsts: Mapping[str, Any]) -> list[str]:
    """The camera_info beside an image, or else those among the first messages that are in its frame."""
    raw = image.rpartition("/")[0] if image.endswith(COMPRESSED["depth"]) else image
    infos = [topic for topic in bag.topics(CAMERA_INFO) if topic in firsts]
    beside = [topic for topic in bag.topics(CAMERA_INFO) if topic.rpartition("/")[0] == raw.rpartition("/")[0]]
    frame = frame_of(firsts[image].header) if image in firsts else None
    return beside or [topic for topic in infos if frame_of(firsts[topic].header) == frame]


def _base_frame(bag: Bag, sensor: str) -> str:
    transforms = early_transforms(bag)
    usual = [frame for frame in _BASE_FRAMES if sensor and transforms.connects(frame, sensor)]
    parents, root = early_transforms(bag, static_only=True).parents(), sensor
    while parents.get(root, "map") not in _FIXED_FRAMES:
        root = parents.pop(root)
    return next(iter(usual), root or "base_link")
