"""Capturing CUDA graphs, all of a device's into one pool of memory."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor

from harness.device import undisturbed

REPLAYING = threading.Lock()
"""Held for a whole batch. Graphs share their pool and their buffers, so two batches at once would mix."""


class Recorder:
    """One device's stream for capturing, and its pool, which lasts as long as the process.

    Graphs replay in any order, and each may overwrite all of the pool. So what has to outlive a replay lies outside it.
    """

    captures: ClassVar[int] = 0
    """How many graphs this process has captured."""

    def __init__(self, where: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(where), torch.cuda.graph_pool_handle()
        # A pool ends with its last graph. The first graph also makes the generator's tensors for all later ones, the
        # user's too, which can't write to inference tensors.
        with torch.inference_mode(False):
            self.anchor = self.capture(lambda: torch.zeros(1, device=where))

    def capture(self, work: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """A graph of work that has run before, on another stream, and the tensor that each replay fills.

        cuBLAS thus makes this stream's workspace inside the pool, where it stays mapped even when `torch.compile` or
        the end of another graph frees it. `torch.cuda.graph` would empty the allocator's cache at every capture.
        """
        graph = torch.cuda.CUDAGraph()
        # To collect an old graph during a capture would spoil that.
        with undisturbed(), torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                output = work()
            finally:
                graph.capture_end()
        Recorder.captures += 1
        return graph, output


recorder = cache(Recorder)


def recover(where: torch.device) -> None:
    """A spoilt capture leaves torch's pool and generator in it. So take a new pool, whose first capture ends that."""
    recorder.cache_clear()
    with suppress(Exception):  # of whatever kind the first failure was, which the caller reports
        recorder(where)


@contextmanager
def refusing_waits() -> Iterator[None]:
    """Makes any read from a GPU an error. In a capture it is one too, but a vague one that spoils the capture."""
    usual = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(usual)
