"""Benchmarks on fragments: 3DMatch, 3DLoMatch and RGBD-ZeroMatch."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from v3reg_ros.datasets.clouds import INDOOR_RADIUS, overlap
from v3reg_ros.datasets.fragments import Fragments, OfficialPair, read_official_pairs
from v3reg_ros.datasets.zeromatch import BASE_OVERLAP, LEVELS, shared_points, thin_overlap
from v3reg_ros.evaluation.benchmark import Benchmark, Pair, Problem
from v3reg_ros.evaluation.metrics import OFFICIAL_RULE, V3REG_RULE
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import invert

_PUBLISHED_SCENES = 8
_THINNED = (
    "ZeroMatch thins the shared region without shrinking it: 20 to 30% of the source still lies on the target, "
    "and the images are whole. That is far easier than views whose true overlap is the same figure."
)


def fragment_benchmark(folder: Path, name: str, lists: Path | None = None, views: int = 5) -> Benchmark:
    """The official pairs of `name`, 3DMatch or 3DLoMatch, for the scenes in `folder`.

    lists: holds each scene's `gt.log` and `gt.info`, if not `folder/benchmarks/name`.
    """
    pairs, fused, unjudged = [], [], []
    for scene, truth in _find_lists(folder, name, lists).items():
        fragments = Fragments(folder / scene, views)
        fused += [fragments.fused] if (folder / scene).is_dir() else []
        for it in read_official_pairs(truth):
            pairs.append(Pair(scene, name, str(it.source), str(it.target), functools.partial(_load, fragments, it)))
            unjudged += [] if it.information[0, 0] else [pairs[-1]]
    if not fused:
        raise ValueError(f"{folder} has no folder for a listed scene such as {pairs[0].scene}: give the one above them")
    notes = [f"Fragments are fused from their frames, and carry {views} images each."] if any(fused) else []
    if not all(fused):
        notes.append(f"In {fused.count(False)} of {len(fused)} scenes, fragments are files, matched by shape alone.")
    notes += [
        f"gt.info holds only zeros for {pair}. As in published tables, the official rule counts it as a miss."
        for pair in unjudged
    ]
    if len(fused) < _PUBLISHED_SCENES:
        notes.append(f"Only {len(fused)} of the 8 test scenes: not comparable with published tables.")
    has_images = all(fused) and views > 0
    return Benchmark(name, "indoor", pairs, (OFFICIAL_RULE, V3REG_RULE), tuple(notes), has_images=has_images)


def zeromatch_benchmark(
    base: Benchmark, levels: tuple[float, ...] = LEVELS, seeds: int = 5, first_seed: int = 0
) -> Benchmark:
    """Each level under each seed, for the pairs of a 3DLoMatch benchmark whose source is 20 to 30% shared."""
    pairs, chosen = [], 0
    for pair in base.pairs:
        try:
            problem = pair.load()
        except (OSError, ValueError):
            # Whether it would qualify is unknown. It stays, so that the run counts it as missing.
            pairs.append(pair)
            continue
        shared = shared_points(problem.source, problem.target, problem.truth)
        if len(shared) and BASE_OVERLAP[0] <= shared.mean() <= BASE_OVERLAP[1]:
            chosen += 1
            for level in levels:
                for seed in range(first_seed, first_seed + seeds):
                    load = functools.partial(
                        _thinned, pair.load, shared, level, [seed, int(pair.source), int(pair.target)]
                    )
                    pairs.append(replace(pair, band=f"{100 * level:g}%", seed=seed, load=load))
    if not chosen:
        raise ValueError("no 3DLoMatch pair whose fragments are there overlaps by 20 to 30%: add more scenes")
    count = f"Base pairs: {chosen}. Seeds: {seeds}. Intervals are as wide as for the base pairs alone."
    return replace(
        base,
        title="RGBD-ZeroMatch",
        pairs=pairs,
        rules=(V3REG_RULE, OFFICIAL_RULE),
        notes=(_THINNED, count, *base.notes),
    )


def _find_lists(folder: Path, name: str, lists: Path | None) -> dict[str, Path]:
    # 3DMatch's own download keeps `<scene>-evaluation` beside each scene.
    places = [lists / name, lists] if lists else [folder / "benchmarks" / name] + [folder] * (name == "3DMatch")
    for place in places:
        if found := sorted(place.glob("*/gt.log")):
            return {path.parent.name.removesuffix("-evaluation"): path.parent for path in found}
    raise ValueError(f"there is no <scene>/gt.log in {places[0]}: give the folder of the {name} lists with --truth")


@functools.lru_cache(maxsize=80)
def _recent(fragments: Fragments, number: int) -> Frame:
    """Room for the largest scene, so that each fragment is made once and memory stays bounded."""
    return fragments.load(number)


def _load(fragments: Fragments, official: OfficialPair) -> Problem:
    source, target = _recent(fragments, official.source), _recent(fragments, official.target)
    truth = official.T_target_source
    problem = Problem(
        source, target, truth, overlap(source.points, target.points, truth, INDOOR_RADIUS), official.information
    )
    T_world_source, T_world_target = fragments.pose(official.source), fragments.pose(official.target)
    if T_world_source is not None and T_world_target is not None:
        error = problem.error(invert(T_world_target) @ T_world_source)
        apart = error.rmse if error.official_rmse is None else error.official_rmse
        if apart >= OFFICIAL_RULE.limits["official_rmse"]:
            raise ValueError(
                f"the frames' poses put fragments {official.source} and {official.target} of {fragments.folder} "
                f"{apart:.2f} m from where gt.log does: is a sequence missing or renumbered?"
            )
    return problem


def _thinned(load: Callable[[], Problem], shared: np.ndarray, level: float, seed: list[int]) -> Problem:
    problem = load()
    return replace(
        problem, source=thin_overlap(problem.source, shared, level, np.random.default_rng(seed)), overlap=level
    )
