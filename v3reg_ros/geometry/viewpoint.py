"""Where a cloud was most likely seen from, when that is not given. Normals face that way."""

import itertools

import numpy as np

from v3reg_ros.geometry.vectors import at, dot, norm, put, sub, unit
from v3reg_ros.geometry.voxels import downsample, fit_voxel
from v3reg_ros.runtime.kernels import Doubles2, Floats2, kernel

_POINTS = 400
_STEPS = np.array([unit(step) for step in itertools.product((0, -1, 1), repeat=3)])


def guess_viewpoint(cloud: np.ndarray) -> np.ndarray:
    """(3,) the place from which least of a centred cloud (N, 3) hides behind the rest, as none did for the sensor."""
    variances, axes = np.linalg.eigh(np.cov(cloud.T))
    size, upright = max(variances.sum(), 1e-6) ** 0.5, (cloud @ axes).astype(np.float32)
    spacing = fit_voxel(upright, size / 6, _POINTS, _POINTS)
    points = downsample(upright, spacing)[0]

    def clearest(places: np.ndarray) -> np.ndarray:
        return places[_hidden(places, points, spacing).argmin()]

    best = clearest(size * np.concatenate([0.7 * _STEPS, 1.8 * _STEPS[1:]]))
    return axes @ clearest(best + 0.5 * size * _STEPS)


@kernel
def _hidden(places: Doubles2, points: Floats2, spacing: float) -> np.ndarray:
    """For each place, how many points lie behind the disc round another."""
    counts, rays = np.zeros(len(places)), np.empty((5, len(points)), np.float32)
    distances, cosines = rays[3], rays[4]
    for place in range(len(places)):
        for i in range(len(points)):
            ray = sub(at(points, i), at(places, place))
            put(rays[:, i], unit(ray))
            distances[i], cosines[i] = norm(ray), norm(ray) / np.sqrt(dot(ray, ray) + (0.6 * spacing) ** 2)
        for i in range(len(points)):
            covered, own, nearer = False, (rays[0, i], rays[1, i], rays[2, i]), np.float32(distances[i] - 1.5 * spacing)
            for j in range(len(points)):
                covered |= (dot(own, (rays[0, j], rays[1, j], rays[2, j])) > cosines[j]) & (distances[j] < nearer)
            counts[place] += covered
    return counts
