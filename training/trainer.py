"""The training loop, on one process or on many under torchrun."""

from __future__ import annotations

import itertools
import math
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
import yaml
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from v3reg_ros.model.backbone import Backbone
from v3reg_ros.model.network import V3Reg
from v3reg_ros.model.weights import load_weights, save_weights
from v3reg_ros.runtime.outputs import written_whole
from v3reg_ros.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from v3reg_ros.training.clips import Clip, ClipCache, ClipPlan
from v3reg_ros.training.config import Recipe, TrainingConfig
from v3reg_ros.training.objective import Objective
from v3reg_ros.training.sampling import Group, Groups, plan_clips
from v3reg_ros.training.sources import Source
from v3reg_ros.training.validation import validate
from v3reg_ros.training.whitening import whiten

WEIGHTS, CHECKPOINT, SETTINGS = "weights.safetensors", "checkpoint.safetensors", "settings.yaml"
_LARGEST_GRADIENT = 5.0
_WHITENING_GROUPS = 100


def rate_factor(step: int, config: TrainingConfig) -> float:
    """The share of the peak learning rate at a step, from 0."""
    return min(1, (step + 1) / (config.warm_up + 1)) * (1 + math.cos(math.pi * step / config.steps)) / 2


class Trainer:
    """Trains into a folder, and carries on from the checkpoint there if there is one.

    start: the weights to begin with, or None for the untrained network. cache: the folder for prepared clips.
    """

    def __init__(
        self,
        recipe: Recipe,
        backbone: Backbone,
        folder: Path,
        cache: Path,
        recorded: Sequence[Source] = (),
        held_out: Sequence[Source] = (),
        start: Path | None = None,
        cpu: bool = False,
    ) -> None:
        self.recipe, self.config, self.folder, self.start = recipe, recipe.training, folder, start
        self.plans, self.held_plans = plan_clips(self.config.data, recorded, held_out)
        # A group with no image, or an expert that no point chose, leaves some parameters without a gradient.
        sharing = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
        self.accelerator = Accelerator(cpu=cpu, mixed_precision=self.config.precision, kwargs_handlers=[sharing])
        if self.config.precision == "fp16" and self.accelerator.device.type == "cpu":
            raise ValueError("training.precision fp16 needs a GPU: choose bf16 or 'no'")
        self.network = V3Reg(recipe.model, backbone.width)
        self.tuned = load_weights(self.network, start, backbone) if start else False
        self.tuned |= self.config.backbone_from is not None
        backbone.requires_grad_(self.config.backbone_from is not None)
        self.objective = Objective(self.network, backbone, self.config.loss).to(self.accelerator.device)
        self.parameters: dict[str, Tensor] = {n: p for n, p in self.objective.named_parameters() if p.requires_grad}
        self.model, self.optimizer = self.accelerator.prepare(self.objective, self._optimizer(backbone))
        self.cache = ClipCache(cache, recipe, backbone) if self.config.data.cache else None
        self.progress = Progress()
        if (folder / CHECKPOINT).exists():
            self.progress = load_checkpoint(folder / CHECKPOINT, recipe, self.parameters, self.optimizer)
            if self.accelerator.scaler is not None:
                self.accelerator.scaler.load_state_dict(self.progress.scaler)
        elif (folder / WEIGHTS).exists():
            raise ValueError(f"{folder} holds weights but no checkpoint, and training would replace them: give another")

    def run(self, seconds: float = math.inf, until: int | None = None) -> Progress:
        """Train to the recipe's last step, or stop with a checkpoint after some time or at an earlier step."""
        deadline = time.monotonic() + seconds
        last = min(self.config.steps, self.config.steps if until is None else until)
        if not self._fill_cache(deadline) or self.progress.step >= last:
            return self.progress
        main = self.accelerator.is_main_process
        self.folder.mkdir(parents=True, exist_ok=True)
        with SummaryWriter(self.folder, purge_step=self.progress.step + 1) if main else nullcontext() as curves:
            if not self.progress.history:
                self._begin(curves)
            groups = self._training_groups()
            with self._bar("training", self.config.steps, self.progress.step) as bar:
                late = False
                while self.progress.step < last and not late:
                    terms = self.step([next(groups) for _ in range(self.config.batch)])
                    step, late = self.progress.step, self._anyone(time.monotonic() > deadline)
                    bar.update()
                    bar.set_postfix(loss=terms["total"], refresh=False)
                    _plot(curves, "training", terms, step)
                    checked = step % self.config.validate_every == 0 or step == self.config.steps
                    if checked:
                        self._validate(curves)
                    if checked or late or step == last or step % self.config.checkpoint_every == 0:
                        self._save(checked)
        self.accelerator.wait_for_everyone()
        return self.progress

    def step(self, groups: Sequence[Group]) -> dict[str, float]:
        """One optimiser step on this process's groups. Returns their mean losses, and leaves the gradients in place."""
        config, step = self.config, self.progress.step
        tune = config.backbone_from is not None and step >= config.backbone_from
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor(step, config)
        self.optimizer.zero_grad()
        means: dict[str, float] = {}
        for index, views in enumerate(groups):
            with nullcontext() if index == len(groups) - 1 else self.accelerator.no_sync(self.model):
                terms = self.model(views, tune)
                self.accelerator.backward(terms["total"] / len(groups))
            means = {name: means.get(name, 0) + value.item() / len(groups) for name, value in terms.items()}
        norm = self.accelerator.clip_grad_norm_(self.parameters.values(), _LARGEST_GRADIENT)
        # Under fp16 an overflow is routine, and the scaler skips that step.
        if self.accelerator.scaler is None and not norm.isfinite():
            raise ValueError(
                f"the gradient at step {step} is not finite: lower training.rate; the checkpoint is intact"
            )
        self.optimizer.step()
        if tune:
            self.objective.backbone.forget_position_bias()
        self.progress.step += 1
        return means | {"gradient": float(norm)}

    def _optimizer(self, backbone: Backbone) -> torch.optim.Optimizer:
        own, config = list(self.network.parameters()), self.config
        groups: list[dict[str, Any]] = [
            {"params": [p for p in own if p.ndim > 1], "peak": config.rate, "weight_decay": config.weight_decay},
            {"params": [p for p in own if p.ndim <= 1], "peak": config.rate},
        ]
        if config.backbone_from is not None:
            groups.append({"params": list(backbone.parameters()), "peak": config.backbone_rate})
        return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, foreach=True)

    def _fill_cache(self, deadline: float) -> bool:
        """Whether every clip is ready. The processes share the work, so the cache must be on a disk that all see."""
        if self.cache is None:
            return True
        mine = (self.held_plans + self.plans)[self.accelerator.process_index :: self.accelerator.num_processes]
        missing = [plan for plan in mine if not self.cache.holds(plan)]
        with self._bar("preparing clips", len(mine), len(mine) - len(missing)) if missing else nullcontext() as bar:
            while missing and bar is not None and time.monotonic() < deadline:
                self.cache.add(missing.pop(0))
                bar.update()
        return not self._anyone(bool(missing))

    def _clip_opener(self) -> Callable[[ClipPlan], Clip]:
        if self.cache is not None:
            return self.cache.open
        return partial(ClipPlan.prepare, recipe=self.recipe, patch=self.objective.backbone.patch)

    def _training_groups(self) -> Iterator[Group]:
        config, rank, processes = self.config, self.accelerator.process_index, self.accelerator.num_processes
        groups = Groups(self.plans, self._clip_opener(), config.sampling, config.seed, fresh=self.cache is None)
        each = config.batch * processes
        numbers = range(self.progress.step * each + rank, config.steps * each, processes)
        # As tensors, each of a group's hundreds would hold a file descriptor while it waits.
        loader = DataLoader(
            cast(Any, groups), None, sampler=numbers, num_workers=config.workers, collate_fn=pickle.dumps
        )
        return map(pickle.loads, loader) if config.workers else map(groups.__getitem__, numbers)

    def _begin(self, curves: SummaryWriter | None) -> None:
        if self.accelerator.is_main_process:
            with written_whole(self.folder / SETTINGS) as draft:
                draft.write_text(yaml.safe_dump(self.recipe.model_dump(mode="json"), sort_keys=False))
        if self.start is None:
            groups = Groups(self.plans, self._clip_opener(), self.config.sampling, seed=0)
            count = min(_WHITENING_GROUPS, self.config.steps)
            with torch.no_grad():
                views = itertools.chain.from_iterable(groups[number].views for number in range(count))
                tokens = [grid.cpu() for view in views for grid in view.with_tokens(self.objective.backbone).tokens]
            if tokens:
                whiten(self.network, tokens)
        self._validate(curves)
        self._save(validated=True)

    def _validate(self, curves: SummaryWriter | None) -> None:
        pairs = self.config.sampling.model_copy(update={"views": 2})
        groups = Groups(self.held_plans, self._clip_opener(), pairs, seed=0)
        figures = validate(self.objective, (groups[number] for number in range(self.config.validation_pairs)))
        _plot(curves, "validation", figures, self.progress.step)
        self.progress.history.append({"step": self.progress.step} | figures)

    def _save(self, validated: bool) -> None:
        """The checkpoint, and the weights too if they were just validated and are the best so far."""
        if not self.accelerator.is_main_process:
            return
        history, scaler = self.progress.history, self.accelerator.scaler
        self.progress.scaler = {} if scaler is None else scaler.state_dict()
        if validated and history[-1] is best_validation(history):
            # Before the checkpoint, except at the start: weights alone in a folder are taken for someone's result.
            if not self.progress.step:
                save_checkpoint(self.folder / CHECKPOINT, self.recipe, self.progress, self.parameters, self.optimizer)
            save_weights(self.network, self.folder / WEIGHTS, self.objective.backbone if self.tuned else None)
        save_checkpoint(self.folder / CHECKPOINT, self.recipe, self.progress, self.parameters, self.optimizer)

    def _anyone(self, flag: bool) -> bool:
        return bool(self.accelerator.reduce(torch.tensor(float(flag), device=self.accelerator.device), "sum"))

    def _bar(self, what: str, total: int, done: int) -> tqdm:
        return tqdm(desc=what, total=total, initial=done, disable=None if self.accelerator.is_main_process else True)


def best_validation(history: Sequence[dict[str, float]]) -> dict[str, float]:
    """The one whose weights are kept."""
    return min(history, key=lambda figures: figures["total"])


def _plot(curves: SummaryWriter | None, section: str, figures: dict[str, float], step: int) -> None:
    if curves is not None:
        for name, value in figures.items():
            curves.add_scalar(f"{section}/{name}", value, step)
