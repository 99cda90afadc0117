"""Which runtimes there are, and what each needs."""

from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import Literal

from harness.device import Device
from reports.errors import InputError

Runtime = Literal["packed", "reference", "onnx"]
Peer = Literal["transformers"]
"""What is only ever timed, for comparison."""


@cache
def libraries(runtime: Runtime) -> dict[str, str]:
    """The distributions that a runtime's numbers depend on, with their versions."""
    return {
        name: version(name) for name in ("torch", "transformers", "tokenizers", *["onnxruntime"] * (runtime == "onnx"))
    }


def has_onnx() -> bool:
    return bool(find_spec("onnx") and find_spec("onnxruntime"))


def require_onnx() -> None:
    if not has_onnx():
        raise InputError('ONNX needs an extra. In a clone of accelbench, run: pip install ".[onnx]"')


def device_for(runtime: Runtime, name: str, precision: str) -> Device:
    """Resolve `auto`, and refuse what this machine or the runtime doesn't have."""
    if runtime != "onnx":
        return Device.choose(name, precision)
    require_onnx()
    device = Device.choose(name, "fp32")
    if device.where.type != "cpu" or precision not in ("auto", "fp32"):
        raise InputError(
            f"The onnx runtime runs in fp32 on a CPU, not in {precision} on {device.where}. Give --device cpu "
            "--precision fp32, or train with another runtime and give those to `bench time --runtime onnx`."
        )
    return device
