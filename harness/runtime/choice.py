"""Which runtimes there are, and what each needs."""

from importlib.util import find_spec
from typing import Literal

from harness.device import Device
from reports.errors import InputError

Runtime = Literal["packed", "reference", "onnx"]


def libraries(runtime: Runtime) -> tuple[str, ...]:
    """The distributions that a runtime's numbers depend on."""
    return ("torch", "transformers", "tokenizers", *["onnxruntime"] * (runtime == "onnx"))


def device_for(runtime: Runtime, name: str, precision: str) -> Device:
    """Resolve `auto`, and refuse what this machine or the runtime doesn't have."""
    if runtime != "onnx":
        return Device.choose(name, precision)
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError('The onnx runtime needs an extra. In a clone of accelbench, run: pip install ".[onnx]"')
    device = Device.choose(name, "fp32")
    if device.where.type != "cpu" or precision not in ("auto", "fp32"):
        raise InputError(
            f"The onnx runtime runs in fp32 on a CPU, not in {precision} on {device.where}. Give --device cpu "
            "--precision fp32, or train with another runtime and give those to `bench time --runtime onnx`."
        )
    return device
