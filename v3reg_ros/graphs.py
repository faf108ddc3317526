"""Stages recorded once as CUDA graphs, and replayed.

A registration is thousands of tiny kernels, and launching them one by one takes many times longer than running them.
A `graphed` function runs as written unless a `Graphs` is `running`. Then it is recorded once for each set of shapes,
so it must not read a tensor's value on the host, or make a tensor from host data (see `geometry.padding`).
Its floats become tensors of no dimensions. All its other arguments that are not tensors count as part of the shapes.
"""

from __future__ import annotations

import gc
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from v3reg_ros.trees import Leaf, flatten, map_tensors, rebuild

Function = TypeVar("Function", bound=Callable[..., Any])
# Records some work, and returns its result and what runs it again, into the same tensors.
Recorder = Callable[[Callable[[], Any]], tuple[Any, Callable[[], None]]]

# One sensor needs about 25. Input that keeps changing its shapes must not fill the GPU.
_MOST_GRAPHS = 128
_LANES = 4


class _Thread(threading.local):
    graphs: Graphs | None = None
    within_stage = False
    lanes: Sequence[torch.cuda.Stream] = ()


_thread = _Thread()


@contextmanager
def running(graphs: Graphs | None) -> Iterator[None]:
    """Have this thread's stages run as graphs, on padded tensors. With None, they run as written."""
    earlier, _thread.graphs = _thread.graphs, graphs
    try:
        yield
    finally:
        _thread.graphs = earlier


def is_padded() -> bool:
    return _thread.graphs is not None


def graphed(function: Function, to_host: bool = False) -> Function:
    """A stage, which takes its arguments by position and changes none. Tensors may come from the host."""

    @wraps(function)
    def stage(*arguments: Any) -> Any:
        if _thread.graphs is None or _thread.within_stage:
            return function(*arguments)
        return _thread.graphs.run(function, arguments, to_host)

    return cast(Function, stage)


def graphed_to_host(function: Function) -> Function:
    """A stage whose results come back to the host in one copy, as float32."""
    return graphed(function, to_host=True)


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """The results of up to four jobs, which a GPU runs side by side. None may use what another makes or caches."""
    if not (lanes := _thread.lanes):
        return [job() for job in jobs]
    main, others, results = torch.cuda.current_stream(), lanes[: len(jobs) - 1], []
    for lane in others:
        lane.wait_stream(main)
    # Within a job there are no lanes, or two jobs could reuse each other's memory.
    _thread.lanes = ()
    try:
        for lane, job in zip([main, *others], jobs, strict=True):
            with torch.cuda.stream(lane):
                results.append(job())
    finally:
        _thread.lanes = lanes
        for lane in others:
            main.wait_stream(lane)
    return results


class Graphs:
    """The recorded stages of one device. Threads take turns, since all stages share their working memory.

    With no recorder, the stages launch their kernels one by one.
    """

    def __init__(self, device: torch.device, recorder: Callable[[torch.device], Recorder] | None) -> None:
        self._device, self._new_recorder = device, recorder
        self._lock = threading.RLock()
        self.clear()

    def __len__(self) -> int:
        return len(self._graphs)

    def clear(self) -> None:
        """Free all their memory. Each is recorded again when it is next needed."""
        with self._lock:
            self._slots: dict[Hashable, _Slot] = {}
            self._graphs: dict[Hashable, _Graph] = {}
            self._record = self._new_recorder and self._new_recorder(self._device)

    @torch.inference_mode()
    def run(self, function: Callable[..., Any], arguments: Sequence[Any], to_host: bool) -> Any:
        if self._record is None:
            with _within_stage():
                result = function(*map_tensors(lambda it: it.to(self._device), arguments))
            return map_tensors(lambda it: it.float().cpu(), result) if to_host else result
        with self._lock:
            if len(self._graphs) > _MOST_GRAPHS:
                self.clear()
            try:
                slots = [self._load(position, argument) for position, argument in enumerate(arguments)]
                key = (function, *slots)
                if key not in self._graphs:
                    self._graphs[key] = _Graph.record(function, slots, to_host, self._record)
            except BaseException:
                # A recording that fails, as for lack of memory, leaves the shared pool unfit for another.
                self.clear()
                raise
            return self._graphs[key].run(slots)

    def _load(self, position: int, argument: Any) -> _Slot:
        """Stages share their slots, so a pair that passes through six of them is copied once."""
        if hasattr(argument, "__dataclass_fields__"):
            for slot in self._slots.values():
                if slot.argument is argument and slot.position == position:
                    return slot
        leaves, shape = flatten(argument)
        if (found := self._slots.get((position, shape))) is None:
            found = self._slots[position, shape] = _Slot(position, shape, leaves, self._device)
        found.load(argument, leaves)
        return found


