"""Pairs in which one cloud is a map, or both are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from v3reg_ros.clouds.cloud_map import CloudMap
from v3reg_ros.clouds.localization import PairRegistrar, inverted, localize
from v3reg_ros.clouds.merging import overlay
from v3reg_ros.config import SurfaceConfig
from v3reg_ros.encoding import Encoding
from v3reg_ros.geometry.se3 import invert
from v3reg_ros.registration import Reason, Registration

_FAR_LARGER = 2.0


def is_large_pair(source: Encoding, target: Encoding) -> bool:
    """Whether it holds a map, or a cloud that is nearly one and far larger than the other."""
    small, large = sorted((source, target), key=_size)
    return bool(large.cloud_map or large.small_map and _size(large) > _FAR_LARGER * _size(small))


def register_large(
    source: Encoding, target: Encoding, prior: np.ndarray | None, register: PairRegistrar, config: SurfaceConfig
) -> Registration:
    """The smaller is looked for in the larger. The smallest maps are also registered whole, since they may be single
    views of a hall, which can share too little for the search.
    """
    if (large := max(source, target, key=_size)).cloud_map:
        result = _searched(source, target, prior, register)
        if result.reason is not Reason.LOW_OVERLAP or not large.cloud_map.is_small:
            return result
        return whole if (whole := register(source, target, prior)).accepted else result
    if (whole := register(source, target, prior)).accepted or large.small_map is None:
        return whole
    built = replace(large, cloud_map=CloudMap.build(large.small_map, config))
    result = _searched(*((built, target) if large is source else (source, built)), prior, register)
    return whole if result.reason is Reason.LOW_OVERLAP else result


def _searched(source: Encoding, target: Encoding, prior: np.ndarray | None, register: PairRegistrar) -> Registration:
    if target.cloud_map is None or _size(source) > _size(target):
        return inverted(_searched(target, source, None if prior is None else invert(prior), register))
    if source.cloud_map:
        return overlay(source.cloud_map, target.cloud_map, prior, register)
    return localize(source, target.cloud_map, prior, register)


def _size(encoding: Encoding) -> float:
    """Its surface in square metres. Any map is larger than any other cloud."""
    if encoding.cloud_map:
        return 1e12 + len(encoding.cloud_map.relief.points)
    return encoding.scene.area(1.0) if encoding.scene else 0.0
