"""Training a verifier on lists of poses."""

from __future__ import annotations

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from v3reg_ros.evaluation.calibration.records import MENDABLE, QUANTUM, SLID, TRUE, Records
from v3reg_ros.evaluation.metrics import DOUBT
from v3reg_ros.pose.contact import ODDS
from v3reg_ros.pose.evidence import TABLES
from v3reg_ros.pose.symmetry import PLAUSIBLE
from v3reg_ros.pose.table import Table
from v3reg_ros.pose.verifier import Verifier

_BATCH = {"cpu": 32, "cuda": 256}
_RATE, _DECAY = {"cpu": 4e-3, "cuda": 8e-3}, 0.05
# Each list sees its evidence through other gains and offsets, as another sensor or network would give it.
_GAIN, _OFFSET, _AREA = 0.1, 0.06, 0.25
_NETWORK_OFFSET = 0.15
# The shares of lists without the network's odds, with a camera that is not upright, and without each table.
_WITHOUT_ODDS, _ROLLED = 0.3, 0.12
_WITHOUT = {"shape": 0.0, "sight": 0.15, "color": 0.2, "network": 0.6, "patches": 0.8}
_ON_ITS_OWN = 0.25
_NOTHING = -1e4


def train(start: Verifier, step: str, lists: Records, epochs: float, device: torch.device) -> Verifier:
    """A copy that has learned from one step's lists."""
    verifier, batch = copy.deepcopy(start).to(device).requires_grad_(True), _BATCH[device.type]
    wanted = [name for name in lists if name in ("excess", "alias") or name.split("/")[0] in verifier.branches]
    stored, count = {name: torch.from_numpy(lists[name]).to(device) for name in wanted}, len(lists["excess"])
    steps, random = max(round(epochs * count / batch), 10), torch.Generator(device).manual_seed(0)
    optimizer = torch.optim.AdamW(verifier.parameters(), _RATE[device.type], weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE[device.type], steps, pct_start=0.15)
    with torch.enable_grad():
        for _ in range(steps):
            chosen = torch.randint(count, (batch,), generator=random, device=device)
            arrays = {name: values.index_select(0, chosen) for name, values in stored.items()}
            optimizer.zero_grad()
            _loss(_scores(verifier, arrays, random), arrays["excess"] / MENDABLE[step], arrays.get("alias")).backward()
            torch.nn.utils.clip_grad_norm_(verifier.parameters(), 2.0, foreach=True)
            optimizer.step()
            schedule.step()
    return verifier.requires_grad_(False).cpu()


@torch.no_grad()
def scores_of(verifier: Verifier, lists: Records) -> np.ndarray:
    """(3, lists, poses) log odds from all tables, without the network's, and from those that tracking has."""
    starts = range(0, len(lists["excess"]), 32)
    parts = ({name: torch.from_numpy(values[start : start + 32]) for name, values in lists.items()} for start in starts)
    return torch.cat([_scores(verifier, part, None) for part in parts], 1).double().numpy()


def _scores(verifier: Verifier, arrays: dict[str, Tensor], random: torch.Generator | None) -> Tensor:
    """As `scores_of`. In training the evidence is disturbed, and the third score lacks tables at random."""
    (count, poses), parts = arrays["excess"].shape, []
    for name, branch in verifier.branches.items():
        table = Table(*(arrays[f"{name}/{part}"].float() for part in Table._fields))
        present = arrays[f"{name}/present"].float()
        if random:
            table, third = _disturbed(name, table, random), _uniform(random, count, 1) >= _WITHOUT[name]
        else:
            table, third = table._replace(rows=table.rows * QUANTUM), torch.tensor(name not in ("network", "patches"))
        used = torch.stack([present, present * (name != "network"), present * third])
        parts.append(used[..., None] * branch(Table(*(it.flatten(0, 1) for it in table))).view(count, poses, -1))
    return verifier.head(torch.stack(parts).sum(0))


def _uniform(random: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=random, device=random.device)


def _disturbed(name: str, table: Table, random: torch.Generator) -> Table:
    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=random, device=random.device)

    (count, poses, _, columns), offsets = table.rows.shape, _NETWORK_OFFSET if name == "network" else _OFFSET
    gain, offset = QUANTUM * (1 + _GAIN * normal(count, 1, 1, columns)), offsets * normal(count, 1, 1, columns)
    totals = table.totals * (1 + _GAIN * normal(count, 1, table.totals.shape[2]))
    if name == "network":
        with_odds = _uniform(random, count, 1, 1, 1) > _WITHOUT_ODDS
        gain[..., ODDS] *= with_odds
        offset[..., ODDS] *= with_odds
        up, rolled = TABLES[name][1].index("same_way_up"), _uniform(random, count, 1) < _ROLLED
        totals[..., up] = torch.where(rolled, (2.6 * _uniform(random, count, poses) - 1.3).round(), totals[..., up])
    return Table(torch.addcmul(offset, table.rows, gain), table.weights * (_AREA * normal(count, 1, 1)).exp(), totals)


def _loss(scores: Tensor, excess: Tensor, alias: Tensor | None) -> Tensor:
    """A softmax over each list should favour a right pose. scores: (3, lists, poses). excess: (lists, poses).

    alias: (lists, poses), which final lists have. Their scores are also log odds in their own right.
    """
    right = excess < 1
    counted = right | (excess > (1 + DOUBT) / 2)

    def total(chosen: Tensor) -> Tensor:
        return scores.masked_fill(~chosen, _NOTHING).logsumexp(-1)

    ranking = ((total(counted) - total(right)) * right.any(1)).mean()
    if alias is None:
        return ranking
    # A symmetric alias fits as well as the truth. Its own test rejects it, and a prior tells the two apart.
    counted = counted & (right | (alias >= -PLAUSIBLE))
    # A score of 0 stands for "none of these". A pose from the truth is right whatever its evidence, so it only ranks.
    found, any_right = counted.clone(), right[:, :SLID].any(1)
    found[:, SLID:] = False
    choice = softplus(total(found)) - total(found & right) * any_right
    found[:, :TRUE] = counted[:, :TRUE]
    alone = (softplus(torch.where(right, -scores, scores)) * found).sum(-1)
    return ranking / 2 + choice.mean() + _ON_ITS_OWN * alone.mean()
