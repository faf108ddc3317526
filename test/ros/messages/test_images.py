"""Colour and depth images, in every encoding that drivers send."""

import struct

import cv2
import numpy as np
import pytest
import ros_messages as make
import walks
from ros_robot import K, Robot, metres, millimetres, pose_after, raw, second
from walks import assert_near, true_base


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def bayer(rgb, pattern):
    mosaic = np.empty(rgb.shape[:2], np.uint8)
    for index, letter in enumerate(pattern):
        mosaic[index // 2 :: 2, index % 2 :: 2] = rgb[index // 2 :: 2, index % 2 :: 2, "rgb".index(letter)]
    return mosaic


def yuv422(rgb, luma_first):
    y, cr, cb = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb).astype(float).transpose(2, 0, 1)
    chroma = np.where(np.arange(rgb.shape[1]) % 2, cr, cb)
    pair = [16 + y * 219 / 255, 128 + (chroma - 128) * 224 / 255]
    return np.rint(np.dstack(pair if luma_first else pair[::-1])).astype(np.uint8)


def grey(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def packed(data, form):
    return make.compressed(data, form, 100.2)


COLORS = {
    "bgr8": (lambda rgb: raw(rgb[..., ::-1], "bgr8"), 0),
    "rgba8": (lambda rgb: raw(np.dstack([rgb, grey(rgb)]), "rgba8"), 0),
    "bgra8": (lambda rgb: raw(np.dstack([rgb[..., ::-1], grey(rgb)]), "bgra8"), 0),
    "padded": (lambda rgb: raw(rgb, "rgb8", padding=5), 0),
    "big-endian rgb16": (lambda rgb: raw(rgb.astype(np.uint16) << 8, "rgb16", big_endian=True), 0),
    "mono8": (lambda rgb: raw(grey(rgb), "mono8"), 0),
    "mono16": (lambda rgb: raw(grey(rgb).astype(np.uint16) * 257, "mono16"), 0),
    "mono16 of 12 bits": (lambda rgb: raw(grey(rgb).astype(np.uint16) << 4, "mono16"), 0),
    "yuv422": (lambda rgb: raw(yuv422(rgb, False), "yuv422"), 4),
    "yuv422_yuy2": (lambda rgb: raw(yuv422(rgb, True), "yuv422_yuy2"), 4),
    "png": (lambda rgb: packed(png(rgb[..., ::-1]), "rgb8; png compressed bgr8"), 0),
    "jpeg": (lambda rgb: packed(cv2.imencode(".jpg", rgb[..., ::-1])[1], "jpeg"), 4),
    "bayer png": (lambda rgb: packed(png(bayer(rgb, "rggb")), "bayer_rggb8; png compressed "), 6),
} | {
    f"bayer_{pattern}8": (lambda rgb, pattern=pattern: raw(bayer(rgb, pattern), f"bayer_{pattern}8"), 6)
    for pattern in ("rggb", "bggr", "gbrg", "grbg")
}


def inverse_depth():
    a, b = 100 * 101, 1 - 100 * 101 / 10
    quantised = np.where(metres() > 0, a / np.maximum(metres(), 0.2) + b, 0).round().astype(np.uint16)
    return packed(struct.pack("<iff", 0, a, b) + png(quantised), "32FC1; compressedDepth png")


DEPTHS = {
    "16UC1": lambda: raw(millimetres(), "16UC1"),
    "mono16": lambda: raw(millimetres(), "mono16"),
    "holes of 65535": lambda: raw(np.where(millimetres(), millimetres(), 65535).astype(np.uint16), "16UC1"),
    "big-endian and oddly padded": lambda: raw(millimetres(), "16UC1", padding=3, big_endian=True),
    "holes of NaN": lambda: raw(np.where(metres(), metres(), np.nan).astype(np.float32), "32FC1"),
    "holes of inf": lambda: raw(np.where(metres(), metres(), np.inf).astype(np.float32), "32FC1", big_endian=True),
    "compressedDepth": lambda: packed(bytes(12) + png(millimetres()), "16UC1; compressedDepth"),
    "plain png": lambda: packed(png(millimetres()), "16UC1; png compressed "),
    "inverse depth": inverse_depth,
}


@pytest.mark.parametrize("name", COLORS)
def test_every_colour_encoding_gives_the_same_image(name):
    rgb, (encode, tolerance) = walks.view(2).color, COLORS[name]
    found = Robot().observe(second(color=encode(rgb))).frame.views[0].image
    assert np.abs(found.astype(int) - (grey(rgb)[..., None] if "mono" in name else rgb)).mean() <= tolerance


@pytest.mark.parametrize("encoding", ["bayer_rggb8", "bayer_gbrg16"])
def test_a_bayer_image_sent_as_jpeg_is_grey_already(encoding):
    data = cv2.imencode(".jpg", grey(walks.view(2).color))[1]
    found = Robot().observe(second(color=packed(data, f"{encoding}; jpeg compressed mono8"))).frame.views[0].image
    assert not (found - cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)[..., None]).any()


