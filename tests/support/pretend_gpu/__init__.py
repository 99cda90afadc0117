"""CUDA devices on a machine without any. Tensors stay on the CPU and report `cuda:N`, so that our code, torch's and
transformers' take their CUDA branches.

It shows: tensors of two devices in one operation; NumPy on a device's tensor; a CPU's generator or oneDNN kernel on a
device; faults of dtype under CUDA's autocast; a copy to the host that nobody waited for; attention with cuDNN allowed;
arguments that `varlen_attn` refuses; and in a graph, values baked in at capture, stale buffers and reads by the host.

It can't show: speed, memory, CUDA's rounding or random stream, kernels that a card lacks, races between streams, graphs
that overwrite each other in their pool, or anything inside a backward pass. Its times and megabytes mean nothing.
"""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from pretend_gpu.driver import Driver
from pretend_gpu.tensors import OnDevices


@contextmanager
def pretending():
    """Gives the `Driver`, whose cards a test may change."""
    from harness.runtime.capture import recorder

    driver = Driver()
    for_children = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **driver.torch_cuda()))
        stack.enter_context(patch.object(torch.backends.cuda, "is_flash_attention_available", lambda: True))
        stack.enter_context(patch.dict(os.environ, PYTHONPATH=for_children))
        stack.enter_context(OnDevices(driver))
        recorder.cache_clear()  # its stream and pool are one driver's
        stack.callback(recorder.cache_clear)
        yield driver
