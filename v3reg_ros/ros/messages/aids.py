"""The robot's odometry and IMU, as priors at a frame's stamp. Both are optional, so no frame waits for them."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.geometry.se3 import invert, motion_of, move_twist, twist_of
from v3reg_ros.mapping.level import Level
from v3reg_ros.ros.messages.conversions import frame_of, matrix_of, seconds_of
from v3reg_ros.ros.messages.transforms import LATEST, Transforms
from v3reg_ros.ros.settings import NodeConfig

_KEPT = 4000
# Seconds: over which a velocity is taken, and how far samples may lie from a stamp or from each other.
_SPAN, _NEAR = 0.1, 0.25
_GRAVITY = 9.81
# Seconds over which the accelerometer is averaged, and radians to which that, or an IMU's own attitude, is good.
_AVERAGED, _MEAN_DEVIATION, _ATTITUDE_DEVIATION = 1.0, 0.05, 0.02


class Aid(NamedTuple):
    """As in an `Observation`. twist: (6,) of the sensor by the odometry. spin: (3,) of the sensor by the gyroscope."""

    T_wheels_base: np.ndarray | None = None
    R_gyro_base: np.ndarray | None = None
    level: Level | None = None
    twist: np.ndarray | None = None
    spin: np.ndarray | None = None

    def velocity(self, otherwise: np.ndarray | None) -> np.ndarray | None:
        """The best that is known of the sensor's twist (6,) a second."""
        twist = otherwise if self.twist is None else self.twist
        return twist if twist is None or self.spin is None else np.concatenate([twist[:3], self.spin])