class _Slot:
    """The fixed place from which graphs read an argument. leaves: the present argument's own."""

    def __init__(self, position: int, shape: Hashable, leaves: list[Leaf], device: torch.device) -> None:
        self.position, self.shape = position, shape
        self._numbers = torch.empty(sum(isinstance(leaf, float) for leaf in leaves), device=device)
        numbers = iter(self._numbers.unbind())
        self.tensors = [
            next(numbers) if isinstance(leaf, float) else torch.empty(leaf.shape, dtype=leaf.dtype, device=device)
            for leaf in leaves
        ]
        self.argument: Any = None
        self.leaves = leaves

    def load(self, argument: Any, leaves: list[Leaf]) -> None:
        self.argument, self.leaves = argument, leaves
        copies = [(to, leaf) for to, leaf in zip(self.tensors, leaves, strict=True) if isinstance(leaf, Tensor)]
        if numbers := [leaf for leaf in leaves if isinstance(leaf, float)]:
            copies.append((self._numbers, torch.tensor(numbers, dtype=torch.float32, device="cpu")))
        _copy(copies)


@dataclass(frozen=True)
class _Graph:
    """results: the tensors that a replay fills, or the slot and index of an argument's leaf that is passed through.
    packed: all results in a row, if they go to the host.
    """

    replay: Callable[[], None]
    shape: Hashable
    results: list[Tensor | tuple[int, int]]
    packed: Tensor | None

    @classmethod
    def record(cls, function: Callable[..., Any], slots: list[_Slot], to_host: bool, record: Recorder) -> _Graph:
        def work() -> tuple[list[Tensor], Hashable, Tensor | None]:
            leaves, shape = flatten(function(*(rebuild(slot.shape, slot.tensors) for slot in slots)))
            tensors = cast(list[Tensor], leaves)
            if to_host:
                return tensors, shape, torch.cat([tensor.flatten().float() for tensor in tensors])
            return [tensor.contiguous() for tensor in tensors], shape, None

        with _within_stage():
            (tensors, shape, packed), replay = record(work)
        given = {
            id(tensor): (position, index)
            for position, slot in enumerate(slots)
            for index, (tensor, leaf) in enumerate(zip(slot.tensors, slot.leaves, strict=True))
            if not to_host and (isinstance(leaf, float) or leaf.device == tensor.device)
        }
        return cls(replay, shape, [given.get(id(tensor), tensor) for tensor in tensors], packed)

    def run(self, slots: list[_Slot]) -> Any:
        """The results are copies, because the next replay of any graph may overwrite its own."""
        self.replay()
        own = [result for result in self.results if isinstance(result, Tensor)]
        if self.packed is not None:
            parts = self.packed.to("cpu", copy=True).split([result.numel() for result in own])
            return rebuild(self.shape, [part.view(result.shape) for part, result in zip(parts, own, strict=True)])
        leaves = [torch.empty_like(it) if isinstance(it, Tensor) else slots[it[0]].leaves[it[1]] for it in self.results]
        _copy([(cast(Tensor, to), it) for to, it in zip(leaves, self.results, strict=True) if isinstance(it, Tensor)])
        return rebuild(self.shape, leaves)


@contextmanager
def _within_stage() -> Iterator[None]:
    _thread.within_stage = True
    try:
        yield
    finally:
        _thread.within_stage = False


def _copy(pairs: list[tuple[Tensor, Tensor]]) -> None:
    """Each second tensor into the first, with one kernel for all of a type."""
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair[1].dtype, pair[1].is_cpu, pair[1].is_contiguous()].append(pair)
    for group in groups.values():
        torch._foreach_copy_([pair[0] for pair in group], [pair[1] for pair in group], non_blocking=True)


def cuda_recorder(device: torch.device) -> Recorder:
    pool = torch.cuda.graph_pool_handle()
    stream, *lanes = (torch.cuda.Stream(device) for _ in range(_LANES))

    def record(work: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
        stream.wait_stream(usual)
        with torch.cuda.device(device), torch.cuda.stream(stream), _recording(lanes):
            # Libraries set themselves up on first use, which cannot be recorded.
            work()
            stream.synchronize()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        return result, graph.replay

    return record


@contextmanager
def _recording(lanes: Sequence[torch.cuda.Stream]) -> Iterator[None]:
    collecting, _thread.lanes = gc.isenabled(), lanes
    # CUDA refuses to free an old graph while it records a new one, so the garbage has to wait.
    gc.disable()
    try:
        yield
    finally:
        _thread.lanes = ()
        if collecting:
            gc.enable()
