"""Small matrix problems. PyTorch's solvers wait for the GPU, so a graph gets the same answers from plain arithmetic."""

import numpy as np
import torch
from torch import Tensor

from v3reg_ros.geometry.padding import constant
from v3reg_ros.graphs import is_padded


def _quaternion_terms() -> tuple[tuple[float, ...], ...]:
    """(16, 9) from the products of a unit quaternion's parts to its rotation matrix."""
    eye, terms = np.eye(3), np.zeros((4, 4, 3, 3))
    terms[0, 0] = eye
    terms[0, 1:] = terms[1:, 0] = np.cross(eye, eye[:, None])
    outer = np.einsum("ai,bj->abij", eye, eye)
    terms[1:, 1:] = outer + outer.swapaxes(0, 1) - np.multiply.outer(eye, eye)
    return tuple(map(tuple, terms.reshape(16, 9).tolist()))


_QUATERNION_TERMS = _quaternion_terms()


def identity(size: int, like: Tensor) -> Tensor:
    return constant(tuple(tuple(row == column for column in range(size)) for row in range(size)), like)


def solve(system: Tensor) -> Tensor:
    """x (H, n) in A x = b, from positive definite A and b side by side (H, n, n + 1)."""
    if not is_padded():
        return torch.linalg.solve_ex(system[..., :-1], system[..., -1]).result
    eye = identity(system.shape[1], system).bool()
    for i in range(len(eye)):
        row = system[:, i, None] / system[:, i, i, None, None]
        # Scaling the pivot's own row within the same sum would cancel its digits.
        system = torch.where(eye[:, i, None], row, torch.addcmul(system, system[:, :, i, None], row, value=-1))
    return system[..., -1]


def nearest_rotation(M: Tensor) -> Tensor:
    """The rotations (..., 3, 3) that agree best with matrices (..., 3, 3)."""
    if not is_padded():
        U, _, Vt = torch.linalg.svd(M)
        # Flipping the weakest axis turns a mirror image into the nearest rotation.
        return torch.cat([U[..., :2], U[..., 2:] * torch.linalg.det(U @ Vt).sign()[..., None, None]], dim=-1) @ Vt
    # Horn's method. The eigenvalues of its matrix lie within twice the norm of M.
    terms, flat = constant(_QUATERNION_TERMS, M), torch.nn.functional.normalize(M.flatten(-2), dim=-1, eps=1e-30)
    q = _dominant((flat @ terms.T).unflatten(-1, (4, 4)).add_(identity(4, M), alpha=2))
    return ((q[..., None] * q[..., None, :]).flatten(-2) @ terms).unflatten(-1, (3, 3))


def extreme_axes(M: Tensor) -> tuple[Tensor, Tensor]:
    """Unit eigenvectors (3,) of a positive matrix (3, 3), for its least and its largest eigenvalue."""
    if not is_padded():
        least, _, largest = torch.linalg.eigh(M).eigenvectors.T
        return least, largest
    least, largest = _dominant(torch.stack([M.diagonal().sum() * identity(3, M) - M, M]))
    return least, frame_of(least, largest)[:, 1]


def frame_of(first: Tensor, second: Tensor) -> Tensor:
    """A rotation (3, 3) whose columns follow a unit vector (3,), then as far as they can another."""
    # The nudge gives a frame also when the two are parallel.
    normal = torch.linalg.cross(first, second + constant((3e-5, 5e-5, 8e-5), first))
    second = torch.nn.functional.normalize(torch.linalg.cross(normal, first), dim=0)
    return torch.stack([first, second, torch.linalg.cross(first, second)], dim=1)


def _dominant(M: Tensor) -> Tensor:
    """The unit eigenvectors (..., n) of largest eigenvalue, for positive matrices (..., n, n), by repeated squaring."""
    for _ in range(3):
        M = torch.linalg.matrix_power(M / M.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None], 32)
    row = M.diagonal(dim1=-2, dim2=-1).argmax(-1)[..., None, None]
    vector = M.take_along_dim(row, dim=-2)[..., 0, :]
    vector = vector / vector.abs().amax(-1, keepdim=True)
    return vector / vector.norm(dim=-1, keepdim=True)
