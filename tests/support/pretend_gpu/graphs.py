"""A CUDA graph's stand-in. It records a device's operations once, and replays them on the very same buffers.

Python doesn't run again, so every number and shape stays as it was at capture.
"""

import torch


def flat(values):
    """The tensors among some arguments or results."""
    if isinstance(values, torch.Tensor):
        return [values]
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in flat(value)]
    return []


def address(tensor):
    return tensor.untyped_storage().data_ptr()


def spoil(tensor):
    """As memory that nothing has written yet."""
    return tensor.fill_(torch.nan if tensor.is_floating_point() else 0)


class Graph:
    def __init__(self, driver):
        self.driver, self.operations, self.overwritten = driver, [], []

    def capture_begin(self, pool=None, capture_error_mode="global"):
        if self.driver.side_stream is None:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream (pretend GPU)")
        self.driver.capturing, self.index, self.pool = self, self.driver.side_stream.index, pool

    def record(self, function, args, kwargs, *, index, written):
        """Runs it too, for the shapes of its results."""
        if index != self.index:
            raise RuntimeError(f"An operation on cuda:{index} escaped a capture on cuda:{self.index} (pretend GPU)")
        self.overwritten += [(tensor, tensor.clone()) for tensor in written]
        result = function(*args, **kwargs)
        given = set(map(address, flat([args, *kwargs.values()])))
        made = [(place, tensor) for place, tensor in enumerate(flat(result)) if address(tensor) not in given]
        if made or written:
            self.operations.append((function, args, kwargs, made))
        return result

    def capture_end(self):
        """A capture computes nothing, so all that it seemed to is undone."""
        self.driver.capturing = None
        self.driver.counts["captures"] += 1
        with torch._C.DisableTorchFunction():
            for tensor, before in reversed(self.overwritten):
                tensor.copy_(before)
            for *_, made in self.operations:
                for _, tensor in made:
                    spoil(tensor)
        self.overwritten = []

    def replay(self):
        self.driver.counts["replays"] += 1
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, made in self.operations:
                results = flat(function(*args, **kwargs))
                for place, tensor in made:
                    tensor.copy_(results[place])
