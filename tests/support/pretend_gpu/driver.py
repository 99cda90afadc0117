"""The cards, streams and events: what stands in for `torch.cuda`."""

import time
import warnings
from collections import Counter
from contextlib import contextmanager
from functools import partial, partialmethod
from types import SimpleNamespace

import torch

from pretend_gpu.graphs import Graph


class Stream:
    def __init__(self, driver, device=None):
        self.index, self.synchronize = driver.index(device), driver.synchronize


class Event:
    def __init__(self, driver, **_):
        self.synchronize = driver.synchronize

    def record(self, stream=None):
        self.at = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.at - self.at)


class Driver:
    def __init__(self):
        self.capabilities = [(8, 0), (8, 0)]
        self.architectures = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]  # of PyPI's torch
        self.current, self.side_stream, self.capturing = 0, None, None
        self.on_waits = "default"
        self.in_flight = []
        """Copies to the host that will have arrived at the next wait."""
        self.counts = Counter()
        """Of waits, replays, copies by direction, and other operations by where and what they were."""

    def index(self, device=None):
        """Of a card, or None for any other device."""
        if device is None or isinstance(device, int):
            return self.current if device is None else device
        device = torch.device(device)
        if device.type != "cuda":
            return None
        return self.current if device.index is None else device.index

    def synchronize(self, device=None):
        if self.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing (pretend GPU)")
        if self.on_waits == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        if self.on_waits == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
        self.counts["waits"] += 1
        while self.in_flight:
            self.in_flight.pop(0)()

    def bound(self, kind):
        """A class of this driver's. Libraries put these names in annotations, where no function will do."""
        return type(kind.__name__, (kind,), {"__init__": partialmethod(kind.__init__, self)})

    @contextmanager
    def on_stream(self, stream):
        before = self.current, self.side_stream
        self.current, self.side_stream = stream.index, stream
        try:
            yield
        finally:
            self.current, self.side_stream = before

    def properties(self, device=None):
        index = self.index(device)
        major, minor = self.capabilities[index]
        return SimpleNamespace(
            name="Pretend GPU", major=major, minor=minor, total_memory=80 << 30, uuid=f"card-{index}"
        )

    def torch_cuda(self):
        """What takes the place of each of its names."""
        return {
            "is_available": lambda: True,
            "init": lambda: None,
            "device_count": lambda: len(self.capabilities),
            "current_device": lambda: self.current,
            "set_device": lambda device: setattr(self, "current", self.index(device)),
            "get_device_properties": self.properties,
            "get_device_name": lambda device=None: self.properties(device).name,
            "get_device_capability": lambda device=None: self.capabilities[self.index(device)],
            "get_arch_list": lambda: self.architectures,
            "is_bf16_supported": lambda **_: True,
            "default_generators": tuple(torch.Generator() for _ in self.capabilities),
            "max_memory_allocated": lambda device=None: 1 << 20,
            "empty_cache": lambda: None,
            "synchronize": self.synchronize,
            "get_sync_debug_mode": lambda: self.on_waits,
            "set_sync_debug_mode": partial(setattr, self, "on_waits"),
            "Event": self.bound(Event),
            "Stream": self.bound(Stream),
            "current_stream": partial(Stream, self),
            "stream": self.on_stream,
            "CUDAGraph": self.bound(Graph),
            "graph_pool_handle": object,
            "is_current_stream_capturing": lambda: self.capturing is not None,
        }
