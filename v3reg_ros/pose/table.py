"""The form in which evidence reaches the verifier."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from v3reg_ros.runtime.kernels import inlined


class Table(NamedTuple):
    """One kind of evidence on some poses. All values lie between -2 and 2.

    rows: (H, n, F) for each sampled point or patch. weights: (H, n) the area that each stands for; 0 on padding.
    totals: (H, K) what is known of each pose as a whole.
    """

    rows: Any
    weights: Any
    totals: Any

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray, *totals: Any) -> Table:
        """From `columns` (H, n), and totals that are each (H,) or one number."""
        stacked = np.empty((len(rows), len(totals)), np.float32)
        for index, values in enumerate(totals):
            stacked[:, index] = values
        return cls(rows.view(np.float32).reshape(*rows.shape, width_of(rows.dtype)), weights, stacked.clip(-2, 2))


def columns(names: str) -> np.dtype:
    return np.dtype([(name, "f4") for name in names.split()])


def width_of(row: np.dtype) -> int:
    return row.itemsize // 4


def compressed(area: np.ndarray) -> np.ndarray:
    """Areas and counts, for a table's totals."""
    return np.log1p(area) / 4


@inlined
def squash(value: Any, usual: float) -> float:
    """Between -2 and 2, and 1 at the usual size. It tells sizes apart as a logarithm does, for one division."""
    return 2 * value / (abs(value) + usual)
