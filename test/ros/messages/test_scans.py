"""Point clouds: their layouts, their timing and their size."""

import numpy as np
import pytest
import ros_messages as make
import walks
from ros_robot import Robot
from walks import assert_near

from v3reg_ros.geometry.se3 import invert, motion_of, transform_points
from v3reg_ros.mapping.motion import to_quaternion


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
@pytest.mark.parametrize(("odometry", "offset"), [(False, 0), (True, 0), (False, 0.04), (True, -0.04), (False, -37)])
def test_a_spinning_lidar_is_deskewed_to_the_images_stamp(field, kind, encode, stamped_at, odometry, offset):
    sample, velocity, image_at = walks.scan(0), np.array([12, 0, 0, 0, 0, 0.5]), stamped_at - 0.004
    still, times = sample.points[::20], np.linspace(100.004, 100.104, len(sample.points[::20]))
    skewed = [
        transform_points(invert(motion_of(velocity * (t - image_at))), p) for p, t in zip(still, times, strict=True)
    ]
    table = make.records(np.array(skewed), [*((axis, "f4") for axis in "xyz"), (field, kind)])
    table[field] = encode(times - offset, stamped_at - offset)
    robot = Robot(sensor="lidar", tf_mode="map_to_odom" if odometry else "full", time_offset=offset)
    for when in np.arange(99.8, 100.3, 0.02):
        robot.pipeline.receiver.hear(
            "tf", make.tf(("odom", "base_link", motion_of(velocity * (when - 100))), seconds=when)
        )
    messages = make.lidar(sample, image_at) | {"points": make.cloud(table, stamped_at - offset)}
    found = robot.observe(messages, None if odometry else velocity)
    assert np.abs(skewed - still).max() > 1 and found.stamp == pytest.approx(image_at)
    np.testing.assert_allclose(found.frame.points, still, atol=0.01)


def test_time_offset_and_min_range_apply():
    sample = walks.scan(0)
    messages = make.lidar(sample) | {"points": make.cloud(make.records(sample.points), 137.0)}
    found = Robot(sensor="lidar", time_offset=-37, min_range=8).observe(messages).frame.points
    np.testing.assert_array_equal(found, sample.points[np.linalg.norm(sample.points, axis=1) > 8])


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
