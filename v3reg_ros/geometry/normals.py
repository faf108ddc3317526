"""Surface normals from neighbourhoods."""

import math

import numpy as np

from v3reg_ros.geometry.vectors import add, at, clamp, cross, dot, put, scale, sub, unit
from v3reg_ros.runtime.kernels import Floats2, Ints2, kernel


@kernel
def plane_normals(points: Floats2, neighbours: Ints2, k: int) -> np.ndarray:
    """Unit normals (N, 3) of the planes through each point's first k neighbours. They face the origin."""
    normals, k = np.empty((len(points), 3), np.float32), min(k, neighbours.shape[1])
    for i in range(len(points)):
        mean = a = b = c = (0.0, 0.0, 0.0)
        for j in range(k):
            d = sub(at(points, neighbours[i, j]), at(points, i))
            mean, a, b, c = add(mean, d), add(a, scale(d, d[0])), add(b, scale(d, d[1])), add(c, scale(d, d[2]))
        # The rows of the covariance, less its mean eigenvalue.
        a, b, c = sub(a, scale(mean, mean[0] / k)), sub(b, scale(mean, mean[1] / k)), sub(c, scale(mean, mean[2] / k))
        third = (a[0] + b[1] + c[2]) / 3
        a, b, c = sub(a, (third, 0.0, 0.0)), sub(b, (0.0, third, 0.0)), sub(c, (0.0, 0.0, third))
        # The least eigenvalue, by the cubic's trigonometric roots (Smith 1961).
        p = math.sqrt((dot(a, a) + dot(b, b) + dot(c, c)) / 6) + 1e-30
        least = 2 * p * math.cos(math.acos(clamp(dot(a, cross(b, c)) / (2 * p**3), -1.0, 1.0)) / 3 + 2 * math.pi / 3)
        a, b, c = sub(a, (least, 0.0, 0.0)), sub(b, (0.0, least, 0.0)), sub(c, (0.0, 0.0, least))
        normal = (0.0, 0.0, 1e-25)
        for candidate in (cross(a, b), cross(b, c), cross(c, a)):
            normal = candidate if dot(candidate, candidate) > dot(normal, normal) else normal
        put(normals[i], scale(unit(normal), -1.0 if dot(normal, at(points, i)) > 0 else 1.0))
    return normals
