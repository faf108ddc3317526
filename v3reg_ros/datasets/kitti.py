"""KITTI's odometry and raw layouts. Points and poses are the LiDAR's, and the world's z is up."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.files import as_numbers, read_color, read_fields, read_scan, read_table, read_text
from v3reg_ros.datasets.sequence import Sample, Sequence
from v3reg_ros.datasets.trajectories import read_kitti_poses
from v3reg_ros.geometry.se3 import as_rigid, invert

_EARTH_RADIUS = 6378137.0
_SCANS_PER_SECOND = 10
# The left colour camera, or else the left grey one.
_CAMERAS = (2, 0)

# A camera's folder of images, its matrix, and T_camera_lidar.
_Camera = tuple[Path, np.ndarray, np.ndarray]


def holds_kitti_odometry(folder: Path) -> bool:
    return (folder / "velodyne").is_dir()


def holds_kitti_raw(folder: Path) -> bool:
    return (folder / "velodyne_points").is_dir()


def open_kitti_odometry(folder: Path) -> Sequence:
    """A folder such as `sequences/04`. Its truth is `poses/04.txt`, or its own `poses.txt`."""
    scans = _list_scans(folder / "velodyne")
    calibration = _Calibration(folder / "calib.txt")
    T_rectified_lidar = as_rigid(calibration.matrix("Tr", 3, 4), f"Tr in {calibration.path}")
    camera = None
    for number in _CAMERAS:
        if camera is None and (images := folder / f"image_{number}").is_dir():
            camera = _camera(images, calibration.matrix(f"P{number}", 3, 4), T_rectified_lidar)

    times = folder / "times.txt"
    stamps = _by_frame(read_table(times, 1)[:, 0], scans, times) if times.exists() else _nominal_stamps(scans)
    poses: dict[int, np.ndarray] = {}
    for path in (folder.parent.parent / "poses" / f"{folder.name}.txt", folder / "poses.txt"):
        if not poses and path.exists():
            poses = _by_frame(invert(T_rectified_lidar) @ read_kitti_poses(path) @ T_rectified_lidar, scans, path)
    sequence = _sequence(f"kitti-{folder.name}", scans, camera, stamps, poses.get)
    return replace(sequence, reference=tuple(invert(T_rectified_lidar)[:3, 3]))


def open_kitti_raw(folder: Path) -> Sequence:
    """A `*_sync` drive, whose calibration files lie in the day's folder above. Poses come from its GPS."""
    scans = _list_scans(folder / "velodyne_points" / "data")
    day = folder if (folder / "calib_velo_to_cam.txt").exists() else folder.parent
    camera = None
    for number in _CAMERAS:
        if camera is None and (images := folder / f"image_0{number}" / "data").is_dir():
            cameras = _Calibration(day / "calib_cam_to_cam.txt")
            rectify = np.eye(4)
            rectify[:3, :3] = cameras.matrix("R_rect_00", 3, 3)
            T_rectified_lidar = rectify @ _Calibration(day / "calib_velo_to_cam.txt").transform()
            camera = _camera(images, cameras.matrix(f"P_rect_0{number}", 3, 4), T_rectified_lidar)

    times = folder / "velodyne_points" / "timestamps.txt"
    stamps = _read_dates(times, scans) if times.exists() else _nominal_stamps(scans)
    packets = {number: folder / "oxts" / "data" / f"{scan.stem}.txt" for number, scan in scans.items()}
    packets = {number: path for number, path in packets.items() if path.exists()}
    poses: dict[int, np.ndarray] = {}
    if packets:
        T_imu_lidar = invert(_Calibration(day / "calib_imu_to_velo.txt").transform())
        T_earth_lidar = _gps_poses(np.array([read_table(path, 30)[0] for path in packets.values()])) @ T_imu_lidar
        poses = dict(zip(packets, invert(T_earth_lidar[0]) @ T_earth_lidar, strict=True))
    return replace(_sequence(folder.name, scans, camera, stamps, poses.get), rough_poses=True)


