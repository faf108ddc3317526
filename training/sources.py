"""Where posed frames come from: generated scenes and recordings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from v3reg_ros.datasets import open_sequence, synthetic
from v3reg_ros.datasets.cache import digest
from v3reg_ros.datasets.layouts import find_recordings
from v3reg_ros.datasets.pose_check import check_poses
from v3reg_ros.datasets.sequence import Sample
from v3reg_ros.frame import Frame
from v3reg_ros.training.augmentation import Posed

# Scene seeds start here, far from those of the demo and the tests.
_FIRST_SEED = 1_000_000
_FRAGMENT_IMAGES = 3
# In metres: how far ahead a sensor's subject lies, and how far apart two subjects may be and still overlap.
_CAMERA, _SCAN = (1.5, 2.0), (0.0, 30.0)


@dataclass(frozen=True)
class Source:
    """`draw(count, rng)` gives up to `count` views of one place. `key` differs when what it draws from does."""

    name: str
    key: str
    is_recorded: bool
    draw: Callable[[int, Generator], list[Posed]]


def generated(kind: str, assets: Path | None = None) -> Source:
    """assets: the pack that the furnished kinds need."""
    if kind in synthetic.KINDS:
        return Source(kind, kind, False, partial(_draw_generated, kind, None))
    if kind not in synthetic.ASSET_KINDS:
        raise ValueError(
            f"there is no scene kind {kind!r}: choose from {', '.join(synthetic.KINDS + synthetic.ASSET_KINDS)}"
        )
    if assets is None:
        raise ValueError(f"{kind!r} scenes need furniture: write a pack with `v3reg assets`, and give it with --assets")
    pack = synthetic.load_assets(assets)
    return Source(kind, f"{kind}-{digest(assets)[:8]}", False, partial(_draw_generated, kind, pack))


def recordings(folder: str | Path, semantics: bool, fragment: int = 1) -> list[Source]:
    """Every recording in or below a folder. With `semantics`, each has a file semantics/NAME.npy for each frame.

    fragment: so many consecutive frames are fused into each view, which takes the first one's name and pose.
    """
    return [_from_folder(path, semantics, fragment) for path in find_recordings(folder) or [Path(folder)]]


def recorded(name: str, poses: np.ndarray, load: Callable[[int], Frame], outdoor: bool) -> Source:
    """poses: (N, 4, 4) T_world_sensor of the frames that `load` gives by index."""
    if len(poses) < 2:
        raise ValueError(f"{name} has fewer than two frames with a pose: training needs true poses")
    return Source(name, digest(name, poses), True, partial(_draw_recorded, poses, load, outdoor))


def _from_folder(folder: Path, semantics: bool, fragment: int) -> Source:
    sequence = open_sequence(folder)
    posed = [index for index, pose in enumerate(sequence.poses) if pose is not None]

    def load(place: int) -> Frame:
        sample, *later = (sequence[index] for index in posed[place * fragment : (place + 1) * fragment])
        frame = _fused([sample, *later]) if fragment > 1 else sample.frame()
        return _with_semantics(frame, folder / "semantics" / f"{sample.name}.npy") if semantics else frame

    poses = np.array([sequence.poses[index] for index in posed])
    source = recorded(sequence.name, poses[::fragment], load, sequence.preset == "outdoor")
    mend = "give the depth camera's poses (x right, y down, z forward), or camera 0's in KITTI's layout"
    check_poses(str(folder), poses, lambda place: sequence[posed[place]].frame(), mend)
    return source


def _fused(samples: list[Sample]) -> Frame:
    from v3reg_ros.datasets.fragments import fuse

    if samples[0].depth is None:
        raise ValueError("only depth images are fused into fragments: set training.data.fragment to 1")
    return fuse(samples, _FRAGMENT_IMAGES)


def _draw_generated(kind: str, assets: synthetic.Assets | None, count: int, rng: Generator) -> list[Posed]:
    scene = synthetic.make_scene(kind, int(rng.integers(_FIRST_SEED, 1 << 40)), assets)
    sensor = _lidar(rng) if scene.outdoor else synthetic.draw_camera(rng)
    views = synthetic.draw_views(scene, count, sensor=sensor, person=rng.random() < 0.1)
    return [Posed(sample.frame(), pose) for sample, pose in zip(views.samples, views.poses, strict=True)]


def _lidar(rng: Generator) -> synthetic.Lidar:
    return synthetic.Lidar(
        beams=int(rng.choice([16, 32, 64], p=[0.15, 0.2, 0.65])),
        steps=int(rng.choice([1024, 1536])),
        range_noise=rng.uniform(0.7, 2),
        dropout=rng.uniform(0.5, 2.5),
    )


def _draw_recorded(
    poses: np.ndarray, load: Callable[[int], Frame], outdoor: bool, count: int, rng: Generator
) -> list[Posed]:
    """Views that look at about the same place as one drawn at random."""
    look_ahead, radius = _SCAN if outdoor else _CAMERA
    subjects = poses[:, :3] @ (0, 0, look_ahead, 1)
    apart = np.linalg.norm(subjects - subjects[rng.integers(len(poses))], axis=1)
    order = np.argsort(np.maximum(apart / radius, 1) + 0.5 * rng.random(len(poses)))
    return [Posed(load(index), poses[index]) for index in sorted(order[:count].tolist())]


def _with_semantics(frame: Frame, path: Path) -> Frame:
    mend = "give an (N, 3 + C) float array: points in the sensor's frame, then their features"
    try:
        rows = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise ValueError(f"{path} is missing or damaged: {mend}") from error
    if rows.ndim != 2 or rows.shape[1] < 4 or not len(rows) or rows.dtype.kind != "f":
        raise ValueError(f"{path} holds {rows.dtype} {rows.shape}: {mend}")
    return replace(frame, semantics=rows[KDTree(rows[:, :3]).query(frame.points)[1], 3:])
