"""Frames, clocks and memory."""

import numpy as np
import ros_messages as make
import torch
import walks
from ros_robot import Robot, second
from toy_maps import full_disk, ring, toy_keyframe
from walks import assert_near, true_base

from v3reg_ros import Registrar
from v3reg_ros.geometry.se3 import invert, motion_of, transform_points
from v3reg_ros.mapping.map_file import Snapshot
from v3reg_ros.mapping.motion import T_BODY_OPTICAL


def test_a_body_frame_where_an_optical_one_belongs_is_named_and_mended():
    robot, messages = Robot(), make.rgbd(walks.view(0), frame="/camera_link")
    links = ("base_link", "camera_link", np.eye(4)), ("camera_link", "camera_color_optical_frame", T_BODY_OPTICAL)
    found = robot.observe(messages | {"tf_static": make.tf(*links)})
    np.testing.assert_allclose(found.T_base_sensor, T_BODY_OPTICAL, atol=1e-9)
    assert "'camera_color_optical_frame'" in robot.pipeline.receiver.assembler.warnings["color"]
    unknown = Robot()
    unknown.observe(make.rgbd(walks.view(0), frame="camera_link"))
    assert "likely to 'camera_optical_frame'" in unknown.pipeline.receiver.assembler.warnings["color"]


def test_leading_slashes_are_stripped():
    found = Robot(base_frame="/base_link").observe(make.rgbd(walks.view(0), base="/base_link", frame="/rgb_optical"))
    np.testing.assert_allclose(found.T_base_sensor, T_BODY_OPTICAL, atol=1e-9)


def test_after_a_clock_jump_old_odometry_is_forgotten_and_tracking_goes_on():
    robot = Robot(tf_mode="map_to_odom")

    def send(step, seconds, static):
        odometry = {"tf": make.tf(("odom", "base_link", true_base(step)), seconds=seconds)}
        return robot.send(make.rgbd(walks.view(step), seconds) | ({} if static else {"tf_static": None}) | odometry)

    send(0, 500.0, static=True), send(2, 500.2, static=False)
    assert_near(send(0, 100.0, static=False).estimate.T_map_base, true_base(0, 0))
    assert robot.pipeline.receiver.intake.jumps == 1


VELOCITY = np.array([10.0, 0, 0, 0, 0, 0])


def swept(step):
    """A scan that is stamped at its end, as a Velodyne's is, from a car that drives straight on at 10 m/s."""
    T_world_sensor = walks.scan(0).T_world_sensor @ motion_of(VELOCITY * 0.1 * step)
    still = transform_points(invert(T_world_sensor) @ walks.scan(step).T_world_sensor, walks.scan(step).points)
    times = -0.1 * (np.arctan2(still[:, 1], still[:, 0]) / (2 * np.pi) + 0.5)
    table = make.records(still - times[:, None] * VELOCITY[:3], [(name, "f4") for name in ("x", "y", "z", "time")])
    table["time"], stamp = times, 100 + 0.1 * step
    messages = {"color": None, "color_info": None, "points": make.cloud(table, stamp)}
    return make.lidar(walks.scan(step), stamp) | messages, still


def test_a_map_that_starts_at_speed_holds_no_skewed_scan(tmp_path):
    robot = Robot(sensor="lidar", preset="outdoor", topics__color="")
    for step in range(3):
        update = robot.send(swept(step)[0])
        assert_near(update.estimate.T_map_base, motion_of(VELOCITY * 0.1 * step), metres=0.08, degrees=0.3)
        if step:
            np.testing.assert_allclose(update.observation.frame.points, swept(step)[1], atol=0.15)
    np.testing.assert_allclose(robot.pipeline.tracker.map.keyframes[0].frame.unpack().points, swept(0)[1], atol=0.15)

    robot.pipeline.save(str(tmp_path / "map"))
    again = Robot(sensor="lidar", preset="outdoor", topics__color="", map_path=str(tmp_path / "map"))
    again.send(swept(1)[0]), again.send(swept(2)[0])
    for step, pose in zip((1, 2), again.pipeline.tracker.map.trajectory()[1][3:], strict=True):
        assert_near(pose, motion_of(VELOCITY * 0.1 * step), metres=0.08, degrees=0.3)


def test_on_a_full_disk_keyframes_stay_in_memory_and_the_cause_is_told(tmp_path):
    Snapshot.of(ring(2, points=60_000)[0]).write(tmp_path / "map")
    pipeline = Robot(map_path=str(tmp_path / "map"), mapping__memory=1).pipeline
    pipeline.tracker.map.add(toy_keyframe(np.eye(4), np.random.default_rng(0), points=60_000))
    with full_disk(1000):
        pipeline.maintain()
    assert "stay in memory" in pipeline.overflow and pipeline.tracker.has_work
    pipeline.maintain()
    assert not pipeline.overflow and not pipeline.tracker.has_work
    assert [len(each.frame.unpack().points) for each in pipeline.tracker.map.keyframes.values()] == [60_000] * 3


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
