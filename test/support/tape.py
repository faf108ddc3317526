"""CUDA graphs' rules on a CPU: operations are recorded once, then replayed without the Python that asked for them."""

import re

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from v3reg_ros import Registrar
from v3reg_ros.graphs import Graphs, _within_stage

# On a GPU these wait for it, upload, or give a shape that depends on values.
UNRECORDABLE = re.compile(
    r"item|_local_scalar_dense|is_nonzero|equal|allclose|lift_fresh|nonzero|masked_select|_?unique.*|bincount"
    r"|segment_reduce|_?linalg_(svd|eigh|qr|det|solve.*|inv.*|cholesky.*)"
)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        assert not UNRECORDABLE.fullmatch(name), f"{name} cannot be recorded"
        if name.startswith("index") and isinstance(args[1], list):
            assert all(index is None or index.dtype != torch.bool for index in args[1]), "a mask gives a varying shape"
        result = operation(*args, **(kwargs or {}))
        self.steps.append((operation, args, kwargs or {}, result))
        return result

    def replay(self, results):
        fresh = {}
        for operation, args, kwargs, recorded in self.steps:
            args, kwargs = tree_map_only(torch.Tensor, lambda it: fresh.get(id(it), it), (args, kwargs))
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                fresh[id(old)] = new
        for result in results:
            if id(result) in fresh:
                result.copy_(fresh[id(result)].clone())


def record(work):
    work()
    with Tape() as tape:
        tensors, _, packed = result = work()
    return result, lambda: tape.replay(tensors if packed is None else [packed])


def rerun(work):
    """A recorder that leaves PyTorch's dispatcher to others, and runs the Python again."""
    tensors, _, packed = result = work()

    def replay():
        with _within_stage():
            fresh, _, fresh_packed = work()
        for old, new in zip(tensors, fresh, strict=True) if packed is None else [(packed, fresh_packed)]:
            if old is not new:
                old.copy_(new)

    return result, replay


def taped(preset="indoor", **options):
    """A registrar on the CPU that pads and records as it would on a GPU."""
    registrar = Registrar.from_preset(preset, "cpu", **options)
    registrar.graphs = Graphs(registrar.device, lambda _: record)
    return registrar
