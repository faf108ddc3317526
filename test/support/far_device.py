"""A second device on a machine that has none. Its tensors compute on the CPU, and like a GPU's do not mix with it."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

FAR = torch.device("meta")
_TRANSFERS = ("_to_copy", "to", "copy_", "_foreach_copy_")
# Each copy between the host and the device, as "up" or "down".
copies = []


class FarTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        with torch.inference_mode(False):
            self = cls._make_wrapper_subclass(cls, held.shape, held.stride(), dtype=held.dtype, device=FAR)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _run(operation, args, kwargs):
    name, leaves = operation.overloadpacket.__name__, tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    far = any(isinstance(tensor, FarTensor) for tensor in tensors)
    if far and name not in _TRANSFERS:
        assert all(isinstance(it, FarTensor) or not it.ndim for it in tensors), f"{name} mixes two devices"
    was_far, far = far, next((leaf == FAR for leaf in leaves if isinstance(leaf, torch.device)), far)
    if name in _TRANSFERS and far != was_far:
        copies.append("up" if far else "down")
    held = tree_map_only(FarTensor, lambda it: it.held, (args, kwargs))
    held = tree_map_only(torch.device, lambda _: torch.device("cpu"), held)
    result = operation(*held[0], **held[1])
    if operation._schema.is_mutable and result is not None:
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, FarTensor, result) if far else result


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """PyTorch would drop the values of a tensor that is made on "meta"."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.tensor and kwargs.get("device") == FAR:
            return FarTensor(function(*args, **kwargs | {"device": "cpu"}))
        return function(*args, **kwargs)


def move_weights(module):
    for part in module.modules():
        for tensors in (part._parameters, part._buffers):
            tensors.update({name: FarTensor(it.detach()) for name, it in tensors.items() if it is not None})


@contextmanager
def far_device():
    """For this thread."""
    with _Literals(), _Factories():
        yield