class Aids:
    """`hear` only takes note, because an IMU sends hundreds of messages a second. warnings: by role."""

    def __init__(self, config: NodeConfig, transforms: Transforms, warnings: dict[str, str]) -> None:
        self._config, self._transforms, self._warnings = config, transforms, warnings
        self._heard: dict[str, deque[tuple[float, Any]]] = {role: deque(maxlen=_KEPT) for role in config.aids}
        self._attitude, self._turned_until, self._force = np.eye(3), -np.inf, np.zeros(3)

    def hear(self, role: str, message: Any) -> None:
        heard, stamp = self._heard[role], seconds_of(message.header.stamp)
        if heard and stamp < heard[-1][0] - _NEAR:
            heard.clear()
        if not heard or stamp > heard[-1][0]:
            heard.append((stamp, message))

    def at(self, stamp: float, T_base_sensor: np.ndarray) -> Aid:
        aid = Aid()
        for role, topic in self._config.aids.items():
            try:
                aid = aid._replace(**(self._wheels if role == "odometry" else self._imu)(stamp, T_base_sensor))
                self._warnings.pop(role, None)
            except ValueError as error:
                self._warnings[role] = f"{topic} is not used: {error}"
        return aid

    def _between(self, role: str, start: float, end: float) -> list[tuple[float, Any]]:
        """The samples from the last one before a time to the first one after another."""
        found: list[tuple[float, Any]] = []
        # The copy is made in one step, while messages go on arriving.
        for sample in reversed(self._heard[role].copy()):
            if sample[0] >= end:
                del found[:-1]
            found.append(sample)
            if sample[0] <= start and len(found) > 1:
                break
        if not found:
            raise ValueError("it has sent no message")
        if abs(gap := min((when - end for when, _ in found), key=abs)) > _NEAR:
            raise ValueError(f"its nearest stamp is {gap:+.1f} s from the frame's")
        return found[::-1]

    def _wheels(self, stamp: float, T_base_sensor: np.ndarray) -> dict[str, Any]:
        samples = self._between("odometry", stamp - _SPAN, stamp)
        base, ends = self._config.base_frame, (samples[0], samples[max(len(samples) - 2, 0)], samples[-1])
        T_child_base = self._transforms.lookup(samples[-1][1].child_frame_id.lstrip("/") or base, base, LATEST)
        (first, T_first), (before, T_before), (last, T_last) = (
            (when, matrix_of(message.pose.pose) @ T_child_base) for when, message in ends
        )
        if first == last:
            return {"T_wheels_base": T_last}
        pose = T_last @ motion_of(twist_of(invert(T_before) @ T_last) * (stamp - last) / (last - before))
        twist = twist_of(invert(T_first) @ T_last) / (last - first)
        return {"T_wheels_base": pose, "twist": move_twist(invert(T_base_sensor), twist)}

    def _imu(self, stamp: float, T_base_sensor: np.ndarray) -> dict[str, Any]:
        continues = -np.inf < self._turned_until <= stamp
        since, self._turned_until = self._turned_until if continues else stamp - _SPAN, -np.inf
        samples = self._between("imu", min(since, stamp - _SPAN), stamp)
        R_base_imu = self._transforms.lookup(self._config.base_frame, frame_of(samples[-1][1].header), LATEST)[:3, :3]
        vectors = [(each.angular_velocity, each.linear_acceleration) for _, each in samples]
        rates, forces = (np.array([[(v.x, v.y, v.z) for v in pair] for pair in vectors]) @ R_base_imu.T).swapaxes(0, 1)
        if not (np.isfinite(rates).all() and np.isfinite(forces).all()):
            raise ValueError("it holds NaN or infinity")
        times = np.array([when for when, _ in samples])
        # Each sample holds from halfway to the one before until halfway to the next.
        borders = np.concatenate([[since], np.clip((times[1:] + times[:-1]) / 2, since, stamp), [stamp]])
        attitudes = [self._attitude]
        for turn in Rotation.from_rotvec(rates * np.diff(borders)[:, None]).as_matrix():
            attitudes.append(attitudes[-1] @ turn)
        force = (np.array(attitudes[1:]) @ forces[..., None])[..., 0].mean(axis=0)
        self._force = force + (self._force - force) * np.exp((since - stamp) / _AVERAGED) * continues
        self._attitude, self._turned_until = attitudes[-1], stamp
        R_sensor_base, nearest = T_base_sensor[:3, :3].T, samples[int(np.abs(times - stamp).argmin())][1]
        level = self._level(nearest, R_base_imu)
        found: dict[str, Any] = {"level": level and Level(R_sensor_base @ level.up, level.deviation)}
        # A covariance that starts with -1 marks what the IMU does not measure.
        if nearest.angular_velocity_covariance[0] != -1:
            found["spin"] = R_sensor_base @ rates[times >= min(stamp - _SPAN, times[-1])].mean(axis=0)
            unbroken = np.diff([since, *times]).max() <= _NEAR
            found["R_gyro_base"] = self._attitude if unbroken else None
        return found

    def _level(self, message: Any, R_base_imu: np.ndarray) -> Level | None:
        """In the base's frame."""
        force = float(np.linalg.norm(self._force))
        # A Livox reports acceleration in units of gravity.
        ratio = force / (_GRAVITY if force > 3 else 1)
        mean = None
        if message.linear_acceleration_covariance[0] != -1 and 0.5 < ratio < 1.5:
            # What makes the force longer than gravity may as well have tilted it.
            deviation = max(_MEAN_DEVIATION, abs(ratio**2 - 1) ** 0.5 / 2)
            mean = Level(self._attitude.T @ self._force / force, deviation)
        q = message.orientation
        quaternion = np.array([q.x, q.y, q.z, q.w])
        # Many drivers that have no attitude leave the default quaternion, and do not mark it.
        if message.orientation_covariance[0] == -1 or not abs(quaternion @ quaternion - 1) < 0.1 or q.w == 1:
            return mean
        own = Level(R_base_imu @ Rotation.from_quat(quaternion).as_matrix()[2], _ATTITUDE_DEVIATION)
        if mean and own.up @ mean.up < 0:
            raise ValueError("its orientation and its acceleration disagree on which way is up: see REP 145")
        return own
