"""Image tokens lifted onto points (eq. 3 to 5)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.projection import Projector


@dataclass(frozen=True)
class Lifted:
    """features: (N, C) the mean over the views that see a point; zero where none does.
    view: (N,) the view that sees it nearest its centre, or -1. position: (N, 2) there, in patches.
    """

    features: Tensor
    view: Tensor
    position: Tensor


def lift(points: Tensor, tokens: Sequence[Tensor], projectors: Sequence[Projector], width: int) -> Lifted:
    """points: (N, 3). tokens: (rows, columns, width) for each view."""
    features, position = points.new_zeros(len(points), width), points.new_zeros(len(points), 2)
    view = torch.full_like(points[:, 0], -1, dtype=torch.long)
    count, off_centre = torch.zeros_like(points[:, 0]), torch.full_like(points[:, 0], torch.inf)
    for index, (grid, projector) in enumerate(zip(tokens, projectors, strict=True)):
        coordinates, _, visible = projector.project(points)
        patches = (coordinates + 1) / 2 * points.new_tensor([grid.shape[1], grid.shape[0]]) - 0.5
        features = features + bilinear(grid, patches, visible.float())
        count = count + visible
        offset = coordinates.abs().amax(1)
        better = visible & (offset < off_centre)
        view, off_centre = torch.where(better, index, view), torch.where(better, offset, off_centre)
        position = torch.where(better[:, None], patches, position)
    return Lifted(features / count.clamp_min(1)[:, None], view, position)


def bilinear(grid: Tensor, patches: Tensor, scale: Tensor) -> Tensor:
    """Eq. 5: (N, C) from a grid (rows, columns, C) at patch coordinates (N, 2), each times its scale (N,)."""
    rows, columns = grid.shape[:2]
    first = patches.floor()
    share = torch.stack([1 - (patches - first), patches - first], dim=-1)
    corners = first.long()[..., None] + torch.arange(2, device=grid.device)
    indices = corners[:, 1, :, None].clamp(0, rows - 1) * columns + corners[:, 0, None, :].clamp(0, columns - 1)
    weights = share[:, 1, :, None] * share[:, 0, None, :] * scale[:, None, None]
    # With hundreds of channels, a weighted bag of rows is several times faster than grid_sample.
    table = grid.flatten(0, 1).contiguous()
    return torch.nn.functional.embedding_bag(
        indices.flatten(1), table, per_sample_weights=weights.flatten(1), mode="sum"
    )
