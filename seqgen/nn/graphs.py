"""Replay a function from a CUDA graph, which launches all of its kernels in one call.

A small model's step on a GPU is hundreds of short kernels, and launching them from Python takes longer than running
them. A graph records the kernels with their shapes and memory addresses. So the function must take every value that
changes as a tensor on the device, and must not read from the device.
"""

import gc
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from seqgen.errors import UserError
from seqgen.nn.state import State, StateType, list_tensors, map_state

GPU_POLL_INTERVAL = 16
IS_GRAPHED = ContextVar("is_graphed", default=False)  # whether a `GraphedFunction` is calling the running code


@dataclass
class Capture:
    inputs: State  # the buffers that the graph reads
    graph: torch.cuda.CUDAGraph | None = None
    outputs: Any = None  # the buffers that it writes


class GraphedFunction:
    """Calls `function` on tensors and tuples of tensors. The outputs are valid until the next call.

    For each combination of shapes, the first call is an ordinary one, in which cuDNN and the optimizers allocate
    their state. The second call captures a graph, and from then on each call replays it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.captures: dict[tuple[torch.Size, ...], Capture] = {}
        self.memory_pool: Any = None  # shared by the graphs, since they never run at the same time

    def __call__(self, *inputs: Any) -> Any:
        shapes = list_shapes(inputs)
        if shapes not in self.captures:
            buffers = map_state(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), inputs)
            self.captures[shapes] = Capture(buffers)
            return run_on_side_stream(lambda: self.function(*buffers))
        capture = self.captures[shapes]
        copy_state(capture.inputs, inputs)
        if capture.graph is None:
            capture.graph, capture.outputs = run_on_side_stream(lambda: self.capture_graph(capture.inputs))
        capture.graph.replay()
        return capture.outputs

    def capture_graph(self, inputs: State) -> tuple[torch.cuda.CUDAGraph, Any]:
        if self.memory_pool is None:
            torch.cuda.empty_cache()  # releases the pools of graphs that no longer exist
            self.memory_pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        was_gc_enabled = gc.isenabled()
        gc.disable()  # CUDA forbids destroying another graph during a capture
        try:
            with torch.inference_mode(False):  # this allocates generator state, which a training may update later
                graph.capture_begin(self.memory_pool, "thread_local")
            try:
                outputs = self.function(*inputs)
            finally:
                graph.capture_end()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"the model cannot run in a CUDA graph ({reason}); set cuda_graphs to false") from error
        finally:
            if was_gc_enabled:
                gc.enable()
        return graph, outputs


def graph_recurrence(step: Callable[[StateType], StateType], is_enabled: bool) -> Callable[[StateType], StateType]:
    """Return an equivalent of `step`, which maps a state to the next, for use in a loop.

    If `is_enabled`, it replays a graph that overwrites its own inputs, so that an iteration is a single launch. Steps
    that still change a shape, as when a beam or a key-value cache fills up, run without a graph.
    """
    stable_shapes: set[tuple[torch.Size, ...]] = set()

    def step_in_place(state: StateType) -> StateType:
        copy_state(state, step(state))
        return state

    def select_step(state: StateType) -> StateType:
        shapes = list_shapes(state)
        if shapes in stable_shapes:
            return graphed_step(state)
        state = step(state)
        if list_shapes(state) == shapes:
            stable_shapes.add(shapes)
        return state

    graphed_step = GraphedFunction(step_in_place)
    return select_step if is_enabled else step


def list_shapes(state: State) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in list_tensors(state))


def get_poll_interval(device: torch.device) -> int:
    """Return the number of steps between a loop's checks for its end. On a GPU each check waits for the device."""
    return 1 if device.type == "cpu" else GPU_POLL_INTERVAL


def copy_state(destination: State, source: State) -> None:
    for buffer, tensor in zip(list_tensors(destination), list_tensors(source), strict=True):
        if buffer is not tensor:
            buffer.copy_(tensor)


def run_on_side_stream(function: Callable[[], Any]) -> Any:
    """Call `function` on a stream other than the default one, which CUDA cannot capture."""
    stream = get_side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    token = IS_GRAPHED.set(True)
    try:
        with torch.cuda.stream(stream):
            return function()
    finally:
        IS_GRAPHED.reset(token)
        torch.cuda.current_stream().wait_stream(stream)


@cache
def get_side_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream for each device, since cuBLAS and the allocator keep memory for every stream."""
    return torch.cuda.Stream(device_index)
