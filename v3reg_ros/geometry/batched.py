"""Batches of rigid transforms, as (..., 4, 4) tensors."""

import torch
from torch import Tensor

from v3reg_ros.geometry.linalg import identity, nearest_rotation
from v3reg_ros.geometry.padding import constant


def compose(R: Tensor, t: Tensor) -> Tensor:
    """Transforms from rotations (..., 3, 3) and translations (..., 3)."""
    bottom = constant((0, 0, 0, 1), R).expand(*R.shape[:-2], 1, 4)
    return torch.cat([torch.cat([R, t[..., None].expand(*R.shape[:-1], 1)], dim=-1), bottom], dim=-2)


def inverse(T: Tensor) -> Tensor:
    R = T[..., :3, :3].mT
    return compose(R, -(R @ T[..., :3, 3:])[..., 0])


def apply(T: Tensor, points: Tensor) -> Tensor:
    """Move points (..., N, 3)."""
    return points @ T[..., :3, :3].mT + T[..., None, :3, 3]


def skew(vector: Tensor) -> Tensor:
    """The matrices (..., 3, 3) that take the cross product with vectors (..., 3)."""
    return torch.linalg.cross(identity(3, vector).expand(*vector.shape[:-1], 3, 3), vector[..., None, :])


def rotation(vector: Tensor) -> Tensor:
    """Rotations (..., 3, 3) from rotation vectors (..., 3), by Rodrigues' formula."""
    cross, angle = skew(vector), vector.norm(dim=-1)[..., None, None]
    whole, half = torch.sinc(angle * constant((1 / torch.pi, 0.5 / torch.pi), vector)).split(1, dim=-1)
    return torch.addcmul(identity(3, vector), whole, cross).addcmul_(half.square(), cross @ cross, value=0.5)


def turn_about(R: Tensor, centre: Tensor, shift: Tensor | float = 0.0) -> Tensor:
    """The motions that rotate by R (..., 3, 3) about each centre (..., 3), then shift."""
    return compose(R, shift + centre - (R @ centre[..., None])[..., 0])


def procrustes(source: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """The T_target_source of least weighted squared error (eq. 14).

    source, target: (..., N, 3), or (N, 3) shared by the batch. weights: (..., N).
    """
    weights = (weights / weights.sum(-1, keepdim=True).clamp_min(1e-12))[..., None, :]
    # Taking the moments about a point of the cloud keeps float32 exact far from the origin.
    source_anchor, target_anchor = source[..., :1, :], target[..., :1, :]
    source, target = source - source_anchor, target - target_anchor
    source_mean, target_mean = weights @ source, weights @ target
    products = (target[..., :, None] * source[..., None, :]).flatten(-2)
    covariance = (weights @ products)[..., 0, :].unflatten(-1, (3, 3)) - target_mean.mT @ source_mean
    R = nearest_rotation(covariance)
    return compose(R, (target_mean + target_anchor - (source_mean + source_anchor) @ R.mT)[..., 0, :])


def extent_of(points: Tensor) -> Tensor:
    """(4, 4) the main axes of points (N, 3), each as long as their spread along it, and their mean."""
    mean = points.mean(0)
    variances, axes = torch.linalg.eigh((points - mean).T @ (points - mean) / len(points))
    return compose(axes * variances.clamp_min(0).sqrt(), mean)


def separation(T: Tensor, extent: Tensor) -> Tensor:
    """(H, H) the RMS distance between where each two of the poses T (H, 4, 4) put points of some extent."""
    signature = (T[:, :3] @ extent).flatten(1).double()
    return torch.cdist(signature, signature).fill_diagonal_(0).to(T.dtype)
