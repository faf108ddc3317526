"""The training loop, on one process or on many under torchrun."""

from __future__ import annotations

import copy
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import yaml
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from v3reg_ros.model.backbone import Backbone
from v3reg_ros.model.network import V3Reg
from v3reg_ros.model.weights import load_weights, save_weights
from v3reg_ros.runtime.outputs import written_whole
from v3reg_ros.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from v3reg_ros.training.config import Recipe, TrainingConfig
from v3reg_ros.training.objective import Objective
from v3reg_ros.training.sampling import Group, Groups, plan_clips
from v3reg_ros.training.sources import Source
from v3reg_ros.training.supply import ClipCache, Preparer, pools
from v3reg_ros.training.validation import validate
from v3reg_ros.training.whitening import whiten

WEIGHTS, CHECKPOINT, SETTINGS = "weights.safetensors", "checkpoint.safetensors", "settings.yaml"
_LARGEST_GRADIENT = 5.0
_PLOTTED_EVERY = 10


def rate_factor(step: int, config: TrainingConfig) -> float:
    """The share of the peak learning rate at a step, from 0."""
    return min(1, (step + 1) / (config.warm_up + 1)) * (1 + math.cos(math.pi * step / config.steps)) / 2


class Trainer:
    """Trains into a folder, and carries on from the checkpoint there if there is one.

    start: the weights to begin with, or None for the untrained network. cache: the folder for prepared clips.
    assets: the file that generated scenes are furnished from.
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
        assets: Path | None = None,
    ) -> None:
        self.recipe, self.config, self.folder, self.start = recipe, recipe.training, folder, start
        self.plans, self.held_plans = plan_clips(self.config.data, recorded, held_out, assets)
        # A group with no image, or an expert that no point chose, leaves some parameters without a gradient.
        sharing = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
        self.accelerator = Accelerator(cpu=cpu, mixed_precision=self.config.precision, kwargs_handlers=[sharing])
        if self.config.precision == "fp16" and self.accelerator.device.type == "cpu":
            raise ValueError("training.precision fp16 needs a GPU: choose bf16 or 'no'")
        # cuDNN would plan its attention anew for each batch's shape.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.network = V3Reg(recipe.model, backbone.width)
        self.tuned = load_weights(self.network, start, backbone) if start else False
        self.tuned |= self.config.backbone_from is not None
        backbone.requires_grad_(self.config.backbone_from is not None)
        if self.network.adapter:
            self.network.adapter.requires_grad_(self.config.adapter_rate > 0)
        self.backbone, device = backbone, self.accelerator.device
        if frozen := self.config.backbone_from is None and not (self.network.adapter and self.config.adapter_rate):
            backbone = copy.deepcopy(backbone).adapt(self.network.adapter).to(device).quicken()
        self.objective = Objective(self.network, backbone, self.config.loss, frozen).to(device)
        self.parameters: dict[str, Tensor] = {n: p for n, p in self.objective.named_parameters() if p.requires_grad}
        self.model, self.optimizer = self.accelerator.prepare(self.objective, self._optimizer(backbone))
        self.prepare = Preparer(recipe, backbone.patch, self.accelerator.device)
        self.cache = ClipCache(cache, self.prepare) if self.config.data.cache else None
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
            batches = self._batches(range(self.progress.step, last))
            with self._bar("training", self.config.steps, self.progress.step) as bar:
                late = False
                while self.progress.step < last and not late:
                    terms = self.step(next(batches))
                    step, late = self.progress.step, self._anyone(time.monotonic() > deadline)
                    bar.update()
                    if step % _PLOTTED_EVERY == 0:
                        figures = {name: value.item() for name, value in terms.items()}
                        bar.set_postfix(loss=figures["total"], refresh=False)
                        _plot(curves, "training", figures, step)
                    checked = step % self.config.validate_every == 0 or step == self.config.steps
                    if checked:
                        self._validate(curves)
                    if checked or late or step == last or step % self.config.checkpoint_every == 0:
                        self._save(checked)
        self.accelerator.wait_for_everyone()
        return self.progress

    def step(self, groups: Sequence[Group]) -> dict[str, Tensor]:
        """One optimiser step on this process's groups. Returns their mean losses, and leaves the gradients in place."""
        config, step, backbone = self.config, self.progress.step, self.objective.backbone
        tune = config.backbone_from is not None and step >= config.backbone_from
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor(step, config)
        self.optimizer.zero_grad()
        terms = self.model(groups, tune)
        self.accelerator.backward(terms["total"])
        norm = self.accelerator.clip_grad_norm_(self.parameters.values(), _LARGEST_GRADIENT)
        self.optimizer.step()
        if not self.objective.frozen:
            backbone.forget_position_bias()
        self.progress.step += 1
        return terms | {"gradient": norm}

    def _optimizer(self, backbone: Backbone) -> torch.optim.Optimizer:
        config, adapter = self.config, self.network.adapter
        own = [p for name, p in self.network.named_parameters() if not name.startswith("adapter.")]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in own if p.ndim > 1], "peak": config.rate, "weight_decay": config.weight_decay},
            {"params": [p for p in own if p.ndim <= 1], "peak": config.rate},
        ]
        if config.backbone_from is not None:
            groups.append({"params": list(backbone.parameters()), "peak": config.backbone_rate})
        if adapter and config.adapter_rate:
            groups.append(groups[0] | {"params": list(adapter.parameters()), "peak": config.adapter_rate})
        return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, foreach=True)

    def _fill_cache(self, deadline: float) -> bool:
        """Whether every clip is ready. The processes share the work, so the cache must be on a disk that all see."""
        if self.cache is None:
            return True
        mine = (self.held_plans + self.plans)[self.accelerator.process_index :: self.accelerator.num_processes]
        if missing := self.cache.missing(mine):
            with self._bar("preparing clips", len(mine), len(mine) - len(missing)) as bar:
                for _ in itertools.takewhile(lambda _: time.monotonic() < deadline, self.cache.adding(missing)):
                    bar.update()
        return not self._anyone(bool(self.cache.missing(mine)))

    def _batches(self, steps: range) -> Iterator[list[Group]]:
        config, rank, processes = self.config, self.accelerator.process_index, self.accelerator.num_processes
        if self.cache is None:
            stream = pools(self.plans, self.prepare, steps, rank, processes)
            sources = (Groups(list(pool), pool.__getitem__, config.sampling, config.seed) for pool in stream)
        else:
            sources = (Groups(self.plans, self.cache.open, config.sampling, config.seed) for _ in steps)
        for step, groups in zip(steps, sources, strict=True):
            yield [groups[(step * config.batch + index) * processes + rank] for index in range(config.batch)]

    @cached_property
    def _held_groups(self) -> list[Group]:
        plans, pairs = self.held_plans, self.config.sampling.model_copy(update={"views": 2})
        clips = (
            map(self.cache.open, plans)
            if self.cache
            else (it.unpack(self.prepare.device) for it in self.prepare(plans))
        )
        groups = Groups(plans, dict(zip(plans, clips, strict=True)).__getitem__, pairs, seed=0)
        return [groups[number] for number in range(self.config.validation_pairs)]

    def _begin(self, curves: SummaryWriter | None) -> None:
        if self.accelerator.is_main_process:
            with written_whole(self.folder / SETTINGS) as draft:
                draft.write_text(yaml.safe_dump(self.recipe.model_dump(mode="json"), sort_keys=False))
        if self.start is None:
            with torch.no_grad():
                tokens = self.objective.tokens(
                    [image for it in self._held_groups for view in it.views for image in view.images]
                )
            if tokens:
                whiten(self.network, tokens)
        self._validate(curves)
        self._save(validated=True)

    def _validate(self, curves: SummaryWriter | None) -> None:
        figures = validate(self.objective, self._held_groups)
        _plot(curves, "validation", figures, self.progress.step)
        self.progress.history.append({"step": self.progress.step} | figures)

    def _save(self, validated: bool) -> None:
        """The checkpoint, and the weights too if they were just validated and are the best so far."""
        # Asking at every step would make the host wait for the device.
        if not all(parameter.isfinite().all() for parameter in self.parameters.values()):
            raise ValueError("the weights are no longer finite: lower training.rate; the checkpoint is intact")
        if not self.accelerator.is_main_process:
            return
        history, scaler = self.progress.history, self.accelerator.scaler
        self.progress.scaler = {} if scaler is None else scaler.state_dict()
        if validated and history[-1] is best_validation(history):
            # Before the checkpoint, except at the start: weights alone in a folder are taken for someone's result.
            if not self.progress.step:
                save_checkpoint(self.folder / CHECKPOINT, self.recipe, self.progress, self.parameters, self.optimizer)
            save_weights(self.network, self.folder / WEIGHTS, self.backbone if self.tuned else None)
        save_checkpoint(self.folder / CHECKPOINT, self.recipe, self.progress, self.parameters, self.optimizer)

    def _anyone(self, flag: bool) -> bool:
        if self.accelerator.num_processes == 1:
            return flag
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
