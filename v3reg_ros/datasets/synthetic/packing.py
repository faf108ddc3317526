"""Shrinks furniture libraries and RGB-D photographs into the one file that `Assets` reads."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import open3d as o3d
from scipy.spatial import cKDTree

from v3reg_ros.datasets.synthetic.assets import UV_STEPS, VERSION, VERTEX_STEPS
from v3reg_ros.datasets.synthetic.catalog import Entry, Surface, read_library
from v3reg_ros.datasets.synthetic.embree import Tracer

_FACES = {"small": 700, "switch": 150, "screen": 900, "chair": 1800, "sofa": 3500, "bed": 4000, "floor": 3000}
_USUAL_FACES = 2200
_SPOTS = 60
_PHOTO_SIZE, _DEPTH_SIZE = (576, 432), (224, 168)
# NYU's images have a white margin.
_MARGIN = 0.02


def pack_assets(furniture: Path, photos: Path, output: Path, report: Callable[[str], None] = print) -> None:
    """Pack every .sh3f file in `furniture`, and every frame under `photos`, which has the 3DMatch layout."""
    libraries, frames = sorted(furniture.glob("*.sh3f")), sorted(photos.rglob("*.color.*"))
    if not libraries:
        raise ValueError(f"{furniture} holds no .sh3f file: give the folder of Debian's sweethome3d-furniture")
    if not frames:
        raise ValueError(f"{photos} holds no *.color.jpg or *.color.png: give frames in the 3DMatch layout")
    arrays: dict[str, np.ndarray] = {}
    for index, frame in enumerate(frames):
        arrays[f"photo/{index}"], arrays[f"depth/{index}"] = _pack_photo(frame)
    models: list[dict] = []
    textures: dict[bytes, int] = {}
    for library in libraries:
        for entry in read_library(library):
            models.append(_pack_model(entry, f"model/{len(models)}", arrays, textures))
        report(f"{library.name}: {len(models)} models so far")
    index_ = {"version": VERSION, "models": models, "textures": len(textures), "photos": len(frames)}
    index_["photo_credit"] = f"The frames of {photos.resolve().name}, under the terms of their data set"
    arrays["index"] = np.frombuffer(json.dumps(index_).encode(), np.uint8)
    partial = output.with_name(output.name + ".partial")
    with partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    partial.replace(output)


def _pack_photo(path: Path) -> tuple[np.ndarray, np.ndarray]:
    depth_path = path.with_name(path.name.split(".color.")[0] + ".depth.png")
    color, depth = cv2.imread(str(path)), cv2.imread(str(depth_path), cv2.IMREAD_UNCHANGED)
    if color is None or depth is None:
        raise ValueError(f"{path} or {depth_path.name} is not a readable image: mend or remove the frame")
    color, depth = (_trim(image) for image in (color, depth))
    color = cv2.resize(color, _PHOTO_SIZE, interpolation=cv2.INTER_AREA)
    # The photograph's own grain would be the same in every view of it.
    color = cv2.fastNlMeansDenoisingColored(color, None, 3, 6, 5, 11)
    depth = cv2.resize(depth, _DEPTH_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
    return _jpeg(color, 86), cv2.imencode(".png", depth // 4, [cv2.IMWRITE_PNG_COMPRESSION, 9])[1]


def _trim(image: np.ndarray) -> np.ndarray:
    rows, columns = (round(_MARGIN * side) for side in image.shape[:2])
    return image[rows : image.shape[0] - rows, columns : image.shape[1] - columns]


def _jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]


def _pack_model(entry: Entry, key: str, arrays: dict[str, np.ndarray], textures: dict[bytes, int]) -> dict:
    # Glass is left out, so that what is behind it shows.
    surfaces = [surface for surface in entry.surfaces if surface.opacity > 0.6] or entry.surfaces
    areas = np.array([np.linalg.norm(_cross(surface.corners), axis=1).sum() / 2 for surface in surfaces])
    shares = np.sqrt(np.sqrt(areas) * [len(surface.corners) for surface in surfaces])
    budgets = _FACES.get(entry.role, _USUAL_FACES) * shares / shares.sum()
    vertices: list[np.ndarray] = []
    parts, faces, uv = [], [], [np.zeros((0, 3, 2))]
    for surface, area, budget in zip(surfaces, areas, budgets, strict=True):
        points, triangles = _decimate(surface.corners, max(int(budget), 24), float(entry.size.max()))
        if not len(triangles):
            continue
        texture = _pack_texture(surface.image, arrays, textures) if np.ptp(surface.uv, axis=(0, 1)).any() else -1
        if texture >= 0:
            uv.append(_transfer_uv(surface, points[triangles]))
        look = {"color": surface.color, "specular": surface.specular, "texture": texture}
        parts.append({"faces": len(triangles), "share": round(area / areas.sum(), 3), **look})
        faces.append(triangles + sum(map(len, vertices)))
        vertices.append(points)
    points, triangles = np.concatenate(vertices), np.concatenate(faces)
    steps = np.round(points / entry.size * VERTEX_STEPS)
    # Differences along the arrays compress to half the size of the values.
    arrays[f"{key}/vertices"] = np.diff(steps.T, prepend=0).astype(np.int16)
    arrays[f"{key}/faces"] = np.diff(triangles.ravel(), prepend=0).astype(np.int32)
    arrays[f"{key}/uv"] = np.clip(np.round(np.concatenate(uv) * UV_STEPS), -32767, 32767).astype(np.int16)
    arrays[f"{key}/spots"] = _spots(points, triangles).astype(np.float16)
    return {"name": entry.name, "role": entry.role, "credit": entry.credit, "size": entry.size.tolist(), "parts": parts}


def _pack_texture(encoded: bytes, arrays: dict[str, np.ndarray], textures: dict[bytes, int]) -> int:
    digest = hashlib.sha1(encoded).digest()
    if digest not in textures:
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR) if encoded else None
        if image is None:
            return -1
        size = [min(side, 256) for side in image.shape[1::-1]]
        arrays[f"texture/{len(textures)}"] = _jpeg(cv2.resize(image, size, interpolation=cv2.INTER_AREA), 78)
        textures[digest] = len(textures)
    return textures[digest]


def _cross(corners: np.ndarray) -> np.ndarray:
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _decimate(corners: np.ndarray, budget: int, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Vertices, in the order of their first use, and at most about `budget` faces."""
    triangles = np.arange(3 * len(corners), dtype=np.int32).reshape(-1, 3)
    mesh = o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(corners.reshape(-1, 3)), o3d.utility.Vector3iVector(triangles)
    )
    mesh = mesh.simplify_vertex_clustering(size / (1500 if len(corners) < 10 * budget else 300))
    if len(mesh.triangles) > budget:
        mesh = mesh.simplify_quadric_decimation(budget)
    points, triangles = np.asarray(mesh.vertices), np.asarray(mesh.triangles)
    # Collapsing an edge of a thin sheet can throw its vertex far away.
    points = np.clip(np.nan_to_num(points), corners.min(axis=(0, 1)), corners.max(axis=(0, 1)))
    triangles = triangles[np.lexsort(np.round(points[triangles[:, 0]] / size * 12).T)]
    used, first, inverse = np.unique(triangles, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return points[used[order]], np.argsort(order)[inverse].reshape(-1, 3)


def _transfer_uv(surface: Surface, corners: np.ndarray) -> np.ndarray:
    """Each new face continues the texture map of the old face that is nearest to it."""
    nearest = cKDTree(surface.corners.mean(axis=1)).query(corners.mean(axis=1))[1]
    old, uv = surface.corners[nearest], surface.uv[nearest]
    weights = (corners - old[:, :1]) @ np.linalg.pinv(old[:, 1:] - old[:, :1], 1e-3)
    moved = uv[:, :1] + weights @ (uv[:, 1:] - uv[:, :1])
    return moved - np.floor(moved.mean(axis=1, keepdims=True))


def _spots(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(S, 4) places where a thing can stand and be seen, from above or from the front: x, y, z and headroom."""
    corners, rng = vertices[faces], np.random.default_rng(0)
    cross = _cross(corners)
    area = np.linalg.norm(cross, axis=1)
    area *= (abs(cross[:, 2]) > 0.95 * area) & (corners[:, 0, 2] > 0.04)
    if area.sum() < 0.1:
        return np.zeros((0, 4))
    chosen = corners[rng.choice(len(area), 8 * _SPOTS, p=area / area.sum())]
    points = np.einsum("nc,ncd->nd", rng.dirichlet(np.ones(3), len(chosen)), chosen)
    tracer = Tracer(vertices, faces)
    headroom = np.minimum(tracer.cast(points + (0, 0, 0.003), np.array([0, 0, 1]))[0], 9)
    ring = points[:, None] + 0.06 * np.array([[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1]])
    level = (abs(tracer.cast(ring, np.array([0, 0, -1]))[0] - 0.06) < 0.02).all(axis=1)
    seen = (headroom == 9) | np.isinf(tracer.cast(points + (0, 0, 0.08), np.array([0, 1, 0]))[0])
    return np.column_stack([points, headroom])[level & seen & (headroom > 0.12)][:_SPOTS]
