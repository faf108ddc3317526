"""What robots really send, from the messages to the pose, without DDS."""

import struct

import cv2
import numpy as np
import pytest
import ros_messages as make
import torch
import walks
from sensor_msgs.msg import RegionOfInterest
from walks import assert_near, true_base

from v3reg_ros import Registrar
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.transforms import invert, transform_points
from v3reg_ros.mapping.motion import T_BODY_OPTICAL, motion_of, to_quaternion
from v3reg_ros.ros.pipeline import Pipeline
from v3reg_ros.ros.settings import node_config

K = walks.CAMERA.intrinsics


class Robot:
    def __init__(self, registrar=None, **parameters):
        self._bundles = []
        config = node_config({name.replace("__", "."): value for name, value in parameters.items()})
        self.pipeline = Pipeline(config, registrar or walks.registrar(config.preset), self._bundles.append)

    def _bundle(self, messages):
        for role, message in messages.items():
            if message is not None:
                self.pipeline.hear(role, message)
        return self._bundles.pop()

    def send(self, messages):
        return self.pipeline.process(self._bundle(messages))

    def observe(self, messages, velocity=None):
        return self.pipeline.assembler.assemble(self._bundle(messages), velocity)


def second(**changes):
    return make.rgbd(walks.view(2), 100.2) | changes


def pose_after(messages, **parameters):
    robot = Robot(**parameters)
    robot.send(make.rgbd(walks.view(0)))
    update = robot.send(messages)
    assert update is not None, robot.pipeline.fault
    return update.estimate.T_map_base


def metres():
    depth = walks.view(2).depth
    return depth / np.float32(1000) if depth.dtype == np.uint16 else depth


def millimetres():
    return np.rint(metres() * 1000).astype(np.uint16)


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


def raw(pixels, encoding, **options):
    return make.image(pixels, encoding, 100.2, **options)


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


@pytest.mark.parametrize("name", DEPTHS)
def test_every_depth_encoding_gives_the_same_points(name):
    found = Robot().observe(second(depth=DEPTHS[name]())).frame.points
    np.testing.assert_allclose(found, walks.view(2).frame().points, atol=0.003)


@pytest.mark.parametrize(("color", "depth"), [("mono8", "16UC1"), ("bayer_grbg8", "inverse depth"), ("jpeg", "mono16")])
def test_lossy_encodings_give_the_same_pose(color, depth):
    messages = second(color=COLORS[color][0](walks.view(2).color), depth=DEPTHS[depth]())
    assert_near(pose_after(messages), true_base(2), metres=0.03, degrees=0.7)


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


def test_depth_with_its_own_size_intrinsics_and_frame_is_projected_through_both():
    camera, T_color_depth = walks.synthetic.Camera(212, 120, focal=130), motion_of(np.array([0.06, 0, 0, 0, 0.03, 0]))
    depth = walks.synthetic.render(walks.room(), walks.view(2).T_world_sensor @ T_color_depth, camera).depth
    messages = {"depth_info": make.info(camera.intrinsics, depth.shape, "depth_optical_frame")} | second(
        tf_static=make.tf(
            ("base_link", make.CAMERA, T_BODY_OPTICAL), (make.CAMERA, "depth_optical_frame", T_color_depth)
        ),
        depth=raw(depth, "16UC1" if depth.dtype == np.uint16 else "32FC1", frame="depth_optical_frame"),
    )
    np.testing.assert_allclose(Robot().observe(messages).frame.views[0].T_camera_sensor, T_color_depth, atol=1e-9)
    assert_near(pose_after(messages), true_base(2))
    with pytest.raises(ValueError, match="no camera_info on depth/camera_info"):
        Robot().observe(messages | {"depth_info": None})


