"""A map as a coloured mesh, through Open3D's truncated signed distance (TSDF) grid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import open3d as o3d
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from v3reg_ros.datasets.fusion import DepthView, integrate, tsdf_grid
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.se3 import compose, invert, transform_points
from v3reg_ros.geometry.voxels import voxel_keys
from v3reg_ros.mapping.export import choose_voxel
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.sight import Shot, consult
from v3reg_ros.runtime.outputs import silenced, written_whole

MESH_SUFFIXES = (".ply", ".obj")
USUAL_VOXELS, MOST_VOXELS = 1_000_000, 5_000_000
_VOXEL_SHARE = 0.01
# Voxels along the ray. A LiDAR meets the ground at a graze.
_CAMERA_TRUNCATION, _LIDAR_TRUNCATION = 5.0, 12.0
# Further than so many median ranges, points are too noisy or too sparse to give a surface.
_FURTHEST = 3.5
_PIXELS_PER_CELL = 3
# Neighbouring depths lie on two surfaces if they differ by this ratio, or stand off their plane by this share.
_STEP, _KINK = 1.4, 0.035
_SPECK = 150
# A scan is seen as the faces of a cube.
_FACES = Rotation.from_euler("yx", [(0, 0), (90, 0), (180, 0), (270, 0), (0, 90), (0, -90)], degrees=True).as_matrix()
# Open3D's annotations rule out the arrays that it takes.
_o3d: Any = o3d


def fused_mesh(keyframes: Sequence[Keyframe], voxel: float | None = None) -> o3d.geometry.TriangleMesh:
    """Without specks, or what other keyframes saw through. voxel: metres; by default as suits the map."""
    sensed = [each for each in keyframes if each.frame.origin is not None]
    if not sensed:
        raise ValueError("a mesh needs the sensors' positions, which these clouds lack: align with --sensor-at-origin")
    voxel, origin = choose_voxel(sensed, voxel, _VOXEL_SHARE, USUAL_VOXELS, MOST_VOXELS), keyframes[0].pose[:3, 3]
    grid, furthest = tsdf_grid(voxel), _FURTHEST * float(np.median([each.median_range for each in sensed]))
    for keyframe in sensed:
        T_sensor_grid = invert(keyframe.pose) @ compose(np.eye(3), origin)
        shot, reach = Shot.of(keyframe, images=False), max(furthest, 1.5 * keyframe.median_range)
        truncation = _CAMERA_TRUNCATION if shot.is_depth_image else _LIDAR_TRUNCATION
        for depth, K, T_camera_sensor in _depth_images(shot):
            integrate(grid, (depth, K, T_camera_sensor @ T_sensor_grid), reach, truncation)
    surface = grid.extract_triangle_mesh(weight_threshold=0.5) if grid.hashmap().size() else None
    if surface is None or "indices" not in surface.triangle or not len(surface.triangle.indices):
        raise ValueError(f"the keyframes give no surface at a voxel of {voxel:g} m: give another, or export a cloud")
    points, normals = surface.vertex.positions.numpy(), surface.vertex.normals.numpy()
    order = np.argsort(voxel_keys(points, voxel / 4), kind="stable")
    points, normals, triangles = points[order], normals[order], np.argsort(order)[surface.triangle.indices.numpy()]
    kept, colors = consult(keyframes, origin, points, normals, voxel)
    triangles = _without_specks(triangles[kept[triangles].all(axis=1)], len(points))
    used, triangles = np.unique(triangles, return_inverse=True)
    mesh = o3d.geometry.TriangleMesh(
        _o3d.utility.Vector3dVector(points[used] + origin),
        _o3d.utility.Vector3iVector(triangles.reshape(-1, 3).astype(np.int32)),
    )
    if colors is not None:
        mesh.vertex_colors = _o3d.utility.Vector3dVector(colors[used] / 255)
    return mesh.compute_vertex_normals()


def write_mesh(path: Path, mesh: o3d.geometry.TriangleMesh) -> None:
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise ValueError(f"cannot write a mesh as {path.name}: name a {' or '.join(MESH_SUFFIXES)} file")
    with written_whole(path) as draft:
        draft.touch()
        with silenced():
            written = _o3d.io.write_triangle_mesh(str(draft), mesh, write_triangle_uvs=False)
        # Open3D passes over a full disk.
        with draft.open("ab") as file:
            file.write(b"\n")
            file.flush()
            file.truncate(file.tell() - 1)
        if not written:
            raise OSError(f"{path} could not be written: is the disk full?")


def _depth_images(shot: Shot) -> Iterator[DepthView]:
    points = transform_points(shot.T_view_sensor, shot.frame.points)
    focal = _PIXELS_PER_CELL / shot.ranges().cell
    for R in _FACES[: 1 if shot.is_depth_image else None]:
        seen = points @ R.T
        # The faces overlap, so that no seam is left between them.
        seen = seen[np.abs(seen[:, :2]).max(axis=1) < (3 if shot.is_depth_image else 1.05) * seen[:, 2]]
        if len(seen) > _SPECK:
            slopes = focal * seen[:, :2] / seen[:, 2:]
            (left, top), (width, height) = slopes.min(axis=0) - 1, np.ptp(slopes, axis=0).astype(int) + 3
            K = np.array([[focal, 0, -left], [0, focal, -top], [0, 0, 1]])
            yield _filled(seen, K, (height, width)), K, compose(R, np.zeros(3)) @ shot.T_view_sensor


def _filled(points: np.ndarray, K: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The depth image of points (N, 3), interpolated in inverse depth, which is linear on a plane. Edges are holes."""
    columns, rows = project(points, K, shape)[0].round().astype(np.intp).T
    inverse = np.zeros(shape, np.float32)
    inverse[rows, columns] = 1 / points[:, 2]
    known, side = (inverse > 0).astype(np.float32), 2 * _PIXELS_PER_CELL - 1
    sums, weights = (cv2.GaussianBlur(image, (side + 2, side + 2), side / 4) for image in (inverse, known))
    window = np.ones((side, side), np.uint8)
    means = sums / np.maximum(weights, 1e-12)
    nearest, furthest = cv2.dilate(inverse, window), cv2.erode(np.where(inverse > 0, inverse, np.inf), window)
    kinks = cv2.dilate((known * np.abs(means - inverse) > _KINK * inverse).view(np.uint8), window[:3, :3])
    smooth = (cv2.morphologyEx(known, cv2.MORPH_CLOSE, window) > 0) & (nearest / _STEP < furthest) & (kinks == 0)
    return np.where(smooth & (means > 0), 1 / np.maximum(means, 1e-12), 0).astype(np.float32)


def _without_specks(triangles: np.ndarray, vertices: int) -> np.ndarray:
    ends = triangles[:, :2].ravel(), triangles[:, 1:].ravel()
    pieces = connected_components(sparse.csr_matrix((np.ones(len(ends[0]), bool), ends), (vertices,) * 2), False)[1]
    sizes = np.bincount(pieces)[pieces[triangles[:, 0]]]
    return triangles[sizes >= min(_SPECK, sizes.max(initial=0))]