@pytest.mark.parametrize("name", DEPTHS)
def test_every_depth_encoding_gives_the_same_points(name):
    found = Robot().observe(second(depth=DEPTHS[name]())).frame.points
    np.testing.assert_allclose(found, walks.view(2).frame().points, atol=0.003)


@pytest.mark.parametrize(("color", "depth"), [("mono8", "16UC1"), ("bayer_grbg8", "inverse depth"), ("jpeg", "mono16")])
def test_lossy_encodings_give_the_same_pose(color, depth):
    messages = second(color=COLORS[color][0](walks.view(2).color), depth=DEPTHS[depth]())
    assert_near(pose_after(messages), true_base(2, 0), metres=0.03, degrees=0.7)


def short_image():
    message = raw(walks.view(2).color, "rgb8")
    message.height += 1
    return message


@pytest.mark.parametrize(
    ("role", "message", "cause"),
    [
        ("depth", lambda: raw(millimetres().astype(np.float32), "32FC1"), "depth/image: the median depth"),
        ("depth", lambda: raw(metres().astype(np.uint16), "16UC1"), "depth/image: the median depth"),
        ("depth", lambda: packed(bytes(40), "16UC1; compressedDepth rvl"), "RVL"),
        ("depth", lambda: packed(cv2.imencode(".jpg", grey(walks.view(2).color))[1], "16UC1; jpeg"), "8 bits"),
        ("depth", lambda: packed(b"", "32FC1; compressedDepth"), "cannot be decoded"),
        ("depth", lambda: raw(walks.view(2).color, "rgb8"), "a picture, not depth"),
        ("depth", lambda: raw(millimetres()[::2, ::2], "16UC1"), "depth is 160x120 but its camera_info says 320x240"),
        ("color", lambda: raw(metres(), "32FC1"), "color/image: '32FC1' is not a colour encoding"),
        ("color", short_image, "check the driver"),
        ("color_info", lambda: make.info(np.zeros((3, 3))), "color/camera_info: camera_info has neither K nor P"),
        ("color_info", lambda: make.info(K, d=[0.1], distortion_model="omni"), "'omni'"),
    ],
)
def test_bad_input_is_skipped_with_its_cause_and_the_next_frame_is_not(role, message, cause):
    robot = Robot()
    assert robot.send(second(**{role: message()})) is None
    assert cause in robot.pipeline.fault and robot.pipeline.counts["skipped"] == 1
    assert len(robot.observe(make.rgbd(walks.view(2), 100.4)).frame.points)


def test_depth_in_another_unit_is_scaled():
    found = Robot(depth_scale=0.0002).observe(second(depth=raw(millimetres() * np.uint16(5), "16UC1")))
    np.testing.assert_allclose(found.frame.points, walks.view(2).frame().points, atol=0.002)
