"""Shares that carry their counts and their uncertainty."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

_Z_95 = 1.959964


@dataclass(frozen=True)
class Rate:
    """`count` of `total`.

    independent: how many independent trials the total stands for, when they are fewer, as with one
        pair under several seeds. The interval is as wide as for that many.
    """

    count: int
    total: int
    independent: int | None = None

    @classmethod
    def of(cls, outcomes: Iterable[bool], independent: int | None = None) -> Rate:
        listed = [bool(outcome) for outcome in outcomes]
        return cls(sum(listed), len(listed), independent)

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        if not self.total:
            return 0.0, 1.0
        trials, share = self.independent or self.total, self.count / self.total
        weight = _Z_95**2 / trials
        centre = (share + weight / 2) / (1 + weight)
        half = _Z_95 * math.sqrt(share * (1 - share) / trials + weight / (4 * trials)) / (1 + weight)
        return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))

    @property
    def percent(self) -> str:
        return "-" if self.value is None else f"{100 * self.value:.1f}%"

    @property
    def support(self) -> str:
        low, high = self.interval
        return f"{self.count}/{self.total} [{100 * low:.0f}, {100 * high:.0f}]" if self.total else ""

    def __str__(self) -> str:
        return f"{self.percent} {self.support}".strip()