class _Calibration:
    """A file of `name: numbers` lines."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ValueError(f"{path} is missing: it comes with KITTI's calibration download")
        self.path = path
        self._lines = {
            fields[0].rstrip(":"): (line, [field for field in fields[1:] if field != ":"])
            for line, fields in read_fields(path)
        }

    def matrix(self, name: str, rows: int, columns: int) -> np.ndarray:
        if name not in self._lines:
            raise ValueError(f"{self.path} has no line `{name}:`: use the file from KITTI's calibration download")
        line, fields = self._lines[name]
        return as_numbers(fields, rows * columns, self.path, line).reshape(rows, columns)

    def transform(self) -> np.ndarray:
        return as_rigid(np.hstack([self.matrix("R", 3, 3), self.matrix("T", 3, 1)]), str(self.path))


def _camera(images: Path, projection: np.ndarray, T_rectified_lidar: np.ndarray) -> _Camera:
    # A projection matrix's last column is the camera's offset from camera 0, in pixels.
    K = projection[:, :3]
    T_camera_rectified = np.eye(4)
    T_camera_rectified[:3, 3] = np.linalg.solve(K, projection[:, 3])
    return images, K, T_camera_rectified @ T_rectified_lidar


def _list_scans(folder: Path) -> dict[int, Path]:
    scans = {int(path.stem): path for path in folder.glob("*.bin") if path.stem.isdecimal()}
    if not scans:
        raise ValueError(f"{folder} holds no scan such as 000000.bin: use KITTI's synced, binary download")
    return dict(sorted(scans.items()))


def _by_frame(rows: np.ndarray, scans: dict[int, Path], path: Path) -> dict[int, np.ndarray]:
    if max(scans) >= len(rows):
        raise ValueError(f"{path} has {len(rows)} rows, but rows go by frame number and there is a scan {max(scans)}")
    return {number: rows[number] for number in scans}


def _nominal_stamps(scans: dict[int, Path]) -> dict[int, np.ndarray]:
    return {number: np.array(number / _SCANS_PER_SECOND) for number in scans}


def _read_dates(path: Path, scans: dict[int, Path]) -> dict[int, np.ndarray]:
    # A scan that the recorder dropped leaves a blank line, so lines go by frame number.
    stamps = {}
    for number, text in _by_frame(np.array(read_text(path).splitlines()), scans, path).items():
        try:
            date = np.datetime64(str(text).strip() or "blank", "ns")
        except ValueError:
            raise ValueError(f"{path}, line {number + 1}: give a time such as 2011-09-26 13:08:24.957") from None
        stamps[number] = np.array(date.astype(np.int64) / 1e9)
    return stamps


def _gps_poses(packets: np.ndarray) -> np.ndarray:
    """T_earth_imu (N, 4, 4) on a Mercator map, from latitude, longitude, altitude, roll, pitch and yaw."""
    latitude, longitude = np.radians(packets[:, :2]).T
    radius = _EARTH_RADIUS * np.cos(latitude[0])
    poses = np.tile(np.eye(4), (len(packets), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("xyz", packets[:, 3:6]).as_matrix()
    poses[:, :3, 3] = np.stack([radius * longitude, radius * np.arctanh(np.sin(latitude)), packets[:, 2]], axis=1)
    return poses


def _sequence(
    name: str,
    scans: dict[int, Path],
    camera: _Camera | None,
    stamps: dict[int, np.ndarray],
    pose: Callable[[int], np.ndarray | None],
) -> Sequence:
    folder, K, T_camera_lidar = camera or (None, None, None)
    images = {path.stem: path for path in folder.iterdir() if path.stem.isdecimal()} if folder else {}
    numbers = [number for number, scan in scans.items() if camera is None or scan.stem in images]
    names = tuple(scans[number].stem for number in numbers)

    def load(index: int) -> Sample:
        number = numbers[index]
        return Sample(
            names[index],
            float(stamps[number]),
            read_color(images[names[index]]) if camera else None,
            points=read_scan(scans[number]),
            intrinsics=K,
            T_camera_sensor=T_camera_lidar,
            T_world_sensor=pose(number),
        )

    incomplete = tuple(sorted(({scan.stem for scan in scans.values()} | images.keys()) - set(names)))
    times = tuple(float(stamps[number]) for number in numbers)
    return Sequence(name, "outdoor", names, times, tuple(map(pose, numbers)), load, incomplete)
