"""Clips, ready on the training device: the same ones from a cache on disk, or a stream of new ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import DataLoader

from v3reg_ros.datasets.cache import digest
from v3reg_ros.model.weights import read_tensors, write_tensors
from v3reg_ros.runtime.kernels import compile_kernels
from v3reg_ros.runtime.threads import stop_other_pools
from v3reg_ros.training.clips import Clip, ClipPlan, PackedClip
from v3reg_ros.training.config import Recipe
from v3reg_ros.training.sampling import draw_plan

_FORMAT = "v3reg-training-clip 2"


@dataclass(frozen=True)
class Preparer:
    """patch: the backbone's, in pixels."""

    recipe: Recipe
    patch: int
    device: torch.device

    def __call__(self, plans: Sequence[ClipPlan]) -> Iterator[PackedClip]:
        """In order. The recipe's workers prepare them ahead."""
        prepare = partial(ClipPlan.prepare, recipe=self.recipe, patch=self.patch)
        if not (workers := min(self.recipe.training.workers, len(plans))):
            return map(prepare, plans)
        compile_kernels()
        # A fork would wait for ever on the threads that it has left behind.
        stop_other_pools()
        loader = DataLoader(
            cast(Any, plans), None, num_workers=workers, collate_fn=prepare, multiprocessing_context="fork"
        )
        return iter(loader)


class ClipCache:
    """Prepared clips in a folder that is named for all that they depend on. The latest stay on the device."""

    def __init__(self, folder: Path, prepare: Preparer) -> None:
        model, data = prepare.recipe.model, prepare.recipe.training.data
        shape = model.kpconv.model_dump(exclude={"widths", "output", "blocks"}), len(model.kpconv.widths)
        images = model.vision.tokens, model.vision.split, prepare.patch
        settings = prepare.recipe.surface, images, shape, model.matching.patch_size, model.sage.given_width
        self.folder = folder / digest(_FORMAT, settings, data.views, data.fragment, data.augmentation)[:12]
        self.prepare, self.open = prepare, lru_cache(data.pool)(self._read)

    def missing(self, plans: Sequence[ClipPlan]) -> list[ClipPlan]:
        return [plan for plan in plans if not self._file(plan).is_file()]

    def adding(self, plans: Sequence[ClipPlan]) -> Iterator[None]:
        """Yields after each."""
        for plan, clip in zip(plans, self.prepare(plans), strict=True):
            write_tensors(self._file(plan), clip.tensors, _FORMAT, clip.facts)
            yield

    def _read(self, plan: ClipPlan) -> Clip:
        try:
            return PackedClip(*read_tensors(self._file(plan), _FORMAT)).unpack(self.prepare.device)
        except ValueError as error:
            raise ValueError(f"the cached clip {self._file(plan)} is damaged: delete it and run again") from error

    def _file(self, plan: ClipPlan) -> Path:
        return self.folder / f"{plan.source.key}-{'held' if plan.held_aside else 'train'}-{plan.number}.safetensors"


def pools(
    plans: Sequence[ClipPlan], prepare: Preparer, steps: range, rank: int, processes: int
) -> Iterator[dict[ClipPlan, Clip]]:
    """For each step, the latest clips of one process's stream. They follow from the step, so a run resumes anywhere."""
    config = prepare.recipe.training

    def count(step: int) -> int:
        return config.batch + int(step * config.data.new_clips)

    def plan(index: int) -> ClipPlan:
        rng = np.random.default_rng([config.seed, rank + index * processes, 0])
        return replace(draw_plan(plans, config.sampling, rng), number=int(rng.integers(1 << 40)))

    done = max(0, count(steps.start) - config.data.pool)
    stream = list(map(plan, range(done, count(steps.stop))))
    arriving, pool = zip(stream, prepare(stream), strict=True), dict[ClipPlan, Clip]()
    for step in steps:
        for planned, clip in itertools.islice(arriving, count(step) - done):
            pool[planned] = clip.unpack(prepare.device)
            if len(pool) > config.data.pool:
                del pool[next(iter(pool))]
        done = count(step)
        yield pool
