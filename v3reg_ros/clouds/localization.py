"""A scan against a map: search all of it, then register the scan with a submap cut at the best place."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from v3reg_ros.clouds.cloud_map import CloudMap
from v3reg_ros.clouds.places import SAME_PLACE, apart, find_places, stands_out
from v3reg_ros.clouds.relief import Relief
from v3reg_ros.encoding import Encoding
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.rendering import in_sight
from v3reg_ros.geometry.se3 import compose, invert, move_covariance, transform_points
from v3reg_ros.registration import Reason, Registration

# Registers an ordinary pair, with a prior.
PairRegistrar = Callable[[Frame | Encoding, Frame | Encoding, np.ndarray | None], Registration]

# A corner of one place fits a corner of another, and a map offers thousands.
LEAST_EXPLAINED = 0.4
_DIRECTION_CELL = math.radians(1)
# A ray ends on up to this many points of the map, within this many voxels.
_ENDS, _ON_THE_MAP = 2, 1.2


def localize(scan: Encoding, cloud_map: CloudMap, prior: np.ndarray | None, register: PairRegistrar) -> Registration:
    """T_map_scan. It is accepted if the pair is, and no other place explains the scan nearly as well."""
    if scan.scene is None:
        return Registration.of_nothing({})
    points = transform_points(scan.T_working_sensor, scan.points.astype(np.float64)).astype(np.float32)
    colors = scan.colors if scan.scene.pictures else None
    relief, R, _ = Relief.build(points, colors, cloud_map.relief.voxel, cloud_map.relief.ground is not None)
    T_level_working = compose(R, np.zeros(3))
    T_level_scan = T_level_working @ scan.T_working_sensor
    guess = None if prior is None else cloud_map.T_level_map @ prior @ invert(T_level_scan)
    if not (places := find_places(relief, np.zeros(3), scan.scene.has_origin, cloud_map, guess)):
        return rejected(Registration.of_nothing({}), Reason.LOW_OVERLAP)
    best = places[0]
    T_sensor = best.T @ T_level_working
    submap = cloud_map.submap(T_sensor, met_by_rays(cloud_map, T_sensor, points), colors is not None)
    result = register(scan, submap, scan.T_working_sensor)
    result = replace(reframed(result, np.eye(4), invert(cloud_map.T_level_map) @ T_sensor), overlap=best.explained)
    found = cloud_map.T_level_map @ result.T_target_source @ invert(T_level_scan)
    if strayed := result.reason is Reason.TOO_FEW_POINTS or apart(found, best.T, relief) > SAME_PLACE:
        result = replace(result, T_target_source=invert(cloud_map.T_level_map) @ best.T @ T_level_scan)
    if best.explained < LEAST_EXPLAINED:
        return rejected(result, Reason.LOW_OVERLAP)
    if strayed or not stands_out([place.score for place in places]):
        return rejected(result, Reason.AMBIGUOUS)
    return result


def rejected(result: Registration, reason: Reason) -> Registration:
    return replace(result, reason=reason, confidence=min(result.confidence, 0.5))


def reframed(result: Registration, T_new_source: np.ndarray, T_new_target: np.ndarray) -> Registration:
    """The same result between other frames of its source and its target."""
    matches = result.correspondences
    source, target = transform_points(T_new_source, matches.source), transform_points(T_new_target, matches.target)
    covariance = move_covariance(T_new_source, result.covariance)
    return replace(
        result,
        T_target_source=T_new_target @ result.T_target_source @ invert(T_new_source),
        covariance=(covariance + covariance.T) / 2,
        correspondences=replace(matches, source=source, target=target),
    )


def inverted(result: Registration) -> Registration:
    """The result for the target against the source."""
    matches, covariance = result.correspondences, move_covariance(result.T_target_source, result.covariance)
    return replace(
        result,
        T_target_source=invert(result.T_target_source),
        covariance=(covariance + covariance.T) / 2,
        correspondences=replace(matches, source=matches.target, target=matches.source),
    )


def met_by_rays(cloud_map: CloudMap, T_level_sensor: np.ndarray, scan: np.ndarray) -> np.ndarray:
    """The points of the map's relief that the rays to a scan's points (N, 3) meet.

    A ray that ends on the map meets it there: maps hold passers-by and doubled walls, which would hide that. Any other
    ray meets what is in sight, and so counts against the pose.
    """
    voxel = cloud_map.relief.voxel
    near = cloud_map.relief.within(T_level_sensor[:3, 3], float(np.linalg.norm(scan, axis=1).max()) + 2 * voxel)
    if not len(near):
        return near
    surface = transform_points(invert(T_level_sensor), cloud_map.relief.points.take(near, 0))
    gaps, ends = KDTree(surface, balanced_tree=False).query(scan, _ENDS, distance_upper_bound=_ON_THE_MAP * voxel)
    met = np.isin(_directions(surface), _directions(scan[np.isinf(gaps[:, 0])]))
    met &= in_sight(surface, surface, voxel)
    met[ends[np.isfinite(gaps)]] = True
    return near[met]


def _directions(points: np.ndarray) -> np.ndarray:
    """(N,) the cell of azimuth and elevation that each point (N, 3) lies in."""
    x, y, z = points.T
    angles = np.stack([np.arctan2(np.hypot(x, z), y), np.arctan2(x, z) + math.pi], axis=1)
    return (angles / _DIRECTION_CELL).astype(np.intp) @ [math.ceil(math.tau / _DIRECTION_CELL) + 1, 1]
