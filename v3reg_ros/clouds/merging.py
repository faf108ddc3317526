"""A map against a map: look for pieces of the smaller in the larger, and have several submap pairs confirm the pose."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from v3reg_ros.clouds.cloud_map import CloudMap
from v3reg_ros.clouds.fitting import align, partners
from v3reg_ros.clouds.localization import LEAST_EXPLAINED, PairRegistrar, met_by_rays, reframed, rejected
from v3reg_ros.clouds.places import SAME_PLACE, apart, find_places, icp_sample, stands_out
from v3reg_ros.clouds.relief import LEVEL, Relief
from v3reg_ros.geometry.rendering import in_sight
from v3reg_ros.geometry.se3 import compose, invert, transform_points
from v3reg_ros.geometry.voxels import voxel_keys
from v3reg_ros.geometry.working_frame import at_most
from v3reg_ros.registration import Correspondences, Reason, Registration

# In voxels.
_PIECE_INDOORS, _PIECE_OUTDOORS = 30.0, 60.0
_COVERED, _SENSOR_HEIGHT = 6.0, 3.5
_FEWEST_PIECES, _MOST_PIECES, _PLACES_PER_PIECE = 3, 48, 3
_SAMPLES = 20_000
_MOST_WITNESSES, _ENOUGH_WITNESSES, _FEWEST_WITNESSES = 10, 3, 2
_LEAST_AGREEMENT = 0.35
_STEPS = np.array([(x, y, z) for x in (-1, 0, 1) for y in (-1, 0, 1) for z in (-0.4, 0.4)])
_Y_UPRIGHT = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class _Overlay:
    """T: (4, 4) between the level frames. shared: the sample of the source that lies on the target.
    agreement: its share of the sample that lies where the target has anything.
    """

    T: np.ndarray
    shared: Relief
    agreement: float

    @property
    def score(self) -> float:
        return len(self.shared.points) * self.agreement**2


def overlay(source: CloudMap, target: CloudMap, prior: np.ndarray | None, register: PairRegistrar) -> Registration:
    """T_target_source. The search takes least time with the smaller map as the source."""
    relief, frames = source.relief, (invert(source.T_level_map), invert(target.T_level_map))
    radius = relief.voxel * (_PIECE_INDOORS if relief.ground is None else _PIECE_OUTDOORS)
    # Floors and ceilings fit anywhere, as the ground does.
    telling = relief.standing & (np.abs(relief.normals[:, 2]) < LEVEL)
    sample = relief.part(at_most(_SAMPLES, np.flatnonzero(telling)))
    guess = None if prior is None else target.T_level_map @ prior @ frames[0]
    if not (found := _search(source, target, sample, radius, guess)):
        return rejected(Registration.of_nothing({}), Reason.LOW_OVERLAP)
    best = found[0]
    witnesses = list(_witnesses(source, target, best, radius, register))
    result = _combined(best.T, witnesses, len(best.shared.points) / len(sample.points))
    if best.agreement < _LEAST_AGREEMENT or sum(it.accepted for it in witnesses) < _FEWEST_WITNESSES:
        result = rejected(result, Reason.LOW_OVERLAP)
    elif not stands_out([it.score / best.score for it in found]):
        result = rejected(result, Reason.AMBIGUOUS)
    return reframed(result, *frames)


def _search(
    source: CloudMap, target: CloudMap, sample: Relief, radius: float, prior: np.ndarray | None
) -> list[_Overlay]:
    """Different overlays, best first. It ends once a piece has a place of its own, at which the maps agree."""
    found: list[_Overlay] = []
    covered = np.unique(voxel_keys(target.relief.points, _COVERED * sample.voxel))
    centres, settled = list(_spread(sample.points, radius, _MOST_PIECES)), False
    if prior is not None and len(sample.points):
        inside = _among(covered, prior, sample)
        centres = [*_spread(sample.points[inside], radius, 1), *centres]
    for count, centre in enumerate(centres, start=1):
        piece = source.relief.part(source.relief.within(centre, radius))
        # Only outdoors do the votes use a viewpoint.
        viewpoint = centre if piece.ground is None else _viewpoint(piece, centre)
        places = find_places(piece, viewpoint, False, target, prior if count == 1 else None, level=True)
        for place in places[:_PLACES_PER_PIECE]:
            known = any(apart(place.T, it.T, piece) < SAME_PLACE for it in found)
            if not known and place.explained > LEAST_EXPLAINED / 2:
                found.append(_grown(place.T, centre, radius, source.relief, sample, target, covered))
        found.sort(key=lambda it: -it.score)
        if places and found and stands_out([place.score for place in places]):
            same = bool(apart(places[0].T, found[0].T, piece) < SAME_PLACE)
            settled |= same and found[0].agreement > _LEAST_AGREEMENT
        if settled and count >= _FEWEST_PIECES:
            break
    found = [it for it in found if it.score]
    return found[:1] + [it for it in found[1:] if apart(it.T, found[0].T, found[0].shared) > SAME_PLACE]


def _grown(
    T: np.ndarray,
    centre: np.ndarray,
    radius: float,
    whole: Relief,
    sample: Relief,
    target: CloudMap,
    covered: np.ndarray,
) -> _Overlay:
    """A piece's pose, refined on ever more of the map, since its small error in rotation is large far away."""
    pool = whole.part(at_most(_SAMPLES, np.arange(len(whole.points))))
    distances = np.linalg.norm(pool.points - centre, axis=1)
    while radius < distances.max():
        radius *= 2
        if (part := pool.part(distances < radius)).standing.any():
            T = align(T[None], icp_sample(part, 3000), target.fine, 4)[0]
    on = partners(T[None], sample.points, sample.normals, target.fine)[0] >= 0
    return _Overlay(T, sample.part(on), on.sum() / max((on | _among(covered, T, sample)).sum(), 1))


