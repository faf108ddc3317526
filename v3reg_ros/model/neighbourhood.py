"""How each point's neighbours lie, in terms that a rotation leaves unchanged."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.channels import dot
from v3reg_ros.geometry.neighbours import gather, nearest


@dataclass(frozen=True)
class Neighbourhood:
    """What a convolution needs. indices: (Q, k). weights: (Q, k), equal inside the radius and 0 outside.
    coordinates: (3, Q, k) where each neighbour lies among the kernel points, about the unit ball.
    """

    indices: Tensor
    weights: Tensor
    coordinates: Tensor


@dataclass(frozen=True)
class PointPairs:
    """Q oriented points, each with its k nearest. Distances are in units of a radius.

    indices, distances: (Q, k). lines, normals, their_normals: (3, Q, k) unit vectors.
    rise, their_rise: (Q, k) the cosine between the line and each end's normal.
    """

    indices: Tensor
    distances: Tensor
    lines: Tensor
    normals: Tensor
    their_normals: Tensor
    rise: Tensor
    their_rise: Tensor

    @classmethod
    def find(cls, queries: Tensor, cloud: Tensor, count: int, radius: float) -> PointPairs:
        """queries: (Q, 6), cloud: (N, 6) points with normals."""
        return cls.of(queries, cloud, *nearest(queries[:, :3], cloud[:, :3], count), radius)

    @classmethod
    def of(cls, queries: Tensor, cloud: Tensor, distances: Tensor, indices: Tensor, radius: float) -> PointPairs:
        """The same, where `nearest` has been asked already."""
        own = queries.T.contiguous()[..., None]
        others = gather(cloud, indices).permute(2, 0, 1).contiguous()
        # The floor keeps the line from a point to itself at zero, whatever the rounding.
        lines = (others[:3] - own[:3]).div_(distances.clamp_min(0.02 * radius))
        normals = own[3:].expand_as(lines)
        return cls(indices, distances / radius, lines, normals, others[3:], dot(lines, normals), dot(lines, others[3:]))

    def weights(self, reach: float) -> Tensor:
        """(Q, k) those of a mean over the neighbours within `reach` radii."""
        inside = (self.distances <= reach).to(self.distances)
        return inside / inside.sum(1, keepdim=True).clamp_min(1)

    def neighbourhood(self, axes: str, up: Tensor) -> Neighbourhood:
        """`axes` is KPConvConfig's. up: (3,)."""
        if axes == "sensor":
            coordinates = self.lines * self.distances
        elif axes == "normal":
            coordinates = torch.stack([1.6 * self.distances - 0.8, self.rise, self.their_rise])
        else:
            climb = dot(self.lines, up[:, None, None])
            level = (1 - climb.square()).clamp_min(0).sqrt()
            coordinates = torch.stack([1.4 * level, climb, self.rise]) * self.distances
            coordinates[0].sub_(0.7)
        return Neighbourhood(self.indices, self.weights(1), coordinates)
