"""Which runtimes there are, and what each needs."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Literal

from harness.device import Device
from harness.runtime.native_library import obstacle_to_library
from reports.errors import InputError

Runtime = Literal["auto", "native", "packed", "reference", "onnx"]
"""`auto` gives way to the fastest as soon as the models are known."""
Peer = Literal["transformers", "compiled"]
"""What is only ever timed, for comparison."""
FOR_ONNX = "Give --device cpu --precision fp32, or train with another runtime and then use `bench time --runtime onnx`."
FOR_NATIVE = "They need g++ and an x86-64 processor with AVX2. Install g++, or give another --runtime."


@cache
def libraries(runtime: Runtime) -> dict[str, str]:
    """The distributions that a runtime's numbers depend on, with their versions."""
    return {
        name: version(name) for name in ("torch", "transformers", "tokenizers", *["onnxruntime"] * (runtime == "onnx"))
    }


def level_runtime(runtime: Runtime, *, opaque_baseline: bool) -> Runtime:
    """The one that methods are timed on. A tuned one that the baseline lacks would pass its gain off as theirs."""
    return "reference" if opaque_baseline else runtime


def runs_on(runtime: Runtime, name: str) -> bool:
    """Whether a runtime that was chosen earlier, or elsewhere, can be had on the device of that name."""
    if runtime == "native":  # which was a default, and so must not keep a model off a GPU
        return Device.choose(name, "fp32").where.type == "cpu" and not obstacle_to_library()
    return name in ("auto", "cpu") or runtime != "onnx"


def device_for(runtime: Runtime, name: str, precision: str, *, int8: Sequence[str] = ()) -> Device:
    """Resolve `auto` to a device that runs the models, and refuse what this machine or the runtime doesn't have.

    Args:
        int8: The titles of those models that are in int8.
    """
    if runtime == "onnx":
        if precision not in ("auto", "fp32"):
            raise InputError(f"The onnx runtime runs in fp32 on a CPU, not in {precision}. {FOR_ONNX}")
        return Device.choose(_cpu(name, "The onnx runtime runs on a CPU", FOR_ONNX), "fp32")
    if runtime == "native":
        if obstacle := obstacle_to_library():
            raise InputError(f"The native runtime's kernels can't be built here ({obstacle}). {FOR_NATIVE}")
        name = _cpu(name, "The native runtime runs on a CPU", "Give --device cpu, or another --runtime.")
    if int8 and runtime in ("auto", "packed"):
        name = _cpu(name, f"Models in int8 ({', '.join(int8)}) run on a CPU", "Give --device cpu, or other models.")
    return Device.choose(name, precision)


def _cpu(name: str, need: str, way_out: str) -> str:
    if name not in ("auto", "cpu"):
        raise InputError(f"{need}, not on {name}. {way_out}")
    return "cpu"
