"""Where a cloud was most likely seen from, when that is not given. Normals face that way."""

import torch
from torch import Tensor

from v3reg_ros.geometry.voxels import downsample, fit_voxel

_POINTS = 400


def guess_viewpoint(cloud: Tensor) -> Tensor:
    """(3,) the place from which least of a cloud (N, 3) hides behind the rest of it, as none did for the sensor."""
    centre = cloud.mean(0)
    variances, axes = torch.linalg.eigh((cloud - centre).T.cov())
    size, upright = float(variances.sum().clamp_min(1e-6).sqrt()), (cloud - centre) @ axes
    spacing = fit_voxel(upright, size / 6, _POINTS, _POINTS)
    points = downsample(upright, spacing)[0]
    steps = torch.cartesian_prod(*[cloud.new_tensor([0, -1, 1])] * 3)
    steps = size * torch.nn.functional.normalize(steps, dim=1)
    best = _clearest(torch.cat([0.7 * steps, 1.8 * steps[1:]]), points, spacing)
    return centre + axes @ _clearest(best + 0.5 * steps, points, spacing)


def _clearest(places: Tensor, points: Tensor, spacing: float) -> Tensor:
    def hidden(place: Tensor) -> Tensor:
        distances = (points - place).norm(dim=1).clamp_min(1e-6)
        rays = (points - place) / distances[:, None]
        covers = (rays @ rays.T).gt_((0.6 * spacing / distances).atan().cos())
        return covers.mul_((distances[:, None] - distances).gt_(1.5 * spacing)).amax(1).sum()

    return places[torch.stack([hidden(place) for place in places]).argmin()]
