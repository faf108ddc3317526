"""Many views as one cloud, so that a step takes as few operations as one view would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.pyramid import Neighbourhood, Pyramid, Stage
from v3reg_ros.training.views import PreparedView


@dataclass(frozen=True)
class Rows:
    """Where each view's rows lie among all views'. indices: (V, n), filled up with repeats. mass: (V, n) 0 on those."""

    indices: Tensor
    mass: Tensor

    @classmethod
    def of(cls, counts: Sequence[int], device: torch.device) -> Rows:
        lengths, ranks = on_device(counts, device)[:, None], torch.arange(max(counts), device=device)
        return cls(lengths.cumsum(0) - lengths + ranks % lengths, (ranks < lengths).float())

    def pick(self, views: Tensor) -> Rows:
        return Rows(self.indices[views], self.mass[views])


@dataclass(frozen=True)
class Stack:
    """The pyramid has the first view's voxel, and the lifting reads all images' tokens in turn.

    voxels: (V,) each view's own. T_world_points: (V, 4, 4).
    """

    pyramid: Pyramid
    lifting: Lifting
    images: list[Tensor]
    semantics: Tensor | None
    points: Rows
    superpoints: Rows
    voxels: Tensor
    T_world_points: Tensor

    @classmethod
    def of(cls, views: Sequence[PreparedView], pixels_per_row: float) -> Stack:
        """pixels_per_row: an image's pixels for each row of the lifting's table."""
        pyramids, device = [view.pyramid for view in views], views[0].pyramid.points.device
        levels = list(zip(*(pyramid.stages for pyramid in pyramids), strict=True))
        counts = [[len(stage.around.indices) for stage in level] for level in levels]

        def stage(index: int) -> Stage:
            around, below, parent = zip(*(vars(stage).values() for stage in levels[index]), strict=True)
            return Stage(
                _neighbourhood(around, counts[index]),
                None if below[0] is None else _neighbourhood(below, counts[index - 1]),
                None if parent[0] is None else _indices(parent, counts[index + 1]),
            )

        def all_of(name: str) -> list[Tensor]:
            return [getattr(pyramid, name) for pyramid in pyramids]

        fine, coarse, centres = counts[-3], counts[-1], list(map(len, all_of("centres")))
        pyramid = Pyramid(
            voxel=pyramids[0].voxel,
            stages=tuple(map(stage, range(len(levels)))),
            kept=pyramids[0].kept,
            **{name: torch.cat(all_of(name)).float() for name in ("points", "shape", "superpoints", "shares")},
            **{
                name: _indices(all_of(name), sizes)
                for name, sizes in (("patches", fine), ("above", coarse), ("centres", fine), ("place", centres))
            },
        )
        semantics = [view.semantics for view in views if view.semantics is not None]
        return cls(
            pyramid,
            _lifting(views, pixels_per_row),
            [image for view in views for image in view.images],
            torch.cat(semantics).float() if semantics else None,
            Rows.of(fine, device),
            Rows.of(coarse, device),
            on_device([pyramid.voxel for pyramid in pyramids], device).float(),
            torch.stack([view.T_world_points for view in views]),
        )


def on_device(values: Any, device: torch.device) -> Tensor:
    """Without waiting for the work that the device has yet to do."""
    return torch.from_numpy(np.asarray(values)).to(device, non_blocking=True)


def _indices(parts: Sequence[Tensor], sizes: Sequence[int], dtype: torch.dtype = torch.int64) -> Tensor:
    """Indices, each part into its own table of some size, as indices into all those tables in turn."""
    joined = torch.cat(tuple(parts)).to(dtype)
    starts, lengths = on_device([np.cumsum(sizes) - sizes, list(map(len, parts))], joined.device).to(dtype)
    return joined + starts.repeat_interleave(lengths, output_size=len(joined)).view(-1, *[1] * (joined.ndim - 1))


def _neighbourhood(parts: Sequence[Neighbourhood], sizes: Sequence[int]) -> Neighbourhood:
    indices, starts, columns, values = zip(*(vars(part).values() for part in parts), strict=True)
    k = max(part.shape[1] for part in indices)
    return Neighbourhood(
        _indices([part if part.shape[1] == k else part.repeat(1, k)[:, :k] for part in indices], sizes),
        _indices(starts, list(map(len, columns)), torch.int32),
        _indices(columns, sizes, torch.int32),
        torch.cat(values).float(),
    )


def _lifting(views: Sequence[PreparedView], pixels_per_row: float) -> Lifting:
    rows, weights, view, position = zip(*(vars(it.lifting).values() for it in views), strict=True)
    width = max(part.shape[1] for part in rows)

    def widened(parts: Sequence[Tensor]) -> list[Tensor]:
        return [it if it.shape[1] == width else nn.functional.pad(it, (0, width - it.shape[1])) for it in parts]

    sizes = [round(sum(image.shape[0] * image.shape[1] for image in it.images) / pixels_per_row) for it in views]
    # All views share row 0, the invalid token.
    shifted = _indices(own := widened(rows), sizes) * (torch.cat(own) > 0)
    return Lifting(shifted, torch.cat(widened(weights)).float(), torch.cat(view).long(), torch.cat(position).float())
