"""Shares that carry their counts and their uncertainty."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from scipy.stats import binomtest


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
        trials = self.independent or self.total
        low, high = binomtest(round(trials * self.count / self.total), trials).proportion_ci(method="wilson")
        return float(low), float(high)

    @property
    def percent(self) -> str:
        return "-" if self.value is None else f"{100 * self.value:.1f}%"

    @property
    def support(self) -> str:
        low, high = self.interval
        return f"{self.count}/{self.total} [{100 * low:.0f}, {100 * high:.0f}]" if self.total else ""

    def __str__(self) -> str:
        return f"{self.percent} {self.support}".strip()
