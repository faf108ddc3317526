"""Small recordings on disk, in the layouts that datasets are published in, and the real ones where they are there."""

import functools
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.synthetic import Camera, Lidar, demo_sequence, street_sequence
from v3reg_ros.geometry.se3 import invert

_REAL = Path(__file__).resolve().parents[3] / "shared" / "data" / "val"


def real(name):
    if not (_REAL / name).exists():
        pytest.skip(f"the real recording {name} is absent")
    return _REAL / name


def rigid(rotation=(0, 0, 0), translation=(0, 0, 0)):
    """From a rotation vector in degrees."""
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_rotvec(rotation, degrees=True).as_matrix(), translation
    return T


def random_rigid(seed):
    random = np.random.default_rng(seed)
    return rigid(random.uniform(-100, 100, 3), random.uniform(-3, 3, 3))


@functools.cache
def room():
    """Six views of a living room, each overlapping the next."""
    sequence = demo_sequence(Camera(320, 240))
    return [sequence[index] for index in range(0, 18, 3)]


@functools.cache
def street():
    """Five scans, each a few metres after the last."""
    return list(street_sequence(5, rate=2.0, sensor=Lidar(32, 512, camera=Camera(320, 96, focal=185.0))))


def metres(depth):
    return depth / 1000 if depth.dtype == np.uint16 else np.nan_to_num(depth)


def write_3dmatch(folder, samples, step=1, sequence="seq-01"):
    (folder / sequence).mkdir(parents=True)
    np.savetxt(folder / "camera-intrinsics.txt", samples[0].intrinsics)
    for index, sample in enumerate(samples):
        stem = folder / sequence / f"frame-{index * step:06d}"
        cv2.imwrite(f"{stem}.color.png", sample.color[..., ::-1])
        cv2.imwrite(f"{stem}.depth.png", np.round(1000 * metres(sample.depth)).astype(np.uint16))
        np.savetxt(f"{stem}.pose.txt", sample.T_world_sensor)
    return folder


def write_official_lists(folder, truths):
    """truths: T_i_j by (i, j). Each pair's information is that of a unit cube's corners, 2 m ahead."""
    corners = np.mgrid[:2, :2, 2:4].reshape(3, -1).T.astype(float)
    folder.mkdir(parents=True)
    for name, matrix in (("gt.log", lambda T: T), ("gt.info", lambda _: information(corners))):
        with (folder / name).open("w") as file:
            for (i, j), T in truths.items():
                file.write(f"{i}\t {j}\t 60\t\n")
                np.savetxt(file, matrix(T), delimiter="\t")


def information(points):
    """The matrix of `gt.info`: how far points move for a translation and the vector part of a quaternion."""
    jacobians = [np.hstack([np.eye(3), 2 * np.cross(point, np.eye(3))]) for point in points]
    return sum(J.T @ J for J in jacobians)


def write_kitti(root, samples, name="08", offset=(0.06, 0.0, 0.003)):
    """offset: of the colour camera from camera 0, in whose frame KITTI gives its poses."""
    folder = root / "sequences" / name
    for part in (folder / "velodyne", folder / "image_2", root / "poses"):
        part.mkdir(parents=True, exist_ok=True)
    shift = rigid(translation=offset)
    T_camera0_lidar = invert(shift) @ samples[0].T_camera_sensor
    rows = {"P2": samples[0].intrinsics @ shift[:3], "Tr": T_camera0_lidar[:3]}
    (folder / "calib.txt").write_text("".join(f"{key}: {' '.join(map(str, it.ravel()))}\n" for key, it in rows.items()))
    cameras = np.array([sample.T_world_sensor for sample in samples]) @ invert(T_camera0_lidar)
    np.savetxt(root / "poses" / f"{name}.txt", (invert(cameras[0]) @ cameras)[:, :3].reshape(-1, 12))
    np.savetxt(folder / "times.txt", [sample.stamp for sample in samples])
    for index, sample in enumerate(samples):
        np.pad(sample.points, ((0, 0), (0, 1))).astype("<f4").tofile(folder / "velodyne" / f"{index:06d}.bin")
        cv2.imwrite(str(folder / "image_2" / f"{index:06d}.png"), sample.color[..., ::-1])
    return root
