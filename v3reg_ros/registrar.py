"""The public entry point: frames in, a judged pose out."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from v3reg_ros.clouds.cloud_map import CloudMap, is_map, is_nearly_map
from v3reg_ros.clouds.large_pairs import is_large_pair, register_large
from v3reg_ros.clouds.virtual_views import with_virtual_views
from v3reg_ros.config import Config, load_config, locate_weights
from v3reg_ros.encoding import Encoding, colored_points
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import adjoint, as_rigid, compose, invert, transform_points
from v3reg_ros.geometry.working_frame import Geometry
from v3reg_ros.model.backbone import Backbone, grid_of, locate_backbone
from v3reg_ros.model.lifting import Lifting
from v3reg_ros.model.network import Prepared, V3Reg
from v3reg_ros.model.pooling import pooled
from v3reg_ros.model.pyramid import Pyramid
from v3reg_ros.model.weights import digest_of, load_weights, shape_of
from v3reg_ros.pose.calibration import calibration_for
from v3reg_ros.pose.constants import INLIER_RADIUS
from v3reg_ros.pose.estimator import Estimator
from v3reg_ros.pose.judgement import Verdict
from v3reg_ros.pose.pair import Description, Pair, Places, Similarity
from v3reg_ros.pose.scene import Scene
from v3reg_ros.pose.shading import Shading, shows_anything
from v3reg_ros.registration import Correspondences, Registration
from v3reg_ros.runtime.device import choose_device, transfer
from v3reg_ros.runtime.kernels import compile_kernels
from v3reg_ros.runtime.stopwatch import Stopwatch
from v3reg_ros.runtime.threads import both, inference

_FURTHEST_PRIOR = 1e9  # metres


class Registrar:
    """Encodes frames and registers them. It keeps nothing between calls, so threads may share one."""

    def __init__(
        self,
        config: Config,
        device: str = "auto",
        weights: Path | None = None,
        backbone_path: str | Path | None = None,
    ) -> None:
        """Without `weights` the network is untrained. `from_preset` finds the shipped ones."""
        self.config = config
        self.device = choose_device(device)
        self.spare_threads = torch.get_num_threads() - 1
        self.backbone = Backbone(config.model.vision, locate_backbone(config.model.vision.backbone, backbone_path))
        self.network = V3Reg(config.model, self.backbone.width)
        if weights:
            load_weights(self.network, weights, self.backbone)
        self.estimator = Estimator(config.pose, calibration_for(config, digest_of(self.network)), config.surface.voxel)
        self.backbone.adapt(self.network.adapter)
        for module in (self.backbone, self.network):
            module.requires_grad_(False).eval().to(self.device)
        self.backbone.quicken()
        compile_kernels()

    @classmethod
    def from_preset(
        cls,
        preset: str | Path,
        device: str = "auto",
        weights: str | Path | None = None,
        backbone_path: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Registrar:
        """preset: "indoor", "outdoor" or a YAML file. device: "auto", "cpu", "cuda" or "cuda:N".
        weights: a file from `v3reg train`, or "untrained"; by default those beside the preset, or else the shipped.
        backbone_path: a folder from `v3reg fetch`. overrides: settings by dotted name.
        """
        config: Config = load_config(preset, overrides)
        shipped = locate_weights("indoor" if config.surface.match_ground else "outdoor", weights)
        file = locate_weights(preset, weights) or shipped
        return cls(load_config(preset, overrides, defaults=shape_of(file)), device, file, backbone_path)

    def warm_up(self, frame: Frame | None = None) -> None:
        """Pay the one-off costs of first calls now, for the sensor that gave a frame. By default, a 640x480 camera."""
        encoding = self.encode(frame or self._example())
        self.register(encoding, encoding)

    def encode(self, frame: Frame) -> Encoding:
        """Do all the work that depends on one frame alone."""
        if not isinstance(frame, Frame):
            raise ValueError(f"a {type(frame).__name__} cannot be encoded: give a Frame, such as Frame.from_rgbd's")
        with self.running():
            return self._encode(frame, Stopwatch(), kept=True)

    def register(
        self, source: Frame | Encoding, target: Frame | Encoding, prior: ArrayLike | None = None
    ) -> Registration:
        """Find T_target_source from scratch. A prior (4, 4) is one more candidate, checked like the rest."""
        watch = Stopwatch()
        guess = None if prior is None else as_rigid(prior, "the prior")
        with self.running():
            a, b = self._encoding(source, watch), self._encoding(target, watch)
            if not is_large_pair(a, b):
                return self._register_pair(a, b, guess, watch)
            if guess is not None:
                _working(guess, a.T_working_sensor, b.T_working_sensor)
            # The search takes the cloud that only a kept encoding has.
            a = a if a.cloud_map else self._encoding(source, watch, kept=True)
            b = b if b.cloud_map else self._encoding(target, watch, kept=True)
            with watch.stage("search"):
                result = register_large(a, b, guess, partial(self._register_pair, watch=watch), self.config.surface)
            return replace(result, timings=watch.timings())

    def track(self, source: Frame, target: Frame | Encoding, prior: ArrayLike) -> Registration:
        """Refine and verify a prior (4, 4) that is within about two voxels, without the network.

        It looks for no other pose, so it rejects what overlaps little: call `register` then.
        """
        watch, guess = Stopwatch(), as_rigid(prior, "the prior")
        with self.running():
            key = self._encoding(target, watch)
            with watch.stage("geometry"):
                source = _without_blank_views(with_virtual_views(source, self.config.surface))
                config = self.config.surface.like(key.scene.voxel) if key.scene else self.config.surface
                geometry = Geometry.build(source, config)
                if geometry is None or key.scene is None:
                    return Registration.of_nothing(watch.timings())
                # Tracking needs a large overlap, and so only some of the dense points.
                surface = geometry.surface.sparser(self.config.surface.max_points)
                scene = Scene.build(replace(geometry, surface=surface), _shadings(source), source.origin is not None)
                pair = Pair.unmatched(scene, key.scene)
            frames = (geometry.T_working_sensor, key.T_working_sensor)
            return _registration(self.estimator.follow(pair, _working(guess, *frames), watch), pair, *frames, watch)

    def running(self) -> AbstractContextManager[None]:
        """What its encodings must be worked on within: no gradients, and its own use of threads."""
        return inference(self.spare_threads)

    def match(self, source: Encoding, target: Encoding) -> Pair | None:
        """All that the network says, as the pose stage takes it, while `running`. None if there is nothing to match."""
        if not (
            source.features and source.scene and source.places and target.features and target.scene and target.places
        ):
            return None
        said = transfer(self.network.match(source.features, target.features), torch.device("cpu"))
        found, sides = said.matches, ((source.scene.coarse, source.places), (target.scene.coarse, target.places))
        first, second = (
            layer.oriented(places.kept.take(rows.numpy()))
            for (layer, places), rows in zip(sides, (found.source, found.target), strict=True)
        )
        a, b = (
            Description(it[1], keys.directions.numpy(), keys.odds.numpy())
            for it, keys in zip(sides, said.keys, strict=True)
        )
        similarity = Similarity(said.similarity.numpy(), a, b, float(said.sharpness))
        arrays = first, second, found.scores.numpy(), found.patches.numpy(), said.poses.numpy()
        return Pair(source.scene, target.scene.as_target, *arrays, said.similar_places.numpy(), similarity)

    def _example(self) -> Frame:
        """A wavy wall, with more points than the budget so that its voxel has to be fitted."""
        rows, columns = np.mgrid[:120, :160]
        color = np.random.default_rng(0).integers(256, size=(12, 16), dtype=np.uint8).repeat(40, 0).repeat(40, 1)
        depth = self.config.surface.voxel * (55 + 4 * np.sin(rows / 15) * np.cos(columns / 20))
        K = np.array([[130, 0, 80], [0, 130, 60], [0, 0, 1]])
        frame = Frame.from_rgbd(color, depth, K, K * [[4], [4], [1]])
        width = self.config.model.sage.given_width
        return replace(frame, semantics=np.ones((len(frame.points), width))) if width else frame

    def _register_pair(
        self, source: Frame | Encoding, target: Frame | Encoding, prior: np.ndarray | None, watch: Stopwatch
    ) -> Registration:
        a, b = self._encoding(source, watch), self._encoding(target, watch)
        with watch.stage("match"):
            pair = self.match(a, b)
        if pair is None:
            return Registration.of_nothing(watch.timings())
        frames = (a.T_working_sensor, b.T_working_sensor)
        verdict = self.estimator.estimate(pair, None if prior is None else _working(prior, *frames), watch)
        return _registration(verdict, pair, *frames, watch)

    def _encoding(self, item: Frame | Encoding, watch: Stopwatch, kept: bool = False) -> Encoding:
        if isinstance(item, Frame):
            return self._encode(item, watch, kept)
        if not isinstance(item, Encoding):
            raise ValueError(f"a {type(item).__name__} cannot be registered: give a Frame or an Encoding")
        if item.network is not self.network:
            raise ValueError("the encoding was made by another registrar: encode the frame with this one")
        return item

    def _encode(self, frame: Frame, watch: Stopwatch, kept: bool) -> Encoding:
        """One that is `kept` for the caller also gets its cloud to show, and is made ready to be a target."""
        with watch.stage("geometry"):
            surface = self.config.surface
            cloud_map = CloudMap.build(frame, surface) if is_map(frame, surface) else None
            lit = _without_blank_views(frame if cloud_map else with_virtual_views(frame, surface))
        cloud = frame.points[:0], np.zeros((0, 3), np.uint8)
        with watch.stage("backbone"):
            ready, tokens = both(
                lambda: self._without_tokens(lit, watch),
                lambda: [self.backbone.tokens(it.image) for it in lit.views],
                wide=True,
            )
        if ready is None:
            return Encoding(*cloud, pooled(()), np.eye(4), self.network)
        geometry, scene, places, prepared, semantics = ready
        with watch.stage("features"):
            features = self.network.embed(prepared, tokens, semantics)
        descriptor = np.zeros(0)
        if kept:
            cloud, descriptor, _ = colored_points(frame, geometry), pooled(tokens), scene.as_target
        maps = cloud_map, frame if not cloud_map and is_nearly_map(frame, scene.area(surface.voxel), surface) else None
        return Encoding(*cloud, descriptor, geometry.T_working_sensor, self.network, features, scene, places, *maps)

    def _without_tokens(
        self, frame: Frame, watch: Stopwatch
    ) -> tuple[Geometry, Scene, Places, Prepared, torch.Tensor | None] | None:
        """All that runs beside the backbone. None for a frame with too few points."""
        model = self.config.model
        with watch.stage("geometry"):
            if (geometry := Geometry.build(frame, self.config.surface, model.kpconv.neighbours)) is None:
                return None
            scene = Scene.build(geometry, _shadings(frame), frame.origin is not None)
            pyramid = Pyramid.build(geometry.surface, model.kpconv, model.matching.patch_size)
            places = Places.of(
                len(scene.coarse.points), *(it.numpy() for it in (pyramid.kept, pyramid.centres, pyramid.place))
            )
            grids = [grid_of(view.image.shape, model.vision.tokens) for view in frame.views]
            lifting = Lifting.build(pyramid.points.numpy(), grids, geometry.projectors, model.vision.split)
            semantics = None if geometry.semantics is None else torch.from_numpy(geometry.semantics[places.kept])
        with watch.stage("features"):
            pyramid, lifting, semantics = transfer((pyramid, lifting, semantics), self.device)
            return geometry, scene, places, self.network.prepare(pyramid, lifting), semantics


def _working(T_target_source: np.ndarray, T_source: np.ndarray, T_target: np.ndarray) -> np.ndarray:
    """A pose between the sensors, as one between their working frames."""
    T = T_target @ T_target_source @ invert(T_source)
    if not np.abs(T[:3, 3]).max() < _FURTHEST_PRIOR:
        raise ValueError(f"the prior puts the sensors over {_FURTHEST_PRIOR:g} m apart: give it in metres")
    return T


def _without_blank_views(frame: Frame) -> Frame:
    """With the lights off or the lens covered, tokens describe only noise."""
    views = tuple(view for view in frame.views if shows_anything(view.image))
    return frame if len(views) == len(frame.views) else replace(frame, views=views)


def _shadings(frame: Frame) -> list[Shading]:
    return [Shading.build(view.image) for view in frame.views]


def _registration(
    verdict: Verdict, pair: Pair, T_source: np.ndarray, T_target: np.ndarray, watch: Stopwatch
) -> Registration:
    """A verdict between working frames, as a result between sensors. T_source, T_target: each T_working_sensor."""
    T_working = as_rigid(verdict.ranked[0], "the pose")
    first, second = (points[:, :3].astype(np.float64) for points in (pair.first, pair.second))
    inliers = np.linalg.norm(transform_points(T_working, first) - second, axis=1) < INLIER_RADIUS * pair.voxel
    first, second = transform_points(invert(T_source), first), transform_points(invert(T_target), second)
    matches = Correspondences(first, second, pair.scores.copy(), inliers, pair.patches.copy())
    to_source = adjoint(invert(T_working @ T_source) @ compose(np.eye(3), verdict.centre))
    covariance = to_source @ verdict.covariance @ to_source.T
    return Registration(
        T_target_source=invert(T_target) @ T_working @ T_source,
        confidence=verdict.confidence,
        reason=verdict.reason,
        overlap=verdict.overlap,
        covariance=(covariance + covariance.T) / 2,
        correspondences=matches,
        timings=watch.timings(),
    )
