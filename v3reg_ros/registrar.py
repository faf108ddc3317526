"""The public entry point: frames in, a judged pose out."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from v3reg_ros.config import Config, load_config
from v3reg_ros.encoding import Encoding, Geometry, colored_points
from v3reg_ros.frame import Frame
from v3reg_ros.geometry.transforms import as_rigid, invert, transform_points
from v3reg_ros.model.backbone import Backbone, locate_backbone
from v3reg_ros.model.network import V3Reg
from v3reg_ros.pose.scene import Scene
from v3reg_ros.pose.search import W, search
from v3reg_ros.pose.shading import Shading
from v3reg_ros.registration import Correspondences, Reason, Registration


class Registrar:
    def __init__(
        self,
        config: Config,
        device: str = "auto",
        weights: str | Path | None = None,
        backbone_path: str | Path | None = None,
    ) -> None:
        self.config = config
        self.device = torch.device("cpu" if device == "auto" else device)
        self.backbone = Backbone(config.model.vision, locate_backbone(config.model.vision.backbone, backbone_path))
        self.network = V3Reg(config.model, self.backbone.width)

    @classmethod
    def from_preset(
        cls,
        preset: str | Path,
        device: str = "auto",
        weights: str | Path | None = None,
        backbone_path: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Registrar:
        return cls(load_config(preset, overrides), device, weights, backbone_path)

    def warm_up(self) -> None:
        with torch.inference_mode():
            self.backbone(np.zeros((480, 640, 3), np.uint8))

    @torch.inference_mode()
    def encode(self, frame: Frame) -> Encoding:
        geometry = Geometry.build(frame, self.config.surface, self.device)
        if geometry is None:
            return Encoding(
                frame.points[:0],
                np.zeros((0, 3), np.uint8),
                np.zeros(self.backbone.width, np.float32),
                np.eye(4),
                None,
                None,
            )
        tokens = [self.backbone(view.image) for view in frame.views]
        features, visual = self.network.encode(geometry.surface, tokens, geometry.projectors, geometry.semantics)
        shading = [
            Shading(view.image, projector) for view, projector in zip(frame.views, geometry.projectors, strict=True)
        ]
        full = visual.new_zeros(len(geometry.surface.points), visual.shape[1]).index_copy_(0, features.kept, visual)
        scene = Scene.build(geometry.surface, shading, full, geometry.ranges)
        descriptor = torch.nn.functional.normalize(visual.mean(0), dim=0).cpu().numpy()
        return Encoding(*colored_points(frame, geometry), descriptor, geometry.T_working_sensor, features, scene)

    @torch.inference_mode()
    def register(
        self, source: Frame | Encoding, target: Frame | Encoding, prior: np.ndarray | None = None
    ) -> Registration:
        start = time.perf_counter()
        a, b = (self.encode(item) if isinstance(item, Frame) else item for item in (source, target))
        if a.features is None or b.features is None or a.scene is None or b.scene is None:
            none = Correspondences(np.zeros((0, 3)), np.zeros((0, 3)), np.zeros(0), np.zeros(0, bool), np.zeros(0, int))
            return Registration(np.eye(4), 0.0, Reason.TOO_FEW_POINTS, 0.0, 1e6 * np.eye(6), none, {"total": 0.0})
        matches = self.network.match(a.features, b.features)
        guess = (
            None
            if prior is None
            else torch.tensor(b.T_working_sensor @ as_rigid(prior, "the prior") @ invert(a.T_working_sensor)).float()
        )
        T, evidence = search(
            a.scene, b.scene, matches.source, matches.target, matches.scores, matches.patches, self.config.pose, guess
        )
        scores = (evidence.sum(1) @ W).tolist() + [0.0]
        confidence = 1 - float(np.exp(-max(0.0, scores[0] - 1.3 * max(scores[1], 0)) / 10))
        pose = invert(b.T_working_sensor) @ as_rigid(T[0].numpy(), "pose") @ a.T_working_sensor
        p = transform_points(invert(a.T_working_sensor), a.scene.oriented[matches.source, :3].numpy())
        q = transform_points(invert(b.T_working_sensor), b.scene.oriented[matches.target, :3].numpy())
        found = Correspondences(
            p,
            q,
            matches.scores.numpy(),
            np.linalg.norm(transform_points(pose, p) - q, axis=1) < 2 * a.scene.voxel,
            matches.patches.numpy(),
        )
        overlap = min(float(evidence[0, 0, 0]) / len(a.scene.coarse), float(evidence[0, 1, 0]) / len(b.scene.coarse))
        reason = Reason.ACCEPTED if confidence >= self.config.pose.min_confidence else Reason.AMBIGUOUS
        return Registration(
            pose, confidence, reason, overlap, 1e-4 * np.eye(6), found, {"total": time.perf_counter() - start}
        )
