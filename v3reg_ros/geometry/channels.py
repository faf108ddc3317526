"""Arithmetic on vectors that are stored channels first, (3, ...), which a CPU vectorises.

A GPU gets the forms with fewest kernels.
"""

import torch
from torch import Tensor


def columns(table: Tensor, indices: Tensor) -> Tensor:
    """`table[:, indices]`, faster."""
    return table.gather(1, indices.long().view(1, -1).expand(len(table), -1)).view(len(table), *indices.shape)


def turn(T: Tensor, vectors: Tensor) -> Tensor:
    """(3, H, n) from rotating vectors (3, n) or (3, H, n) by each pose (H, 4, 4)."""
    if vectors.ndim == 2:
        return (T[:, :3, :3].transpose(0, 1).flatten(0, 1) @ vectors).view(3, len(T), -1)
    return (T[:, :3, :3] @ vectors.transpose(0, 1)).transpose(0, 1)


def move(T: Tensor, positions: Tensor) -> Tensor:
    return turn(T, positions).add_(T[:, :3, 3].T[..., None])


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Dot products of vectors (3, ...)."""
    if not a.is_cpu:
        return (a * b).sum(0)
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2])


def cross(a: Tensor, b: Tensor) -> Tensor:
    """Cross products of vectors (3, ...)."""
    if not a.is_cpu:
        return torch.linalg.cross(a, b, dim=0)
    return torch.stack([(a[i] * b[j]).addcmul_(a[j], b[i], value=-1) for i, j in ((1, 2), (2, 0), (0, 1))])
