import pytest
import ros_messages as make
from sensor_msgs.msg import Image

from v3reg_ros.ros.messages.conversions import seconds_of
from v3reg_ros.ros.messages.intake import Intake
from v3reg_ros.ros.settings import node_config


class Sensors:
    def __init__(self, **parameters):
        self.pairs, self.jumps = [], []
        self.intake = Intake(node_config(parameters), self._note, lambda: self.jumps.append(True))

    def _note(self, bundle):
        self.pairs.append(tuple(seconds_of(each.header.stamp) for each in (bundle.color, bundle.ranging)))

    def send(self, color, ranging, role="depth"):
        arrivals = sorted([*((when, "color") for when in color), *((when, role) for when in ranging)])
        for when, name in arrivals:
            self.intake.add(name, Image(header=make.header(when)))


def ticks(count, rate=30, start=100.0):
    return [round(start + index / rate, 6) for index in range(count)]


def test_one_lost_message_does_not_shift_the_later_pairs():
    sensors = Sensors()
    sensors.send(ticks(40)[:10] + ticks(40)[11:], ticks(40, start=100.004))
    assert len(sensors.pairs) == 39
    assert all(depth - color == pytest.approx(0.004) for color, depth in sensors.pairs)


def test_a_slow_lidar_takes_the_nearest_image_of_a_fast_camera():
    sensors = Sensors(sensor="lidar")
    sensors.send(ticks(60), ticks(20, rate=10, start=100.012), "points")
    assert len(sensors.pairs) == 19
    assert all(scan - color == pytest.approx(0.012) for color, scan in sensors.pairs)


def test_stamps_too_far_apart_are_reported_with_their_skew():
    sensors = Sensors()
    for color, depth in zip(ticks(20), ticks(20, start=102.5), strict=True):
        sensors.send([color], [depth])
    assert not sensors.pairs
    assert "depth/image is stamped +2.500 s from color/image" in sensors.intake.mismatches()[0]


def test_late_and_duplicate_stamps_are_dropped_and_counted():
    sensors = Sensors()
    for when in (100.0, 100.1, 100.1, 100.05, 100.2):
        sensors.send([when], [when])
    assert [color for color, _ in sensors.pairs] == [100.0, 100.1, 100.2]
    assert sensors.intake.streams["depth"].late == 2 and not sensors.jumps and not sensors.intake.mismatches()


@pytest.mark.parametrize(("frames", "lost"), [(60, 0), (20, 4)], ids=["long", "under a second"])
def test_a_looping_bag_starts_afresh(frames, lost):
    sensors = Sensors()
    for _ in range(3):
        sensors.send(ticks(frames), ticks(frames))
    assert len(sensors.jumps) == 2 and len(sensors.pairs) == 3 * frames - 2 * lost


def test_one_stamp_from_the_far_future_does_not_block_the_rest():
    sensors = Sensors()
    sensors.send([9e8], [9e8])
    sensors.send(ticks(5), ticks(5))
    assert len(sensors.pairs) == 6


def test_stamps_that_never_advance_are_reported():
    sensors = Sensors()
    sensors.send([0.0] * 8, [0.0] * 8)
    assert "stamps on depth/image do not advance" in sensors.intake.mismatches()[0]
