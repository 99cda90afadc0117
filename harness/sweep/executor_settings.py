"""Where a run's jobs go: its devices, and what it asks of Slurm."""

import shutil
from importlib.util import find_spec
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints, field_validator

from harness.device import Device
from harness.options import Options
from harness.runtime.choice import Runtime, device_for
from reports.errors import InputError

OWN_OPTIONS = ("job-name", "comment", "dependency", "array", "output", "error", "signal", "ntasks", "wait")
Executor = Literal["local", "slurm"]
Line = Annotated[str, StringConstraints(pattern=r"^[^\n\r]+$")]
"""A second line would end an #SBATCH one, and be run."""


class SlurmSettings(Options):
    """The table `[slurm]`. Each is for one job."""

    partition: Line | None = None
    gpus: NonNegativeInt | Annotated[str, StringConstraints(pattern=r"^[\w.-]+:[1-9]\d*$")] | None = None
    """A number, or a type and a number, as in `a100:1`. By default 1 if the device is a GPU."""
    minutes: Annotated[int, Field(ge=3)] = 240
    """The time limit. A training that reaches it is requeued, and goes on from a checkpoint."""
    requeues: NonNegativeInt = 10
    """How often the time limit may do that. Pre-emptions are not counted."""
    concurrency: PositiveInt | None = None
    """The most jobs of the sweep that run at once."""
    cpus: PositiveInt | None = None
    """By default 4 with a GPU, and otherwise this process's threads."""
    memory: Line | None = None
    setup: tuple[str, ...] = ()
    """Shell commands to run first."""
    sbatch: dict[Annotated[str, StringConstraints(pattern=r"^[a-z][a-z_-]*$")], Literal[True] | int | Line] = {}  # noqa: RUF012
    """More of sbatch's options, such as `account`."""

    @field_validator("sbatch")
    @classmethod
    def _not_ours(cls, options: dict[str, object]) -> dict[str, object]:
        if taken := [name for name in options if name.replace("_", "-") in OWN_OPTIONS]:
            raise ValueError(f"accelbench sets {taken[0]} itself, to find and order its jobs")
        return options


def devices_for(names: str, precision: str, runtime: Runtime, slurm: SlurmSettings | None) -> list[Device]:
    """Resolve `auto` in a list with commas, and refuse what can't be had. `slurm` is given where the jobs go there."""
    asked = [name.strip().lower() for name in names.split(",")]
    if slurm:
        return [_on_slurm(asked, precision, runtime, slurm)]
    devices = [device_for(runtime, name, precision) for name in asked]
    if len(devices) == 1:
        return devices
    kinds = dict.fromkeys(device.hardware for device in devices)
    if len(kinds) > 1:
        raise InputError(f"--device {names} mixes {' and '.join(kinds)}. A table's figures need devices of one kind.")
    return devices


def _on_slurm(asked: list[str], precision: str, runtime: Runtime, slurm: SlurmSettings) -> Device:
    if len(asked) > 1 or asked[0] not in ("auto", "cpu", "cuda", "cuda:0"):
        raise InputError(f"Slurm picks each job's device, so give --device cuda or cpu, not {','.join(asked)}.")
    [name] = asked
    if slurm.gpus is not None:
        implied = "cuda" if slurm.gpus else "cpu"
        if name == "auto":
            name = implied
        elif not name.startswith(implied):
            raise InputError(f"--device {name} doesn't go with gpus = {slurm.gpus} in [slurm]. Change one of them.")
    if name.startswith("cuda") and runtime not in ("native", "onnx"):
        # The precision is in every key, and this machine need not have the nodes' GPU, or any.
        return Device(torch.device("cuda", 0), "bf16" if precision == "auto" else precision)
    return device_for(runtime, name, precision)


def require_slurm() -> None:
    if not find_spec("submitit"):
        raise InputError('Slurm needs an extra. In a clone of accelbench, run: pip install ".[slurm]"')
    if lacking := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise InputError(f"This machine has no {lacking[0]}. Submit from a login node, or give --executor local.")
