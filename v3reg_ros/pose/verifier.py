"""A small PointNet that turns the evidence on a pose into the log odds that it is right."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from v3reg_ros.pose.constants import DOUBT, WITHOUT_KEYS
from v3reg_ros.pose.evidence import TABLES
from v3reg_ros.pose.table import Table, width_of

# For each step of the search: the widths of a row's two layers, and of the head.
WIDTHS = {"proposed": (16, 8, 48), "shortlisted": (24, 12, 48), "final": (32, 16, 64)}


class Branch(nn.Module):
    """Reads one table: each row on its own, then their sums and means by area, beside the totals."""

    def __init__(self, columns: int, totals: int, hidden: int, pooled: int, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(columns, hidden), nn.Linear(hidden, pooled)
        self.out = nn.Linear(2 * pooled + totals, width)

    def forward(self, table: Table) -> Tensor:
        """(H, width) its share of the head's input."""
        rows = linear(table.rows, self.first.weight, self.first.bias).relu_()
        rows = linear(rows, self.second.weight, self.second.bias).relu_()
        sums, area = torch.bmm(table.weights[:, None], rows)[:, 0], table.weights.sum(1, keepdim=True)
        pooled = torch.cat([sums.log1p() / 4, sums / (area + DOUBT), table.totals], 1)
        return linear(pooled, self.out.weight, self.out.bias)


class Verifier(nn.Module):
    """The branches' outputs add, so a table that a pair lacks is simply left out. Training leaves out each at times."""

    def __init__(self, step: str) -> None:
        super().__init__()
        widths, names = WIDTHS[step], tables_of(step)
        self.branches = nn.ModuleDict(
            {it: Branch(width_of(TABLES[it][0]), len(TABLES[it][1]), *widths) for it in names}
        )
        self.first, self.second = nn.Linear(widths[2], widths[2] // 2), nn.Linear(widths[2] // 2, 1)
        self.skip = nn.Linear(widths[2], 1, bias=False)

    def head(self, summed: Tensor) -> Tensor:
        """Log odds (...) from the branches' outputs in sum (..., width)."""
        hidden = linear(summed.relu(), self.first.weight, self.first.bias).relu_()
        return (linear(hidden, self.second.weight, self.second.bias) + linear(summed, self.skip.weight))[..., 0]

    def scores(self, tables: Mapping[str, Table]) -> np.ndarray:
        """(2, H) each pose's log odds from all the tables, and from all but the network's keys."""
        with torch.inference_mode():
            parts = {name: self.branches[name](Table(*map(torch.from_numpy, it))) for name, it in tables.items()}
            keys, rest = parts.pop("network", 0), torch.stack(list(parts.values())).sum(0)
            return self.head(torch.stack([rest + keys, rest])).double().numpy()


def tables_of(step: str) -> list[str]:
    return [name for name in TABLES if name != "patches" or step == "final"]


def blend(scores: np.ndarray) -> np.ndarray:
    """(...) what ranks poses, from their `Verifier.scores` (2, ...)."""
    return (1 - WITHOUT_KEYS) * scores[0] + WITHOUT_KEYS * scores[1]
