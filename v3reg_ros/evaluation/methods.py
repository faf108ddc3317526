"""What the evaluation asks of a registration method, and our own registrar as one."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from v3reg_ros.datasets.cache import digest
from v3reg_ros.frame import Frame
from v3reg_ros.registration import Correspondences

if TYPE_CHECKING:
    from v3reg_ros.encoding import Encoding
    from v3reg_ros.registrar import Registrar

OURS = "v3reg"


@dataclass(frozen=True, eq=False)
class Estimate:
    """A method's answer. stages: seconds for each of its steps."""

    T_target_source: np.ndarray
    accepted: bool
    confidence: float | None = None
    reason: str = ""
    stages: dict[str, float] = field(default_factory=dict)
    correspondences: Correspondences | None = None


class Method(Protocol):
    """identity: changes whenever the answers could, so that results are never resumed across a change.
    has_matches: its estimates carry their correspondences.
    """

    name: str
    identity: str
    has_matches: bool

    def prepare(self, frame: Frame) -> Any:
        """All the work that a kept keyframe would not need again."""

    def align(self, source: Any, target: Any) -> Estimate: ...


class V3Reg:
    name, has_matches = OURS, True

    def __init__(self, registrar: Registrar) -> None:
        self.registrar = registrar
        package = Path(__file__).parent.parent
        core = [
            path
            for part in ("*.py", "geometry/*.py", "model/*", "pose/*", "evaluation/estimators.py")
            for path in package.glob(part)
        ]
        modules = [part for part in vars(registrar).values() if isinstance(part, torch.nn.Module)]
        weights = [tensor for module in modules for tensor in module.state_dict().values()]
        self.identity = digest(
            registrar.config.model_dump_json(),
            registrar.estimator.calibration.digest,
            torch.__version__,
            {tensor.device.type for tensor in weights},
            *sorted(filter(Path.is_file, core)),
            *(tensor.detach().float().cpu().numpy() for tensor in weights),
        )

    def prepare(self, frame: Frame) -> Encoding:
        return self.registrar.encode(frame)

    def align(self, source: Encoding, target: Encoding) -> Estimate:
        result = self.registrar.register(source, target)
        stages = {name: seconds for name, seconds in result.timings.items() if name != "total"}
        return Estimate(
            result.T_target_source,
            result.accepted,
            result.confidence,
            str(result.reason),
            stages,
            result.correspondences,
        )
