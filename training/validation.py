"""Loss and match quality on held-aside pairs."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch

from v3reg_ros.geometry.se3 import apply, invert
from v3reg_ros.training.objective import Objective
from v3reg_ros.training.sampling import Group

_MATCHES = 1000
# In voxels: 0.1 m indoors and 1 m outdoors, at the presets' own spacing.
_INLIER_RADIUS = 5 / 3
_USABLE_RATIO = 0.05


@torch.no_grad()
def validate(objective: Objective, groups: Iterable[Group]) -> dict[str, float]:
    """Means over groups of one pair each: the losses, the best matches' inlier ratio, and how often that is over 5%."""
    figures: dict[str, list[float]] = defaultdict(list)
    for group in groups:
        for name, value in objective([group]).items():
            figures[name].append(float(value))
        source, target = group.views
        a, b = (objective.embed(objective.stack([view])) for view in group.views)
        matches, T = objective.network.match(a, b).matches, invert(target.T_world_points) @ source.T_world_points
        gaps = apply(T, a.points[matches.source[:_MATCHES]].double()) - b.points[matches.target[:_MATCHES]]
        radius = _INLIER_RADIUS * max(source.pyramid.voxel, target.pyramid.voxel)
        figures["inlier_ratio"].append(ratio := float((gaps.norm(dim=1) < radius).float().mean()))
        figures["matching_recall"].append(ratio > _USABLE_RATIO)
    return {name: float(np.mean(values)) for name, values in figures.items()}
