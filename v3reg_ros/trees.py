"""Nested dataclasses, tuples, lists and dicts, taken apart into their tensors and floats, and put together again."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from torch import Tensor

Leaf = Tensor | float
Tree = TypeVar("Tree")


def flatten(tree: Any) -> tuple[list[Leaf], Hashable]:
    """Its leaves, and a shape that is equal for trees that differ only in the leaves' values."""
    leaves: list[Leaf] = []

    def shape(node: Any) -> tuple[Any, ...]:
        if isinstance(node, Tensor):
            leaves.append(node)
            return Tensor, node.shape, node.dtype, node.is_cpu
        if isinstance(node, float):
            leaves.append(node)
            return (Tensor,)
        kind = type(node)
        if kind in (tuple, list):
            return kind, (), *map(shape, node)
        if kind is dict:
            return kind, tuple(node), *map(shape, node.values())
        if names := getattr(kind, "__dataclass_fields__", None):
            return kind, tuple(names), *[shape(getattr(node, name)) for name in names]
        return None, node

    return leaves, shape(tree)


def rebuild(shape: Any, leaves: Iterable[Leaf]) -> Any:
    remaining = iter(leaves)

    def node(shape: tuple[Any, ...]) -> Any:
        kind = shape[0]
        if kind is Tensor:
            return next(remaining)
        if kind is None:
            return shape[1]
        parts = map(node, shape[2:])
        if kind in (tuple, list):
            return kind(parts)
        return kind(**dict(zip(shape[1], parts, strict=True)))

    return node(shape)


def map_tensors(change: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    leaves, shape = flatten(tree)
    return rebuild(shape, [change(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves])
