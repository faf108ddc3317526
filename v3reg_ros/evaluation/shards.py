"""Sharing a benchmark among the processes that `torchrun` starts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed

from v3reg_ros.evaluation.runner import Outcome

# One machine may finish long before another. A process that dies ends the run at once regardless.
_PATIENCE = timedelta(days=2)


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    def indices(self, count: int) -> range:
        return range(self.rank, count, self.size)

    def device(self, chosen: str) -> str:
        """A GPU for each process, where the user left the choice open."""
        if self.size > 1 and chosen in ("auto", "cuda") and torch.cuda.is_available():
            return f"cuda:{self.local_rank % torch.cuda.device_count()}"
        return chosen

    def gather(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Every process's outcomes in the benchmark's order. The machines need share no disk."""
        parts = [outcomes] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(parts, outcomes)
        return sorted((outcome for part in parts for outcome in part), key=lambda outcome: outcome.index)


@contextmanager
def joined_shard() -> Iterator[Shard]:
    """This process's share: all of the work, unless `torchrun` started it."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Shard()
        return
    torch.distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield Shard(
            torch.distributed.get_rank(), torch.distributed.get_world_size(), int(os.environ.get("LOCAL_RANK", 0))
        )
    finally:
        torch.distributed.destroy_process_group()
