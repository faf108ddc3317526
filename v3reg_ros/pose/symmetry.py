"""Poses that a symmetric scene cannot tell from a given one.

Seen from its other side, a bare box looks the same. The true pose then overlaps less than the false one, and is
seldom proposed, so it is looked for here.
"""

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import rotation, turn_about
from v3reg_ros.geometry.neighbours import gather
from v3reg_ros.geometry.padding import constant
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Surfels

_LEVEL = 0.9  # cosine
_OFF_THE_PLANE = 1.5  # voxels
_OUTLIERS = 0.02


def twins(T: Tensor, pair: Pair, shared: Surfels) -> tuple[Tensor, Tensor]:
    """(3, 4, 4) a pose turned by one, two and three quarters about what stands on the overlap's main plane.

    Also whether anything stands there. shared: (15, n) source surfels in the overlap.
    """
    frame = pair.source.directions.frame
    local, level = frame.T @ shared.position, (frame.T @ shared.normal).abs() > _LEVEL
    main = level.sum(1).argmax()
    heights = gather(local, main)
    floor = heights.masked_fill(~gather(level, main), torch.nan).nanmedian(0).values
    standing = (heights - floor).abs() > _OFF_THE_PLANE * pair.voxel
    ranks = (standing.sum() * constant((_OUTLIERS, 1 - _OUTLIERS), T)).long()
    ends = local.masked_fill(~standing, torch.inf).sort().values[:, ranks]
    quarters = torch.arange(1, 4, device=T.device)[:, None] * (torch.pi / 2)
    turns = turn_about(rotation(quarters * gather(frame.T, main)), frame @ ends.mean(1).nan_to_num(posinf=0))
    return T @ turns, standing.float().mean() > 2 * _OUTLIERS
