"""Which runtimes there are, and what each needs."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Literal

from harness.device import Device
from reports.errors import InputError

Runtime = Literal["packed", "reference", "onnx"]
Peer = Literal["transformers", "compiled"]
"""What is only ever timed, for comparison."""
FOR_ONNX = "Give --device cpu --precision fp32, or train with another runtime and then use `bench time --runtime onnx`."


@cache
def libraries(runtime: Runtime) -> dict[str, str]:
    """The distributions that a runtime's numbers depend on, with their versions."""
    return {
        name: version(name) for name in ("torch", "transformers", "tokenizers", *["onnxruntime"] * (runtime == "onnx"))
    }


def level_runtime(runtime: Runtime, *, opaque_baseline: bool) -> Runtime:
    """The one that methods are timed on. A tuned one that the baseline lacks would pass its gain off as theirs."""
    return "reference" if opaque_baseline else runtime


def device_for(runtime: Runtime, name: str, precision: str, *, int8: Sequence[str] = ()) -> Device:
    """Resolve `auto` to a device that runs the models, and refuse what this machine or the runtime doesn't have.

    Args:
        int8: The titles of those models that are in int8.
    """
    if runtime == "onnx":
        if precision not in ("auto", "fp32"):
            raise InputError(f"The onnx runtime runs in fp32 on a CPU, not in {precision}. {FOR_ONNX}")
        return Device.choose(_cpu(name, "The onnx runtime runs on a CPU", FOR_ONNX), "fp32")
    if int8 and runtime == "packed":
        name = _cpu(name, f"Models in int8 ({', '.join(int8)}) run on a CPU", "Give --device cpu, or other models.")
    return Device.choose(name, precision)


def _cpu(name: str, need: str, way_out: str) -> str:
    if name not in ("auto", "cpu"):
        raise InputError(f"{need}, not on {name}. {way_out}")
    return "cpu"
