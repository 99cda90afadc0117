"""Where and in what precision models run."""

import gc
import logging
import platform
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch

from reports.errors import InputError

log = logging.getLogger(__name__)
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class Device:
    """A torch device and the precision used on it."""

    where: torch.device
    precision: str = "fp32"

    @classmethod
    def choose(cls, name: str = "auto", precision: str = "auto") -> "Device":
        """Resolve `auto`, and refuse what this machine doesn't have."""
        where = _find(name)
        if precision == "auto":
            precision = "bf16" if has_bf16(where) else "fp32"
        elif precision == "fp16" and where.type == "cpu":
            raise InputError("Precision 'fp16' needs a CUDA device. On a CPU use auto, fp32 or bf16.")
        elif precision == "bf16" and not has_bf16(where):
            log.warning("%s has no bf16 instructions: bf16 is emulated, about ten times slower than fp32.", where)
        return cls(where, precision)

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def hardware(self) -> str:
        """The processor's name, as tables state it."""
        if self.where.type == "cuda":
            return torch.cuda.get_device_name(self.where)
        name = _cpu_capabilities().get("cpu_name") or platform.machine()
        return f"{name} ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()}-thread)"

    @property
    def generators(self) -> dict[str, torch.Generator]:
        """torch's global generators that work on this device draws from."""
        if self.where.type != "cuda":
            return {"cpu": torch.default_generator}
        torch.cuda.init()
        return {"cpu": torch.default_generator, "cuda": torch.cuda.default_generators[self.where.index or 0]}

    def autocast(self) -> torch.autocast:
        """Mixed precision for training."""
        return torch.autocast(self.where.type, self.dtype, enabled=self.precision != "fp32")

    def clock(self) -> float:
        """Seconds, read once the device has finished all that it was given."""
        if self.where.type == "cuda":
            torch.cuda.synchronize(self.where)
        return time.perf_counter()

    def timed(self, work: Callable[[A], R], argument: A) -> tuple[R, float]:
        """The work's result and its seconds. On a GPU those lie between two events, the host's part included."""
        if self.where.type != "cuda":
            started = time.perf_counter()
            return work(argument), time.perf_counter() - started
        stream = torch.cuda.current_stream(self.where)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        stream.synchronize()
        start.record(stream)
        result = work(argument)
        end.record(stream)
        end.synchronize()
        return result, start.elapsed_time(end) / 1000

    def matmul_rate(self) -> float:
        """FLOPs per second in a product of the size that training multiplies; the best of three."""
        tokens = 256 if self.where.type == "cpu" else 1024
        left, right = (torch.ones(size, device=self.where, dtype=self.dtype) for size in ((tokens, 768), (768, 3072)))
        seconds = []
        for _ in range(3):
            start = self.clock()
            torch.mm(left, right)
            seconds.append(self.clock() - start)
        return 2 * left.numel() * right.shape[1] / min(seconds)


@contextmanager
def undisturbed() -> Iterator[None]:
    """No garbage collection: one pass over the libraries' objects takes longer than an example."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def has_bf16(where: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. oneDNN's own test also accepts AVX-512 CPUs that only emulate it."""
    if where.type == "cuda":
        return torch.cuda.get_device_capability(where) >= (8, 0)
    flagged = any(_cpu_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))
    return flagged and has_onednn()


def has_onednn() -> bool:
    """torch for macOS has none."""
    return torch.backends.mkldnn.is_available()


def mkl_lags() -> bool:
    """Whether torch's own float32 products leave the processor's AVX-512 unused, as MKL does on AMD's."""
    is_amd = "AMD" in str(_cpu_capabilities().get("cpu_name"))
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512" and has_onednn()


def has_int8() -> bool:
    """Whether the CPU has dot products of 8-bit integers."""
    return any(_cpu_capabilities().get(flag) for flag in ("avx512_vnni", "avx_vnni", "amx_int8", "dot"))


@cache
def _cpu_capabilities() -> dict[str, object]:
    return dict(torch.cpu.get_capabilities())


def _find(name: str) -> torch.device:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return _first_usable(count)
    if name == "cpu":
        return torch.device("cpu")
    cuda = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not cuda or int(cuda[1] or 0) >= count:
        choices = ", ".join(["auto", "cpu", *(f"cuda:{index}" for index in range(count))])
        raise InputError(f"No device {name!r} here. Choose from: {choices}. {_unseen_gpu(count)}".strip())
    where = torch.device("cuda", int(cuda[1] or 0))
    if problem := _lacking_kernels(where):
        raise InputError(problem)
    return where


def _first_usable(gpus: int) -> torch.device:
    problem = _unseen_gpu(gpus)
    for index in range(gpus):
        where = torch.device("cuda", index)
        problem = _lacking_kernels(where)
        if not problem:
            return where
    if problem:
        log.warning("Running on the CPU. %s", problem)
    return torch.device("cpu")


def _unseen_gpu(gpus: int) -> str:
    if gpus or not (shutil.which("nvidia-smi") or Path("/dev/nvidia0").exists()):
        return ""
    return (
        f"This machine seems to have an NVIDIA GPU that torch {torch.__version__} can't use: "
        "install a CUDA build of torch that suits the driver."
    )


def _lacking_kernels(where: torch.device) -> str:
    """What to install, if this build of torch sees the card and can't run on it."""
    card = torch.cuda.get_device_capability(where)
    built = torch.cuda.get_arch_list()
    if torch.version.hip or any(_runs_on(architecture, card) for architecture in built):
        return ""
    release = torch.__version__.partition("+")[0]
    build = "cu126" if card < (7, 5) else "cu130"  # CUDA 13 dropped Maxwell, Pascal and Volta
    return (
        f"torch {torch.__version__} has no kernels for {where}, the {torch.cuda.get_device_name(where)} "
        f"(sm_{card[0]}{card[1]}), only for {', '.join(built)}. Install a build that has, as with: "
        f"pip install --force-reinstall torch=={release} --index-url https://download.pytorch.org/whl/{build}"
    )


def _runs_on(architecture: str, card: tuple[int, int]) -> bool:
    """Machine code (sm_80) runs on later cards of its major version, PTX (compute_80) on all, and sm_90a on one."""
    kind, _, number = architecture.partition("_")
    major, minor = divmod(int(number.rstrip("af")), 10)
    if number.endswith("a"):
        return card == (major, minor)
    return card >= (major, minor) and (kind == "compute" or card[0] == major)