def test_aligned_depth_ignores_the_unaligned_cameras_calibration():
    found = Robot().observe({"depth_info": make.info(2 * K, frame="depth_optical_frame")} | second())
    np.testing.assert_allclose(found.frame.points, walks.view(2).frame().points, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        ("plumb_bob", [-0.25, 0.08, 0.002, -0.003, 0]),
        ("rational_polynomial", [0.3, 0.1, 0.002, 0.001, 0, 0.55, 0.15, 0.01]),
        ("equidistant", [0.05, -0.02, 0.01, 0]),
    ],
)
def test_distortion_is_undone(model, coefficients):
    pixels = np.mgrid[:240, :320][::-1].transpose(1, 2, 0).reshape(-1, 1, 2).astype(np.float32)
    undo = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
    sources = undo(pixels, K, np.array(coefficients, float), P=K).reshape(240, 320, 2)
    color = cv2.remap(walks.view(2).color, sources, None, cv2.INTER_LINEAR)
    depth = cv2.remap(millimetres(), sources, None, cv2.INTER_NEAREST)
    info = make.info(K, distortion_model=model, d=list(map(float, coefficients)))
    messages = second(color=raw(color, "rgb8"), depth=raw(depth, "16UC1"), color_info=info)
    restored, clean = Robot().observe(messages).frame.views[0].image, walks.view(2).color.astype(int)
    assert np.abs(restored - clean)[4:-4, 4:-4].mean() < np.abs(color - clean).mean() / 4
    assert_near(pose_after(messages), true_base(2), metres=0.03, degrees=0.7)


@pytest.mark.parametrize(
    ("fields", "parameters"),
    [
        ({"k": np.zeros(9)}, {}),
        ({"k": (K * [[1.3], [1.3], [1]]).ravel(), "d": [-0.3, 0.1, 0.0, 0.0, 0.0]}, {"rectified": True}),
        ({"shape": (320, 240)}, {"rectified": True}),
    ],
    ids=["all-zero K", "rectified", "swapped size"],
)
def test_rectified_images_use_P(fields, parameters):
    view = Robot(**parameters).observe(second(color_info=make.info(K, **fields))).frame.views[0]
    np.testing.assert_allclose(view.intrinsics, K)
    np.testing.assert_array_equal(view.image, walks.view(2).color)


def test_binning_and_a_region_of_interest_are_honoured():
    full = np.array([[600.0, 0, 399.5], [0, 600, 299.5], [0, 0, 1]])
    roi = RegionOfInterest(x_offset=100, y_offset=40, width=640, height=480)
    info = make.info(full, (600, 800), binning_x=2, binning_y=2, roi=roi)
    found = Robot().observe(second(color_info=info)).frame.views[0].intrinsics
    # The first binned pixel covers the sensor's pixels 100 and 101, 40 and 41.
    ray = np.linalg.solve(full, [100.5, 40.5, 1])[None]
    np.testing.assert_allclose(project(ray, found, (240, 320))[0], [[0, 0]], atol=1e-9)
    assert found[0, 0] == 300


@pytest.mark.parametrize("stereo_offset", [False, True])
def test_a_stereo_baseline_is_applied_at_most_once(stereo_offset):
    sample = walks.scan(0)
    P = np.hstack([sample.intrinsics, [[-0.5 * sample.intrinsics[0, 0]], [0], [0]]])
    messages = make.lidar(sample) | {"color_info": make.info(sample.intrinsics, sample.color.shape, p=P.ravel())}
    found = Robot(sensor="lidar", rectified=True, stereo_offset=stereo_offset).observe(messages).frame.views[0]
    shift = (found.T_camera_sensor @ invert(sample.T_camera_sensor))[:3, 3]
    np.testing.assert_allclose(shift, [-0.5 * stereo_offset, 0, 0], atol=1e-9)


def organised(points):
    padded = np.vstack([points, np.full((-len(points) % 16 + 32, 3), np.nan)])
    return make.records(padded.reshape(16, -1, 3))


