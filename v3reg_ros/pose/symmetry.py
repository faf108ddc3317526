"""Poses that a symmetric scene cannot tell from a given one.

Seen from its other side, a bare box looks the same. The true pose then overlaps less than the false one, and is
seldom proposed, so it is looked for here.
"""

import torch
from torch import Tensor

from v3reg_ros.geometry.se3 import rotation, turn_about
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Surfels

_LEVEL = 0.9  # cosine
_OFF_THE_PLANE = 1.5  # voxels
_OUTLIERS = 0.02


def twins(T: Tensor, pair: Pair, shared: Surfels) -> tuple[Tensor, Tensor]:
    """(H, 3, 4, 4) each pose turned by one, two and three quarters about what stands on the overlap's main plane.

    Also (H,) whether anything stands there. shared: (12, H, n) source surfels in each pose's overlap.
    """
    frame, position = pair.source.directions.frame, shared.position
    local, facing = (torch.einsum("ca,chn->ahn", frame, vectors) for vectors in (position, shared.normal))
    level = facing.abs() > _LEVEL
    main, poses = level.sum(-1).argmax(0), torch.arange(len(T), device=T.device)
    height = local[main, poses]
    floor = height.masked_fill(~level[main, poses], torch.nan).nanmedian(-1, keepdim=True).values
    standing = (height - floor).abs() > _OFF_THE_PLANE * pair.voxel
    ends = local.masked_fill(~standing, torch.nan).nanquantile(T.new_tensor([_OUTLIERS, 1 - _OUTLIERS]), dim=-1)
    centre = ends.mean(0).nan_to_num().T @ frame.T
    quarters = torch.arange(1, 4, device=T.device)[:, None] * (torch.pi / 2)
    turns = turn_about(rotation(quarters * frame.T[main][:, None]), centre[:, None])
    return T[:, None] @ turns, standing.float().mean(1) > 2 * _OUTLIERS