def _among(covered: np.ndarray, T: np.ndarray, sample: Relief) -> np.ndarray:
    """(N,) which points a pose puts in one of some cells, whose keys are sorted."""
    keys = voxel_keys(np.ascontiguousarray(transform_points(T, sample.points)), _COVERED * sample.voxel)
    return covered[covered.searchsorted(keys).clip(max=len(covered) - 1)] == keys


def _witnesses(
    source: CloudMap, target: CloudMap, best: _Overlay, radius: float, register: PairRegistrar
) -> Iterator[Registration]:
    """Submap pairs from places spread over the overlap, as results between the level frames."""
    colored = source.colors is not None and target.colors is not None
    accepted = 0
    for centre in _spread(best.shared.points, radius, _MOST_WITNESSES):
        piece = source.relief.part(rows := source.relief.within(centre, radius))
        T_sensor = compose(_Y_UPRIGHT, _viewpoint(piece, centre))
        surface = transform_points(invert(T_sensor), piece.points)
        seen = in_sight(surface, surface, piece.voxel)
        others = met_by_rays(target, best.T @ T_sensor, surface[seen])
        submaps = source.submap(T_sensor, rows[seen], colored), target.submap(best.T @ T_sensor, others, colored)
        result = reframed(register(*submaps, np.eye(4)), T_sensor, best.T @ T_sensor)
        agrees = bool(apart(result.T_target_source, best.T, piece) < SAME_PLACE / 2)
        yield result if agrees else replace(result, reason=Reason.CONTRADICTED, confidence=0.0)
        accepted += agrees and result.accepted
        if accepted == _ENOUGH_WITNESSES or best.agreement < _LEAST_AGREEMENT:
            return


def _combined(T: np.ndarray, witnesses: list[Registration], overlap: float) -> Registration:
    """With the second surest witness's confidence. Their errors are not independent, so information is averaged."""
    ranked = sorted(witnesses, key=lambda it: (it.accepted, it.confidence), reverse=True)
    used = [it for it in ranked if it.accepted] or ranked[:1]
    covariance = np.linalg.inv(np.mean([np.linalg.inv(it.covariance) for it in used], axis=0))
    columns = {
        name: np.concatenate([vars(it.correspondences)[name] for it in used]) for name in vars(used[0].correspondences)
    }
    order = np.argsort(-columns["scores"], kind="stable")
    matches = Correspondences(**{name: column[order] for name, column in columns.items()})
    confidence = ranked[:_FEWEST_WITNESSES][-1].confidence
    return Registration(T, confidence, Reason.ACCEPTED, overlap, covariance, matches, {})


def _spread(points: np.ndarray, radius: float, count: int) -> Iterator[np.ndarray]:
    """Centres among points (N, 3), each as far as can be from those before, and where points are not sparse."""
    if not len(points := at_most(1000, points)):
        return
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    crowd = (distances < radius).sum(axis=1)
    gaps = np.where(crowd >= np.median(crowd) / 2, np.inf, 0)
    chosen = crowd.argmax()
    for _ in range(count):
        yield points[distances[chosen] < radius / 2].mean(axis=0)
        gaps = np.minimum(gaps, distances[chosen])
        if gaps[chosen := gaps.argmax()] < radius:
            return


def _viewpoint(piece: Relief, centre: np.ndarray) -> np.ndarray:
    """Where a sensor may have stood: indoors where least is hidden, and outdoors above open ground."""
    if len(piece.points) < 10:
        return centre.astype(np.float64)
    if piece.ground is None:
        places = centre + _STEPS * (_PIECE_INDOORS * piece.voxel / 3)
        views = [(piece.points - place).astype(np.float32) @ _Y_UPRIGHT.astype(np.float32) for place in places]
        return places[np.argmax([in_sight(view[::4].copy(), view, piece.voxel).sum() for view in views])]
    ground, things = at_most(400, piece.points[~piece.standing]), at_most(1000, piece.points[piece.standing])
    if not len(ground) or not len(things):
        return centre.astype(np.float64)
    places = ground + np.array([0, 0, _SENSOR_HEIGHT * piece.voxel])
    clearance = np.linalg.norm(places[:, None] - things, axis=2).min(axis=1).clip(max=8 * piece.voxel)
    return places[(clearance - 0.2 * np.linalg.norm(places - centre, axis=1)).argmax()]
