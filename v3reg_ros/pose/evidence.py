"""All that two frames say for and against some poses, as the tables that a verifier reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import v3reg_ros.pose.constants as c
from v3reg_ros.pose.contact import COLOR, KEYS, SHAPE, Contacts, color_rows, contacts, key_rows, shape_rows
from v3reg_ros.pose.correlation import MOST_PATCHES, PATCH, patch_rows
from v3reg_ros.pose.covariance import Uncertainty
from v3reg_ros.pose.free_space import SIGHT, sight
from v3reg_ros.pose.hypotheses import inliers
from v3reg_ros.pose.manhattan import aligned
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.scene import Layer
from v3reg_ros.pose.table import Table, compressed

# Each table's columns, and the names of its totals. A pair may lack any table but the first.
TABLES = {
    "shape": (SHAPE, ("touching", "upright", "overlap", "parallel", "square", "voxel", "weakest", "predicted_rmse")),
    "sight": (SIGHT, ("violation", "hidden", "checked", "contradiction", "both_origins")),
    "color": (COLOR, ("seen", "unlike", "luminance_offset", "chroma_offset")),
    "network": (KEYS, ("inliers", "support", "with_images", "same_way_up")),
    "patches": (PATCH, ()),
}


class Effort(NamedTuple):
    """How closely a step looks. samples: source points tried. rows: kept of those. scale: widens the tolerances."""

    dense: bool
    samples: int
    rows: int
    scale: float

    def rows_of(self, table: str) -> int:
        return {"sight": 2 * min(self.rows * 3 // 8, 36), "patches": MOST_PATCHES}.get(table, self.rows)


EFFORTS = {
    "proposed": Effort(False, 450, 24, 2.0),
    "shortlisted": Effort(False, 1200, 96, 1.3),
    "final": Effort(True, 4000, 256, 1.0),
}


class Evidence(NamedTuple):
    """tables: those of `TABLES` that the pair has. The rest are (H,).
    touching: the area where the surfaces coincide. upright: the part that is not ground.
    contradiction: the share of the surface that could be checked which lies in free space.
    """

    tables: dict[str, Table]
    touching: np.ndarray
    upright: np.ndarray
    contradiction: np.ndarray


def meeting(T: np.ndarray, pair: Pair, effort: Effort) -> Contacts:
    """Where poses T (H, 4, 4) lay the surfaces together."""
    a, b, tolerance = _layers(pair, effort)
    return contacts(T, a, b, min(effort.samples, len(a.points)), effort.rows, pair.source.area(pair.voxel), tolerance)


def gather(
    T: np.ndarray, pair: Pair, effort: Effort, found: Contacts | None = None, known: Uncertainty | None = None
) -> Evidence:
    """The evidence on poses T (H, 4, 4). found: their `meeting`. known: how well it fixes each, once it is refined."""
    source, target, voxel = pair.source, pair.target, pair.voxel
    (a, b, tolerance), found = _layers(pair, effort), found or meeting(T, pair, effort)
    origins, images = source.has_origin and target.has_origin, bool(source.pictures and target.pictures)
    parallel, square = aligned(T, source.directions, target.directions, c.ANGLE_TOLERANCE * effort.scale)
    tables = {
        "shape": Table.of(
            shape_rows(T, a, b, found, voxel, origins),
            found.area,
            *(compressed(found.touching), compressed(found.upright), 2 * np.sqrt(pair.overlap(found.touching))),
            *(parallel / 2, square / 4, np.log(voxel / 0.2) / 2),
            *((np.log(known.weakest) / 3, np.log(known.predicted_rmse) / 2) if known else (0, 0)),
        )
    }
    contradiction = np.zeros(len(T))
    if source.has_origin or target.has_origin:
        seen = sight(T, pair, effort.samples // 4, effort.rows_of("sight") // 2, effort.scale)
        contradiction = contradicted_share(seen.violation, found.touching)
        areas = map(compressed, (seen.violation, seen.hidden, seen.checked))
        tables["sight"] = Table.of(seen.rows, seen.area, *areas, 2 * np.sqrt(contradiction), origins)
    if source.has_color and target.has_color:
        colors = color_rows(T, a, b, found, voxel, tolerance)
        totals = compressed(colors.seen), 2 * colors.unlike / (colors.seen + c.DOUBT), colors.luminance, colors.chroma
        tables["color"] = Table.of(colors.rows, colors.area, *totals)
    if pair.keyed:
        count, support = inliers(T, pair.first, pair.second, pair.scores, c.INLIER_RADIUS * voxel)
        up = T[:, :3, :3] @ source.directions.down @ target.directions.down if images else 0
        rows = key_rows(T, a, b, found, pair.keyed, voxel)
        tables["network"] = Table.of(*rows, compressed(count), 2 * np.sqrt(support), images, up)
        # Tracking has no keys, and overlaps too much to need patches.
        if effort.dense and images:
            tables["patches"] = Table.of(*patch_rows(T, pair, found))
    return Evidence(tables, found.touching, found.upright, contradiction)


def contradicted_share(violation: np.ndarray, touching: np.ndarray) -> np.ndarray:
    return violation / (violation + touching + c.DOUBT)


def _layers(pair: Pair, effort: Effort) -> tuple[Layer, Layer, float]:
    """Both frames', and the gap in metres at which they no longer touch."""
    a, b = (it.dense if effort.dense else it.coarse for it in (pair.source, pair.target))
    return a, b, c.SURFACE_TOLERANCE * pair.voxel * effort.scale
