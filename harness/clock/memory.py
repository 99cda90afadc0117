"""A model's peak memory. It is measured in a process of its own, where no other model has left memory to reuse."""

import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
import torch

from harness.device import Device
from harness.models.families import FAMILIES
from harness.models.storage import load_predictor
from harness.runtime.choice import Runtime
from harness.runtime.native_library import library
from harness.runtime.runner import Runner
from harness.tasks.task import Inputs
from harness.training.plugins import installed

SAMPLE_SECONDS = 0.002


def peak_memory(folder: Path, texts: list[tuple[str, ...]], device: Device, runtime: Runtime) -> int:
    """Bytes that a stored predictor holds at most while `texts`, as one batch, go through all its stages.

    On a CPU that is the growth of resident memory from before the model was loaded; on a GPU, torch's allocations
    since then, as a CUDA graph takes its memory when it is captured.
    """
    request = [str(folder), texts, str(device.where), device.precision, runtime, torch.get_num_threads()]
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"CUBLAS_WORKSPACE_CONFIG": ":16:8"}  # its usual 32 MiB a stream are no model's
    done = subprocess.run(
        command, input=json.dumps(request), env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        last_words = "".join(done.stderr.strip().splitlines()[-1:])
        raise ChildProcessError(f"The process that measures it ended with code {done.returncode}. {last_words}")
    return int(done.stdout.split()[-1])


def peak_resident(work: Callable[[], object]) -> int:
    """The most bytes that this process has resident during `work`. The system's own high mark can't be reset."""
    process, finished = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not finished.wait(SAMPLE_SECONDS):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        finished.set()
        watcher.join()
    return max(peak, process.memory_info().rss)


def _measure(folder: str, texts: list[list[str]], where: str, precision: str, runtime: Runtime, threads: int) -> int:
    torch.set_num_threads(threads)
    device, inputs = Device(torch.device(where), precision), Inputs([tuple(row) for row in texts])
    # Code that is imported on first use is no part of a model.
    import_module(f"harness.runtime.{runtime}")
    if runtime == "native":
        library()
    import_module("harness.models.from_transformers")
    for family in FAMILIES:
        name = family.replace("-", "_")
        import_module(f"transformers.models.{name}.modeling_{name}")
    installed()  # the methods' own heads
    before = psutil.Process().memory_info().rss
    runner = Runner(load_predictor(Path(folder)), device, runtime)
    gc.collect()
    resident = peak_resident(lambda: runner.run_batch(inputs, np.arange(len(inputs)), None))
    if device.where.type == "cuda":
        return torch.cuda.max_memory_allocated(device.where)
    return resident - before


if __name__ == "__main__":
    print(_measure(*json.load(sys.stdin)))
