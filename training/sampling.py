"""Which views and pairs each step trains on. Every draw follows from its number, so a run can resume anywhere."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from v3reg_ros.training.clips import Clip, ClipPlan
from v3reg_ros.training.config import DataConfig, SamplingConfig
from v3reg_ros.training.sources import Source, generated
from v3reg_ros.training.views import PreparedView

_TRIES = 50
# Of the groups that lose images, the share in which each view does so by its own chance.
_PARTLY_BLIND = 0.2


@dataclass(frozen=True)
class Group:
    """Views of one place, and the pairs among them. Each view is encoded once, for all of its pairs."""

    views: tuple[PreparedView, ...]
    pairs: tuple[tuple[int, int], ...]
    seed: int


def plan_clips(
    data: DataConfig, recorded: Sequence[Source], held_out: Sequence[Source], assets: Path | None = None
) -> tuple[list[ClipPlan], list[ClipPlan]]:
    """The clips to train on, and those to validate on.

    Validation takes the held-out recordings. Without any, it takes new generated scenes and new draws from the
    training recordings: on generated scenes alone, training on a user's recordings would seem to gain nothing.
    """
    kinds = {generated(kind, assets): count for kind, count in data.generated.items()}
    scenes = [ClipPlan(source, number) for source, count in kinds.items() for number in range(count)]
    training = scenes + [ClipPlan(source, number) for source in recorded for number in range(data.clips_per_recording)]
    if not training:
        raise ValueError("there is nothing to train on: give a folder or bag, or training.data.generated")
    groups, count = [held_out] if held_out else [[plan.source for plan in scenes], recorded], data.validation_clips
    sources = [like[number * len(like) // count] for like in groups if like for number in range(count)]
    return training, [ClipPlan(source, number, held_aside=True) for number, source in enumerate(sources)]


@dataclass(frozen=True)
class Groups:
    """An endless list of groups."""

    plans: Sequence[ClipPlan]
    open_clip: Callable[[ClipPlan], Clip]
    config: SamplingConfig
    seed: int

    def __getitem__(self, number: int) -> Group:
        rng = np.random.default_rng([self.seed, number])
        for _ in range(_TRIES):
            clip = self.open_clip(draw_plan(self.plans, self.config, rng))
            if (group := draw_group(clip, self.config, rng)) is not None:
                return group
        raise ValueError(
            f"none of {_TRIES} clips has two views that overlap by {self.config.overlap[0]:.0%}: "
            "check that the poses are sensor-to-world, in metres"
        )


def draw_plan(plans: Sequence[ClipPlan], config: SamplingConfig, rng: Generator) -> ClipPlan:
    recorded = rng.random() < config.recorded
    like = [plan for plan in plans if plan.source.is_recorded == recorded] or plans
    return like[int(rng.integers(len(like)))]


def draw_group(clip: Clip, config: SamplingConfig, rng: Generator) -> Group | None:
    """None if no two views overlap enough."""
    low, high = config.overlap
    odds = (clip.overlaps >= max(low, 1e-9)) * np.where(clip.overlaps > high, max(config.above_band, 1e-9), 1.0)
    if not odds.any():
        return None
    chosen = list(divmod(int(rng.choice(odds.size, p=odds.ravel() / odds.sum())), len(odds)))
    while len(chosen) < config.views:
        # The power favours a view that pairs with all the chosen ones.
        ties = odds[chosen].sum(axis=0) ** 3
        ties[chosen] = 0
        if not ties.any():
            break
        chosen.append(int(rng.choice(len(ties), p=ties / ties.sum())))
    views = [clip.views[index] for index in chosen]
    if rng.random() < config.drop_camera:
        chance = 0.5 if rng.random() < _PARTLY_BLIND else 1
        views = [view.without_camera() if rng.random() < chance else view for view in views]
    every = itertools.combinations(range(len(views)), 2)
    pairs = tuple((i, j) for i, j in every if odds[chosen[i], chosen[j]] or rng.random() < config.unrelated)
    return Group(tuple(views), pairs, int(rng.integers(1 << 62)))
