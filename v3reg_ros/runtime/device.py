"""Where the tensors live."""

import re
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

Tree = TypeVar("Tree")


def choose_device(name: str) -> torch.device:
    """The device for "auto", "cpu", "cuda" or "cuda:N". "auto" is CUDA where there is one."""
    name = str(name).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"there is no device '{name}': choose auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        cause = f"{torch.cuda.device_count()} GPUs were found" if torch.version.cuda else "this PyTorch has no CUDA"
        raise ValueError(f"device {name} was asked for, but {cause}: choose auto or cpu")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else device


def quickest_dtype(device: torch.device) -> torch.dtype:
    """16 bits where the device multiplies them natively. Emulated, they are slower than 32."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def transfer(tree: Tree, device: torch.device) -> Tree:
    """Nested tuples and dataclasses, with all their tensors on a device. They travel in one copy."""
    away = [leaf for _, leaf in leaves(tree) if isinstance(leaf, Tensor) and leaf.device != device]
    if not away:
        return tree
    # The widest elements go first, so that each tensor starts on a multiple of its own.
    away.sort(key=Tensor.element_size, reverse=True)
    packed = torch.cat([tensor.contiguous().view(-1).view(torch.uint8) for tensor in away]).to(device)
    parts = packed.split([tensor.numel() * tensor.element_size() for tensor in away])
    moved = {id(tensor): part.view(tensor.dtype).view(tensor.shape) for tensor, part in zip(away, parts, strict=True)}
    return mapped(tree, lambda tensor: moved.get(id(tensor), tensor))


def leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """All that nested tuples and dataclasses hold, by dotted name."""
    if isinstance(tree, tuple) or is_dataclass(tree):
        for key, part in enumerate(tree) if isinstance(tree, tuple) else vars(tree).items():
            yield from leaves(part, f"{name}{key}.")
    else:
        yield name[:-1], tree


def mapped(tree: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Nested tuples and dataclasses, with each of their tensors changed."""
    if type(tree) is tuple:
        return tuple(mapped(part, change) for part in tree)
    if is_dataclass(tree) and not isinstance(tree, type):
        return replace(tree, **{key: mapped(part, change) for key, part in vars(tree).items()})
    return change(tree) if isinstance(tree, Tensor) else tree
