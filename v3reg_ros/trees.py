"""Nested dataclasses, tuples, lists and dicts, taken apart into their tensors and floats, and put together again."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from torch import Tensor

Leaf = Tensor | float
Tree = TypeVar("Tree")


def flatten(tree: Any) -> tuple[list[Leaf], Hashable]:
    """Its leaves, and a shape that is equal for trees that differ only in the leaves' values."""
    leaves: list[Leaf] = []
    return leaves, _shape(tree, leaves)


def rebuild(shape: Any, leaves: Iterable[Leaf]) -> Any:
    return _node(shape, iter(leaves))


def map_tensors(change: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    leaves, shape = flatten(tree)
    return rebuild(shape, [change(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves])


def _shape(node: Any, leaves: list[Leaf]) -> tuple[Any, ...]:
    if isinstance(node, Leaf):
        leaves.append(node)
        return (Tensor,) if isinstance(node, float) else (Tensor, node.shape, node.dtype, node.is_cpu)
    kind = type(node)
    if kind in (tuple, list):
        return kind, (), *[_shape(part, leaves) for part in node]
    if kind is dict:
        return kind, tuple(node), *[_shape(part, leaves) for part in node.values()]
    if names := getattr(kind, "__dataclass_fields__", None):
        return kind, tuple(names), *[_shape(getattr(node, name), leaves) for name in names]
    return None, node


def _node(shape: tuple[Any, ...], leaves: Iterator[Leaf]) -> Any:
    kind = shape[0]
    if kind is Tensor:
        return next(leaves)
    if kind is None:
        return shape[1]
    parts = [_node(part, leaves) for part in shape[2:]]
    return kind(parts) if kind in (tuple, list) else kind(**dict(zip(shape[1], parts, strict=True)))
