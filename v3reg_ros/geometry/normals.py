"""Surface normals from neighbourhoods."""

import torch
from torch import Tensor

from v3reg_ros.geometry.linalg import identity


def plane_normals(neighbourhoods: Tensor) -> Tensor:
    """Unit normals (N, 3), of either sign, of the planes that best fit neighbourhoods (N, k, 3)."""
    centred = neighbourhoods - neighbourhoods.mean(1, keepdim=True)
    covariance = (centred.mT @ centred).permute(1, 2, 0).contiguous()
    covariance = covariance / _trace(covariance) + 1e-4 * identity(3, centred)[..., None]
    # The adjugate's largest eigenvector is the covariance's smallest, and repeated squaring finds
    # it ten times faster than a batched eigendecomposition.
    power = torch.linalg.cross(covariance.roll(-1, 0), covariance.roll(-2, 0), dim=1)
    for _ in range(4):
        power = power / _trace(power)
        power = (power[:, :, None] * power[None]).sum(1)
    column = power.diagonal().max(1).indices
    normals = power.gather(0, column.expand(1, 3, -1))[0].T
    return torch.nn.functional.normalize(normals.contiguous(), dim=1)


def face_origin(normals: Tensor, points: Tensor) -> Tensor:
    """Normals (N, 3) flipped towards the origin, from where the points (N, 3) were seen."""
    return torch.where((normals * points).sum(1, keepdim=True) > 0, -normals, normals)


def _trace(matrices: Tensor) -> Tensor:
    return (matrices[0, 0] + matrices[1, 1] + matrices[2, 2]).clamp_min(1e-30)