CLOUDS = {
    "extra fields in any order": lambda p: make.cloud(
        make.records(p, [("ring", "u2"), ("z", "f4"), ("intensity", "u1"), ("x", "f4"), ("y", "f4")], ring=7)
    ),
    "float64": lambda p: make.cloud(make.records(p, [(axis, "f8") for axis in "xyz"])),
    "big-endian": lambda p: make.cloud(make.records(p, [(axis, ">f4") for axis in "xyz"])),
    "point padding": lambda p: make.cloud(
        make.records(p, {"names": list("xyz"), "formats": ["f4"] * 3, "offsets": [0, 4, 8], "itemsize": 32})
    ),
    "organised with NaNs": lambda p: make.cloud(organised(p)),
    "row padding": lambda p: make.cloud(organised(p), row_padding=7),
    "zeros for no return": lambda p: make.cloud(make.records(np.vstack([np.zeros((9, 3)), p]))),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_every_cloud_layout_gives_the_same_points(name):
    sample = walks.scan(0)
    found = Robot(sensor="lidar").observe(make.lidar(sample) | {"points": CLOUDS[name](sample.points)})
    np.testing.assert_array_equal(found.frame.points, sample.points)


def test_an_empty_cloud_is_skipped_and_counted():
    robot = Robot(sensor="lidar")
    assert robot.send(make.lidar(walks.scan(0)) | {"points": make.cloud(make.records(np.empty((0, 3))))}) is None
    assert robot.pipeline.fault == "points: the cloud is empty" and robot.pipeline.counts["skipped"] == 1


def test_clouds_with_damaged_headers_are_refused_and_never_crash():
    rng, sample, refused = np.random.default_rng(0), walks.scan(0), 0
    for _ in range(150):
        message = make.cloud(make.records(sample.points[:40], [*((axis, "f4") for axis in "xyz"), ("t", "u4")]))
        target = [message, *message.fields][rng.integers(5)]
        names = ("width", "height", "point_step", "row_step") if target is message else ("offset", "datatype", "count")
        setattr(target, str(rng.choice(names)), int(rng.choice([0, 1, 3, 8, 200])))
        try:
            assert np.isfinite(
                Robot(sensor="lidar").observe(make.lidar(sample) | {"points": message}).frame.points
            ).all()
        except ValueError as error:
            refused += str(error).startswith("points: ")
    assert refused > 30


def test_without_an_extrinsic_nothing_is_posed_and_both_frames_are_named():
    sample, robot = walks.scan(0), Robot(sensor="lidar")
    messages = make.lidar(sample) | {"tf_static": make.tf(("base_link", make.LIDAR, np.eye(4)))}
    assert robot.send(messages) is None
    assert f"from '{make.LIDAR}' to '{make.CAMERA}'" in robot.pipeline.fault
    given = Robot(sensor="lidar", camera_extrinsic=to_quaternion(sample.T_camera_sensor).tolist()).observe(messages)
    np.testing.assert_allclose(given.frame.views[0].T_camera_sensor, sample.T_camera_sensor, atol=1e-9)


@pytest.mark.parametrize(
    ("field", "kind", "encode", "stamped_at"),
    [
        ("time", "f4", lambda times, stamp: times - stamp, 100.104),
        ("t", "u4", lambda times, stamp: np.rint((times - stamp) * 1e9), 100.004),
        ("timestamp", "f8", lambda times, stamp: times, 100.004),
        ("timestamp", "f8", lambda times, stamp: times * 1e9, 100.004),
    ],
    ids=["Velodyne", "Ouster", "Hesai", "Livox"],
)
@pytest.mark.parametrize("odometry", [False, True])
def test_a_spinning_lidar_is_deskewed_to_the_images_stamp(field, kind, encode, stamped_at, odometry):
    sample, velocity, image_at = walks.scan(0), np.array([12, 0, 0, 0, 0, 0.5]), stamped_at - 0.004
    still, times = sample.points[::20], np.linspace(100.004, 100.104, len(sample.points[::20]))
    skewed = [
        transform_points(invert(motion_of(velocity * (t - image_at))), p) for p, t in zip(still, times, strict=True)
    ]
    table = make.records(np.array(skewed), [*((axis, "f4") for axis in "xyz"), (field, kind)])
    table[field] = encode(times, stamped_at)
    robot = Robot(sensor="lidar", tf_mode="map_to_odom" if odometry else "full")
    for when in np.arange(99.8, 100.3, 0.02):
        robot.pipeline.hear("tf", make.tf(("odom", "base_link", motion_of(velocity * (when - 100))), seconds=when))
    messages = make.lidar(sample, image_at) | {"points": make.cloud(table, stamped_at)}
    found = robot.observe(messages, None if odometry else velocity)
    assert np.abs(skewed - still).max() > 1 and found.stamp == pytest.approx(image_at)
    np.testing.assert_allclose(found.frame.points, still, atol=0.01)


def test_time_offset_and_min_range_apply():
    sample = walks.scan(0)
    messages = make.lidar(sample) | {"points": make.cloud(make.records(sample.points), 137.0)}
    found = Robot(sensor="lidar", time_offset=-37, min_range=8).observe(messages).frame.points
    np.testing.assert_array_equal(found, sample.points[np.linalg.norm(sample.points, axis=1) > 8])


def test_a_body_frame_where_an_optical_one_belongs_is_named_and_mended():
    robot, messages = Robot(), make.rgbd(walks.view(0), frame="/camera_link")
    links = ("base_link", "camera_link", np.eye(4)), ("camera_link", "camera_color_optical_frame", T_BODY_OPTICAL)
    found = robot.observe(messages | {"tf_static": make.tf(*links)})
    np.testing.assert_allclose(found.T_base_sensor, T_BODY_OPTICAL, atol=1e-9)
    assert "'camera_color_optical_frame'" in robot.pipeline.assembler.warnings["color"]
    unknown = Robot()
    unknown.observe(make.rgbd(walks.view(0), frame="camera_link"))
    assert "likely to 'camera_optical_frame'" in unknown.pipeline.assembler.warnings["color"]


def test_leading_slashes_are_stripped():
    found = Robot(base_frame="/base_link").observe(make.rgbd(walks.view(0), base="/base_link", frame="/rgb_optical"))
    np.testing.assert_allclose(found.T_base_sensor, T_BODY_OPTICAL, atol=1e-9)


def test_after_a_clock_jump_old_odometry_is_forgotten_and_tracking_goes_on():
    robot = Robot(tf_mode="map_to_odom")

    def send(step, seconds, static):
        odometry = {"tf": make.tf(("odom", "base_link", true_base(step)), seconds=seconds)}
        return robot.send(make.rgbd(walks.view(step), seconds) | ({} if static else {"tf_static": None}) | odometry)

    send(0, 500.0, static=True), send(2, 500.2, static=False)
    assert_near(send(0, 100.0, static=False).estimate.T_map_base, true_base(0))
    assert robot.pipeline.intake.jumps == 1


@pytest.mark.parametrize("color", ["color/image", ""], ids=["with a camera", "alone"])
def test_a_two_million_point_scan_is_thinned_and_posed(color):
    first, later = walks.scan(0), walks.scan(2)
    repeated = np.repeat(later.points, 2_000_000 // len(later.points) + 1, axis=0)
    huge = repeated + np.random.default_rng(0).normal(0, 0.01, repeated.shape)
    robot = Robot(sensor="lidar", preset="outdoor", topics__color=color)
    blind = {} if color else {"color": None, "color_info": None}
    robot.send(make.lidar(first) | blind)
    update = robot.send(make.lidar(later, 100.2) | {"points": make.cloud(make.records(huge), 100.2)} | blind)
    assert len(update.observation.frame.points) == robot.pipeline.config.max_points
    assert_near(update.estimate.T_map_base, invert(first.T_world_sensor) @ later.T_world_sensor, metres=0.15)


def test_running_out_of_gpu_memory_costs_one_frame():
    class Exhaustible(Registrar):
        exhausted = False

        def encode(self, frame):
            if self.exhausted:
                self.exhausted = False
                raise torch.cuda.OutOfMemoryError
            return super().encode(frame)

    robot = Robot(Exhaustible.from_preset("indoor", device="cpu"), mapping__track=False)
    robot.send(make.rgbd(walks.view(0)))
    robot.pipeline.registrar.exhausted = True
    assert robot.send(second()) is None
    assert "out of memory" in robot.pipeline.fault and not robot.pipeline.tracker.mapper.cache.nbytes
    assert_near(robot.send(make.rgbd(walks.view(2), 100.4)).estimate.T_map_base, true_base(2))
